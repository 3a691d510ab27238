/* Gives a rule a directory of its own, its scope. Blocks of `chaoskit.inject` may nest, each with another
 * directory, and yet a process can have only one tracer. */
#pragma once
#include "../common/rules.h"

/* From now on the rule at this index sees only what is in `directory`, with paths relative to that. The kinds
 * in `looks` count as operations. Returns false if there are too many directories. */
bool scopes_set(unsigned rule_index, uint32_t looks, const char *directory);

/* Returns the set of the rules that see an operation's path. */
uint64_t scopes_rules_for(const char *path);

/* Does what rules_decide() does, with each rule kept to its scope. */
struct decision scopes_decide(const struct op *op);

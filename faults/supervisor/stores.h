/* Finds and records the stores that the program has made through shared mappings. The supervisor looks
 * for them before each operation, before each output, and at the exit. stores.c also defines the functions of
 * common/mappings.h. */
#pragma once
#include "../common/mappings.h"

/* Records the stores made since the last look, and applies the rules to them, so it may kill the process
 * tree. `next` is the operation that is about to run, or NULL. */
void stores_catch_up(const struct op *next);

/* Records the stores that are left when no rule can apply any more. */
void stores_record_rest(void);

uint64_t stores_digest_file(const char *path);

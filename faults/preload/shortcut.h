/* When nothing is recorded, a call that no rule can strike need not be decoded. */
#pragma once
#include "../common/calls.h"

/* Is told of every call, since a descriptor may come to mean another file. */
void shortcut_notice(long number, const uint64_t arguments[6]);
bool shortcut_spares_descriptor(const struct call *call, const uint64_t arguments[6]);
/* Such a call must still move `names_changed`. */
bool shortcut_spares_name(const struct call *call);

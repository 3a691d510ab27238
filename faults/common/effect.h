/* Records what a call did, once it has returned. This is the last thing that apply.c does with a call. */
#pragma once
#include "invocation.h"

/* `result` is the call's own, and is a negative errno if it failed. Only one thread of a process may be in
 * here at a time. The supervisor has only one, and in the preload library the turn sees to it. */
void effect_record(struct invocation *invocation, int64_t result);

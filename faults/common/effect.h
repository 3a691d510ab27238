/* Records what came of a call. apply.c calls these for each operation. */
#pragma once
#include "invocation.h"

/* The call is about to run. A sync secures only what was recorded before this. */
void effect_begin(struct invocation *invocation);

/* `result` is what the call has returned, which is a negative errno if it has failed. */
void effect_record(struct invocation *invocation, int64_t result);

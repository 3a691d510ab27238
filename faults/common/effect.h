/* Records what a call did, once it has returned. */
#pragma once
#include "decode.h"

/* `result` is the call's: a negative errno if it failed. */
void effect_record(struct invocation *invocation, int64_t result);

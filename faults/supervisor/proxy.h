/* Makes a plain write on a stopped thread's behalf, through the thread's own open file. That saves the tracer
 * the second stop, at the call's end. */
#pragma once
#include "../common/invocation.h"

/* Returns the number of bytes written, or 0 if the thread must make the call itself. */
int64_t proxy_write(const struct invocation *invocation);

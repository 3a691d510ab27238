/* Makes a plain write on the stopped thread's behalf, through its own open file. That saves the second stop.
 */
#pragma once
#include "../common/decode.h"

/* A handle by which the thread's descriptors can be borrowed, or -1. */
int proxy_open(pid_t tid);
/* Returns the bytes written, or 0 if the thread must make the call itself. */
int64_t proxy_write(const struct invocation *invocation);

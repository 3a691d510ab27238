/* The preload library's core: does in the calling thread what tracer.c does from outside. */
#pragma once
#include "../common/calls.h"

#define EXPORTED __attribute__((visibility("default")))

/* The row that the call needs following for, or NULL if it can go to libc. */
const struct call *intercept_row(long number, const uint64_t arguments[6]);
/* Makes the system call, and returns as libc would: -1 with errno on failure. `row` may be NULL. */
long intercept_call(const struct call *row, long number, const uint64_t arguments[6]);
/* Both of these in one. */
#define INTERCEPTED(name, ...) intercept(SYS_##name, (const uint64_t[6]){__VA_ARGS__})
long intercept(long number, const uint64_t arguments[6]);
/* False outside chaoskit's run, and within the library's own work. */
bool intercept_is_active(void);

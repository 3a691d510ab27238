/* The core of libchaoskit-preload.so, the `preload` interposer. The functions that stand in for libc's come
 * here, and the call is led through the common code in the calling thread: decode, decide, apply.
 * supervisor/tracer.c does the same from outside. */
#pragma once
#include "../common/calls.h"

/* The result is false outside a run of chaoskit, and while this thread is inside the library already. */
bool intercept_is_active(void);

/* Returns the call's row of the table if it has to be followed, or NULL if it can go to libc. */
const struct call *intercept_row(long number, const uint64_t arguments[6]);

/* Makes the system call, and follows it unless `row` is NULL. It returns as libc would: -1 and errno. */
long intercept_call(const struct call *row, long number, const uint64_t arguments[6]);

/* These call intercept_row() and then intercept_call(). */
long intercept(long number, const uint64_t arguments[6]);
#define INTERCEPT(name, ...) intercept(SYS_##name, (const uint64_t[6]){__VA_ARGS__})

/* Takes statfs or fstatfs with its first argument, and says whether the answer has to be changed. */
bool intercept_disk_is_faulted(long number, uint64_t operand);

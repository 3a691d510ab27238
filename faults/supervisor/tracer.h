/* The `syscall` interposer. It takes each stop of a traced thread from the main loop, and leads the thread's
 * call through the common code: decode, decide, apply. preload/intercept.c does the same from within.
 *
 * Operations that change the directory run one at a time, so that the trace has the order of their effects.
 * The thread whose operation is running is said to have the turn. */
#pragma once
#include <sys/types.h>

/* Takes each status that waitpid gives. */
void tracer_handle(pid_t tid, int status);

/* Lets every paused thread go on. */
void tracer_release(void);

/* Lets the delayed calls that are due go on. Returns the milliseconds until it is needed again, or -1. */
int tracer_end_delays(void);

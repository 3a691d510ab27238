/* Leads a traced thread's call through the common code: fence, decode, decide, apply. preload/intercept.c
 * does the same from within.
 *
 * Operations that change the directory run one at a time, so that the trace has the order of their effects.
 * The thread whose operation is running is said to have the turn. A sync needs the turn only to begin. */
#pragma once
#include "tasks.h"

/* The thread has stopped at the call in its `invocation`, or at one that submits its `batch`. */
void operation_enter(struct task *task);

/* The thread has stopped at the end of its operation, or of a sync outside. */
void operation_leave(struct task *task, int64_t result);

/* The thread is gone. */
void operation_forget(pid_t tid);

/* Sets the queued calls going, unless a thread has the turn. */
void operation_pass_turn(void);

/* Lets every paused thread go on. */
void operation_release(void);

/* Lets the delayed calls and the held-back syncs that are due go on. Returns the milliseconds until it is
 * needed again, or -1. */
int operation_end_waits(void);

/* Follows every thread with ptrace, and applies the rules to their operations.
 * One operation has the turn from its entry to its exit, so the trace has the order of their effects. */
#pragma once
#include <stdbool.h>
#include <sys/types.h>

/* To a child that is about to install the filter. */
bool tracer_attach(pid_t pid);
/* To a thread that runs already, and has no filter. */
bool tracer_visit(pid_t tid);
/* Takes each status that waitpid gives. */
void tracer_handle(pid_t tid, int status);
/* Lets every paused thread go on. */
void tracer_release(void);
/* Lets the delayed calls that are due go on. Returns the milliseconds until it is needed again, or -1. */
int tracer_end_delays(void);
void tracer_kill_all(void);

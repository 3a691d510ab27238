/* Has the rules decide on an operation, and takes the steps that common/apply.c asks for, in the calling
 * thread. intercept.c comes here with each call that it has decoded as an operation. */
#pragma once
#include "../common/invocation.h"

/* The thread has the turn before and after, but gives it up while it waits. The result is the call's. */
long operate(struct invocation *invocation);

/* Call this after operate(), once the thread has left the library, so that a handler's calls are seen. */
void operate_send_due_signal(void);

/* Says whether this is a thread of the FUSE daemon, whose calls stand for those of the program. */
bool operate_is_in_fuse_daemon(void);

/* Ends this process, because the supervisor's SIGKILL is on its way and nothing may happen before it. Only in
 * the FUSE daemon, which lives on, does this return, with the result for the call. */
long operate_cancel(void);

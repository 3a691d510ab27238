/* Holds syncs back, as a slow disk would. A sync is made, and its return is delayed for as long as the rest
 * of the program gets on without it. So whatever fails to wait for the sync is recorded before it, every
 * time. */
#pragma once
#include "tasks.h"

void holding_start(void);
bool holding_is_on(void);

/* Notes, once, that a sync of this thread runs while the program can go on beside it. chaoskit then makes a
 * further recording, with the syncs held back. With a `tid` of 0, the sync is asynchronous. */
void holding_notice_sync(pid_t tid);

/* Returns false if this one is not to be held back, since the run would take too long. */
bool holding_begin(struct hold *hold, const char *path);

/* Says whether the hold is over. Ask about once a millisecond. */
bool holding_is_over(struct hold *hold);

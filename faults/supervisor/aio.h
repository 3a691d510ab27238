/* Follows Linux AIO. A request is carried out when it is submitted. It is complete once the program has taken
 * its event out of the ring, by io_getevents or by itself. So a sync secures nothing until then. */
#pragma once
#include "batch.h"

/* Takes the arguments of an io_submit. */
struct batch *aio_begin_batch(pid_t tid, const uint64_t arguments[6]);

/* These take what an io_submit and an io_getevents have returned, before the thread sees it. */
void aio_submitted(pid_t tid, int64_t result);
void aio_got_events(pid_t tid, uint64_t events_address, int64_t result);

/* Records the completions that the program has taken by now. */
void aio_catch_up(void);

/* The kernel waits for a context's requests when that is destroyed, and when its process exits. A `context`
 * of 0 stands for all. */
void aio_complete(pid_t pid, uint64_t context);

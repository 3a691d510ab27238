/* Follows the requests of one io_uring_enter.
 *
 * A request that the supervisor has carried out is turned into one that does nothing and posts nothing, and
 * its completion is posted from outside. The requests of one call all begin before any is complete, unless
 * they are linked or drained. So a sync does not cover a write that is merely submitted before it. */
#pragma once
#include "batch.h"

/* Takes the call's arguments. Returns NULL if its ring is not known. */
struct batch *uring_begin_batch(pid_t tid, const uint64_t arguments[6]);

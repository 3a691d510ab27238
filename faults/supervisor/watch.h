/* Notes calls that are no operations, and that chaoskit still needs to know of:
 *
 * - In a checker, which bytes of which files it reads. States that agree in those share a verdict.
 * - In a checker or a client, when it receives something from a process that may not be traced.
 * - In a server, when it closes a connection, since that may be its answer.
 * - In one clean run, which files it opens or runs. A report has their digests. */
#pragma once
#include "../common/calls.h"

#include <sys/types.h>

enum watch { WATCH_READS = 1, WATCH_HANGUPS = 2, WATCH_OPENS = 4 };

extern const struct call WATCHED_CALLS[];
extern const size_t WATCHED_CALL_COUNT;

/* `watches` is a sum of members of `enum watch`. */
void watch_start(unsigned watches);
bool watch_wants(const struct call *call);

/* Notes a call that is about to run. If it may receive something, this returns true and sets `connection`,
 * and the caller must pass that to watch_received() when the call has ended. */
bool watch_call(const struct call *call, pid_t tid, const uint64_t arguments[6], uint64_t *connection);
void watch_received(uint64_t connection, int64_t result);

void watch_executed(pid_t tid);

/* A thread ends or runs another program, which may close any of its connections. */
void watch_exit(void);

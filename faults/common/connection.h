/* Names the connection behind a socket or a FIFO, so that chaoskit can tell which of a server's sends its
 * client has received. chaoskit/workload/answers.py compares these numbers. */
#pragma once
#include "invocation.h"

/* A connection has the thread's own end in its upper half, and the other end in its lower half. An end is a
 * port, or a hash of a name with END_NAMED set, or one of the first two of these. */
#define END_UNKNOWN 0
#define END_NAMELESS 1
#define END_NAMED (UINT32_C(1) << 31)

/* Nothing but the process tree itself can be at the other end of this, as with an anonymous pipe or a
 * socketpair. */
#define PRIVATE_CONNECTION ((uint64_t)END_NAMELESS << 32 | END_NAMELESS)

/* `place` describes the thread's descriptor `fd`. A file, a terminal or a device counts as private too. */
uint64_t connection_of(int fd, const struct place *place);

/* Adds a note to the trace if the call, which writes to a stream, sends something to a socket or a FIFO. */
void connection_note_send(const struct invocation *invocation);

/* Writes the trace file, which chaoskit/interpose/records.py reads: a header, and then the records. They come
 * from the supervisor itself, from the clients' ring, and from the program's stdout. trace_file.c
 * also defines the functions of common/trace.h. */
#pragma once
#include "../common/trace.h"

/* `output_fd` is the reading end of the program's stdout, or -1. With a `trace_fd` of -1 nothing is kept.
 * This fills in the `settings` that depend on either. */
void trace_open(int trace_fd, int output_fd);

/* Records a paused call that will never be made. */
void trace_append_cancelled(struct op *op);

/* Notes, once, that the program has written over the shared memory. That makes the run inconclusive. */
void trace_note_damage(void);

/* Records what the program has printed by now. The result is false once no writer is left. */
bool trace_collect_output(void);

/* Moves the clients' records from the ring to the trace. */
void trace_drain_ring(void);

void trace_flush(void);
uint64_t trace_bytes(void);
uint64_t trace_output_bytes(void);

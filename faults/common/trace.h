/* How the common code adds to the trace, which has one record for each operation, in the order of their
 * effects. Each binary has its own definitions: supervisor/trace_file.c writes the file, preload/trace_ring.c
 * fills the ring, and guard/trace_client.c, which has only notes, sends a request. */
#pragma once
#include "op.h"

#include <stddef.h>
#include <stdio.h>

/* One record carries at most this much data, so that it always fits in the ring. */
#define MAX_DATA_BYTES (1 << 20)

void trace_append(const struct op *op, const void *data, size_t data_bytes);

/* Adds a record that has nothing but a text and a number. */
void trace_note(enum op_kind kind, const char *text, uint64_t number);

/* Notes that the program was told that it can't have this. */
static inline void trace_note_refusal(const char *what) {
    char text[256];
    snprintf(text, sizeof text, "the program was refused %s, so what it does with that is not checked.",
             what);
    trace_note(OP_CAVEAT, text, 0);
}

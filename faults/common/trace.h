/* Writes the trace: a header, then one record for each operation, in the order they took effect. */
#pragma once
#include "op.h"

#include <stddef.h>

/* `output_fd` is the reading end of the program's stdout, or -1. Without `trace_fd` nothing is kept. */
void trace_open(int trace_fd, int output_fd);
/* Whatever the program has printed by now is recorded first. */
void trace_append(const struct op *op, const void *data, size_t data_bytes);
/* A record with nothing but a text and a number. */
void trace_note(enum op_kind kind, const char *text, uint64_t number);
/* False once no writer is left. */
bool trace_collect_output(void);
/* Takes over what the clients have recorded. */
void trace_drain_ring(void);
void trace_flush(void);
uint64_t trace_bytes(void);
uint64_t trace_output_bytes(void);

/* What the program does outside the watched directories. The supervisor decides on it in admission.c, and
 * remembers in outside.c what may matter inside. outside_client.c passes on what a client sees. */
#pragma once
#include "op.h"
#include "place.h"

/* Decides on a change outside. It returns 0 if that may go ahead, and otherwise the errno that the call is to
 * fail with. The run is ended if it was the user's files that the change would have reached.
 *
 * Both paths are absolute. `source` is empty, unless the operation has two names. The kind is OP_UNKNOWN for
 * a call that can't be looked into, and `path` then says why. */
int outside_admit(enum op_kind kind, const char *path, const char *source);

/* A file has been moved in, or linked across the edge. It is at `inside`. Calls on a descriptor that was
 * opened by a name outside may be operations from now on. */
void outside_crossed(enum op_kind kind, const struct place *inside);

/* If the file has been linked across the edge, this makes the place that of its name inside. */
void outside_prefer_name_inside(struct place *file);

/* Follows a write, truncate, fallocate or sync of a file outside, which may be moved in later. OP_STORE
 * stands for a new writable mapping. */
void outside_note(const struct record *record, const struct place *file);
void outside_all_synced(void);

/* Says how much of the start of a file that is being moved in is on disk already. `file` has the status from
 * before the move, and the access path from after it. */
uint64_t outside_durable_bytes(const struct place *file);

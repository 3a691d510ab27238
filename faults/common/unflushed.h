/* Knows which files have writes that an NFS client would not have sent to its server yet. A close sends them,
 * and so may fail. So does a sync, a truncate, an fallocate, and opening the file for writing again.
 *
 * All this is followed only while closes count as operations. */
#pragma once

#include "shared.h"

/* Returns the file's entry, or NULL if it has no such writes. */
struct unflushed *unflushed_with_writes(uint64_t inode);

/* Call this before a write. It returns the file's entry, or NULL if the write is flushed at once. */
struct unflushed *unflushed_note_write(const struct op *write, uint64_t size_before);

/* Call this after any operation that has succeeded. */
void unflushed_account(const struct op *op);

/* Linux reports a failed flush at the file's next sync too. This says whether that is due, and only once. */
bool unflushed_take_error(uint64_t inode);

void unflushed_forget_all(void);

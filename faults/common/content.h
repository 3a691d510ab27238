/* Adds operations to the trace together with their data, for effect.c and arrival.c. */
#pragma once
#include "invocation.h"

/* `writer` is the call that has written the data. If it is NULL, the data is read from the file. */
void content_record_write(struct op *op, const struct invocation *writer, const char *access_path);

/* The data is each of the file's extended attributes: its name, a null byte, its length in 4 bytes, and its
 * value. */
void content_record_xattrs(const struct op *op, const char *access_path, bool follow);

/* Sets the inode, mode, owner and time of a record from the file's status. */
void content_set_status(struct record *record, const struct stat *file);

/* Stores through a shared mapping make no call, so they are found by comparing the file with its past. */
#pragma once
#include "locate.h"

void mappings_watch(const struct place *file);
/* Records the stores made since the last look. `judge` may be NULL; it sees one operation for each changed
 * file, before that is recorded. With `next`, a write, only the bytes that it will replace are compared. */
void mappings_scan(const struct op *next, void (*judge)(struct op *));
/* The operation changed the file by itself; that is no store. */
void mappings_account(const struct op *op);

/* Works out which bytes of a write would need new blocks, so that a full disk refuses only those. decode.c
 * calls space_assess() before a call, and effect.c calls space_account() after it. */
#pragma once
#include "op.h"
#include "place.h"

/* Sets the operation's `room_bytes`, and FLAG_NEEDS_SPACE if that is not all of its length. */
void space_assess(struct op *op, const struct place *file);

/* Remembers the blocks that an fallocate sets aside, and forgets them when the file is cut or made anew. */
void space_account(const struct op *op);

/* Which bytes of a write would need new blocks on a disk. */
#pragma once
#include "locate.h"

#define RESERVATIONS 256

/* stat and SEEK_HOLE can't tell reserved blocks from holes. */
struct reservation {
    uint64_t inode, start, end;
};

/* Sets the operation's room_bytes, and FLAG_NEEDS_SPACE if that is not all of it. */
void space_assess(struct op *op, const struct place *file);
/* Remembers blocks that fallocate set aside, and forgets them when the file is cut or made anew. */
void space_account(const struct op *op);

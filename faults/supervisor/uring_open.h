/* Only the kernel can give the program a descriptor, so each open of io_uring is left to it in the end. */
#pragma once
#include "../common/invocation.h"
#include "uring_abi.h"

static inline bool entry_is_open(const struct entry *entry) {
    return entry->opcode == URING_OPENAT || entry->opcode == URING_OPENAT2;
}

/* Finds the file that the entry names, even if it only reads, and sets the invocation's `place`. Returns
 * false if the directory of that is not there. */
bool uring_open_find(const struct entry *entry, struct invocation *invocation, int *flags);

/* Returns the errno with which the `resolve` flags of an openat2 would make it fail, or 0. */
int uring_open_refusal(const struct entry *entry, const struct invocation *invocation);

/* Makes the entry open the very file at `place`, without making or truncating it. The kernel comes to the
 * entry only after the supervisor has made the rest of the batch, which may rename that file. `number` counts
 * the entries of this batch that have been pinned before. Returns false if it has left the entry as it was.
 */
bool uring_open_pin(struct entry *entry, const struct invocation *invocation, int flags, unsigned number);

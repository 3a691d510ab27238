/* Makes statfs agree with the rules: a disk that is full has no free blocks, and one that is read-only says
 * so. */
#pragma once

#include "invocation.h"

/* Takes a call of the shape DESCRIBES_DISK, and says whether its answer has to be changed. */
bool disk_status_is_faulted(struct invocation *invocation);

/* Changes the fields that struct statfs and struct statvfs have in common, as that set of rules says. */
void disk_status_correct(uint64_t rules, uint64_t *free_blocks, uint64_t *available_blocks, uint64_t *flags);

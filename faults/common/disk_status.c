/* Asks the rules what has become of the disk. */
#include "disk_status.h"

#include "operands.h"
#include "shared.h"

#include <sys/statvfs.h>

static bool is_full(void) {
    return rules_have_lasting(&shared->rules, ACTION_FILL_DISK);
}

static bool is_read_only(void) {
    return rules_have_lasting(&shared->rules, ACTION_MAKE_READ_ONLY);
}

bool disk_status_is_faulted(struct invocation *invocation) {
    return (is_full() || is_read_only()) && find_operand(invocation, true) && invocation->place.inside;
}

void disk_status_correct(uint64_t *free_blocks, uint64_t *available_blocks, uint64_t *flags) {
    if (is_full()) {
        *free_blocks = 0;
        *available_blocks = 0;
    }
    if (is_read_only())
        *flags |= ST_RDONLY;
}

/* Asks the rules what has become of the disk. */
#include "disk_status.h"

#include "operands.h"
#include "shared.h"

#include <sys/statvfs.h>

static bool is_full(uint64_t rules) {
    return rules_have_lasting(&shared->rules, rules, ACTION_FILL_DISK);
}

static bool is_read_only(uint64_t rules) {
    return rules_have_lasting(&shared->rules, rules, ACTION_MAKE_READ_ONLY);
}

bool disk_status_is_faulted(struct invocation *invocation) {
    return (is_full(ALL_RULES) || is_read_only(ALL_RULES)) && find_operand(invocation, true) &&
           invocation->place.inside;
}

void disk_status_correct(uint64_t rules, uint64_t *free_blocks, uint64_t *available_blocks, uint64_t *flags) {
    if (is_full(rules)) {
        *free_blocks = 0;
        *available_blocks = 0;
    }
    if (is_read_only(rules))
        *flags |= ST_RDONLY;
}

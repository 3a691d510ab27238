/* Remembers, for each thread, the descriptors whose files no rule concerns. It forgets them all whenever a
 * name, a descriptor or a rule may have changed. */
#include "shortcut.h"

#include "../common/kernel.h"
#include "../common/locate.h"
#include "../common/shared.h"

#include <fcntl.h>
#include <unistd.h>

#define CACHED_DESCRIPTORS 16

/* A call that takes a path may turn out to be any of these. */
#define KINDS_BY_PATH                                                                                        \
    (KINDS_THAT_CHANGE_NAMES | KINDS_THAT_SET_ATTRIBUTES | KIND_BIT(OP_TRUNCATE) | KIND_BIT(OP_OPEN))

/* It starts at 1, so that an entry of the cache that is still empty is out of date. */
static atomic_ullong descriptors_changed = 1;

static _Thread_local struct skipped {
    int fd;
    enum op_kind kind;
    uint64_t changes; /* The entry holds while the sum of the two counts of changes is still this. */
} skipped[CACHED_DESCRIPTORS];

void shortcut_forget_descriptors(void) {
    descriptors_changed++;
}

void shortcut_notice(long number, const uint64_t arguments[6]) {
    bool duplicates = number == SYS_dup || number == SYS_dup3 ||
                      (number == SYS_fcntl && (arguments[1] == F_DUPFD || arguments[1] == F_DUPFD_CLOEXEC));
    if (duplicates || number == SYS_openat || number == SYS_recvmsg)
        shortcut_forget_descriptors();
}

/* It is not inlined, so that an answer from the cache does not pay for its large stack frame. */
static __attribute__((noinline)) bool concerns_no_rule(int fd, enum op_kind kind) {
    struct place place;
    if (!locate_descriptor(kernel_thread_id(), fd, &place))
        return false;
    return !place.inside || !rules_concern(&shared->rules, KIND_BIT(kind), place.path);
}

bool shortcut_skips_descriptor(const struct call *call, const uint64_t arguments[6]) {
    if (call->path || call_needs_fence(call) || call->kind > LAST_FILE_KIND)
        return false;
    if (!rules_concern(&shared->rules, KIND_BIT(call->kind), NULL))
        return true;
    if (!call->fd || call->kind == OP_SYNC)
        return false; /* The file that it acts on is not that of a descriptor. */

    int fd = arguments[call->fd - 1];
    uint64_t changes = shared->names_changed + descriptors_changed;
    struct skipped *cached = &skipped[(unsigned)fd % CACHED_DESCRIPTORS];
    if (cached->fd == fd && cached->kind == call->kind && cached->changes == changes)
        return true;
    if (!concerns_no_rule(fd, call->kind))
        return false;
    *cached = (struct skipped){.fd = fd, .kind = call->kind, .changes = changes};
    return true;
}

bool shortcut_skips_name(const struct call *call) {
    return !settings.recording && call->path && !rules_concern(&shared->rules, KINDS_BY_PATH, NULL);
}

#include "shortcut.h"

#include "../common/shared.h"

#include <fcntl.h>
#include <unistd.h>

#define REMEMBERED 16
#define KINDS_BY_NAME (((2u << OP_TRUNCATE) - 1) | 1u << OP_OPEN)

static atomic_ullong descriptors_changed = 1;
static _Thread_local struct spared {
    int fd;
    enum op_kind kind;
    uint64_t changes;
} spared[REMEMBERED];

void shortcut_notice(long number, const uint64_t arguments[6]) {
    bool copies = number == SYS_fcntl && (arguments[1] == F_DUPFD || arguments[1] == F_DUPFD_CLOEXEC);
    if (copies || number == SYS_openat || number == SYS_dup || number == SYS_dup3 || number == SYS_recvmsg)
        descriptors_changed++;
}

static __attribute__((noinline)) bool is_of_no_concern(int fd, enum op_kind kind) {
    struct place place;
    return locate_descriptor(gettid(), fd, &place) &&
           (!place.inside || !rules_concern(&shared->rules, 1u << kind, place.path));
}

bool shortcut_spares_descriptor(const struct call *call, const uint64_t arguments[6]) {
    if (call->path || call->shape == REFUSED)
        return false;
    if (!rules_concern(&shared->rules, 1u << call->kind, NULL))
        return true;
    if (!call->fd || call->kind == OP_SYNC)
        return false;
    struct spared now = {arguments[call->fd - 1], call->kind, shared->names_changed + descriptors_changed};
    struct spared *known = &spared[(unsigned)now.fd % REMEMBERED];
    if (known->fd == now.fd && known->kind == now.kind && known->changes == now.changes)
        return true;
    if (!is_of_no_concern(now.fd, now.kind))
        return false;
    *known = now;
    return true;
}

bool shortcut_spares_name(const struct call *call) {
    return !shared->recording && call->path && !rules_concern(&shared->rules, KINDS_BY_NAME, NULL);
}

/* The table from opcodes to system calls. io_uring_enter(2) says where each has its arguments. */
#include "uring_calls.h"

#include "perform.h"

#include <string.h>

/* No system call takes just these arguments. */
static const struct call SYNC_RANGE = {.kind = OP_MSYNC, .fd = 1, .offset = 2, .length = 3};

static bool set_call(struct invocation *invocation, const struct call *call, const uint64_t arguments[6]) {
    invocation->call = call;
    memcpy(invocation->arguments, arguments, sizeof invocation->arguments);
    return call != NULL;
}

static bool set_system_call(struct invocation *invocation, long number, const uint64_t arguments[6]) {
    return set_call(invocation, call_for(number, arguments, 0), arguments);
}

#define AS_ROW(row, ...) set_call(invocation, &row, (const uint64_t[6]){__VA_ARGS__})
#define AS(name, ...) set_system_call(invocation, SYS_##name, (const uint64_t[6]){__VA_ARGS__})

bool uring_translate(const struct entry *entry, struct invocation *invocation) {
    const uint64_t fd = entry->fd, offset = entry->offset, address = entry->address, length = entry->length;
    const uint64_t flags = entry->op_flags;
    switch (entry->opcode) {
    case URING_WRITE:
    case URING_WRITE_FIXED:
        return AS_ROW(WRITE_REQUEST, fd, address, length, offset, 0, flags);
    case URING_WRITEV:
    case URING_WRITEV_FIXED:
        return AS(pwritev2, fd, address, length, offset, 0, flags);
    case URING_FSYNC:
        if (offset + length > 0) /* The range includes its end. */
            return AS_ROW(SYNC_RANGE, fd, offset, length + 1);
        return flags & IORING_FSYNC_DATASYNC ? AS(fdatasync, fd) : AS(fsync, fd);
    case URING_FALLOCATE:
        return AS(fallocate, fd, length, offset, address);
    case URING_FTRUNCATE:
        return AS(ftruncate, fd, offset);
    case URING_MADVISE:
        return AS(madvise, address, offset ? offset : length, flags);
    case URING_SPLICE: /* It is never carried out here, so its offsets don't matter. */
        return AS(splice, entry->file_index, 0, fd, 0, length);
    case URING_SEND:
    case URING_SEND_ZC:
    case URING_SENDMSG:
    case URING_SENDMSG_ZC:
        return AS(sendmsg, fd);
    case URING_BIND:
        return AS(bind, fd, address, offset);
    case URING_OPENAT:
        return AS(openat, fd, address, flags, length);
    case URING_OPENAT2:
        return AS(openat2, fd, address, offset, length);
    case URING_RENAMEAT:
        return AS(renameat2, fd, address, length, offset, flags);
    case URING_LINKAT:
        return AS(linkat, fd, address, length, offset, flags);
    case URING_UNLINKAT:
        return AS(unlinkat, fd, address, flags);
    case URING_MKDIRAT:
        return AS(mkdirat, fd, address, length);
    case URING_SYMLINKAT:
        return AS(symlinkat, address, fd, offset);
    case URING_FSETXATTR:
        return AS(fsetxattr, fd);
    case URING_SETXATTR:
        return AS(setxattr, entry->third_address);
    default:
        return false;
    }
}

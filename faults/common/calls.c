/* The rows of the table of system calls. If a call has several rows, the first that applies wins. */
#include "calls.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/mman.h>

#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif

#define CHANGING_OPEN (O_CREAT | O_TRUNC | (O_TMPFILE & ~O_DIRECTORY))
#define CALL(name, op, ...) {.number = SYS_##name, .kind = OP_##op, __VA_ARGS__}

// clang-format off
const struct call CALLS[] = {
    CALL(write, WRITE, .fd = 1, .buffer = 2, .length = 3),
    CALL(pwrite64, WRITE, .fd = 1, .buffer = 2, .length = 3, .offset = 4),
    CALL(writev, WRITE, .shape = VECTOR, .fd = 1, .buffer = 2, .length = 3),
    CALL(pwritev, WRITE, .shape = VECTOR, .fd = 1, .buffer = 2, .length = 3, .offset = 4),
    CALL(pwritev2, WRITE, .shape = VECTOR, .fd = 1, .buffer = 2, .length = 3, .offset = 4, .flags = 6),
    CALL(sendto, WRITE, .fd = 1),
    CALL(sendmsg, WRITE, .fd = 1),
    CALL(sendmmsg, WRITE, .fd = 1),
    CALL(sendfile, WRITE, .shape = COPIES, .fd = 1, .source_fd = 2, .source_offset = 3, .length = 4),
    CALL(splice, WRITE, .shape = COPIES, .source_fd = 1, .source_offset = 2, .fd = 3, .offset = 4, .length = 5),
    CALL(copy_file_range, WRITE, .shape = COPIES, .source_fd = 1, .source_offset = 2, .fd = 3, .offset = 4, .length = 5),
    CALL(ioctl, WRITE, .shape = CLONES, .fd = 1, .source_fd = 3, .only = {2, .equals = FICLONE}),
    CALL(ioctl, WRITE, .shape = CLONES, .fd = 1, .buffer = 3, .only = {2, .equals = FICLONERANGE}),
    CALL(fallocate, FALLOCATE, .fd = 1, .flags = 2, .offset = 3, .length = 4),
    CALL(ftruncate, TRUNCATE, .fd = 1, .length = 2),
    CALL(truncate, TRUNCATE, .path = 1, .length = 2, .follows = true),
    CALL(fsync, FSYNC, .fd = 1),
    CALL(fdatasync, FDATASYNC, .fd = 1),
    CALL(msync, MSYNC, .buffer = 1, .length = 2, .only = {3, .any_bit = MS_SYNC}),
    CALL(syncfs, SYNC, .fd = 1),
    CALL(sync, SYNC, .fd = 0),
    CALL(mmap, STORE, .shape = MAPS, .flags = 3, .fd = 5, .only = {4, .any_bit = MAP_SHARED}),
    CALL(mprotect, STORE, .shape = PROTECTS, .buffer = 1, .length = 2, .only = {3, .any_bit = PROT_WRITE}),
    CALL(openat, CREATE, .shape = OPENS, .fd = 1, .path = 2, .flags = 3, .only = {3, .any_bit = CHANGING_OPEN}),
    CALL(openat2, CREATE, .shape = OPENS_HOW, .fd = 1, .path = 2, .buffer = 3),
    CALL(mknodat, CREATE, .fd = 1, .path = 2),
    CALL(mkdirat, MKDIR, .fd = 1, .path = 2),
    CALL(symlinkat, SYMLINK, .source = 1, .fd = 2, .path = 3),
    CALL(linkat, LINK, .source_fd = 1, .source = 2, .fd = 3, .path = 4, .flags = 5),
    CALL(renameat, RENAME, .source_fd = 1, .source = 2, .fd = 3, .path = 4),
    CALL(renameat2, RENAME, .source_fd = 1, .source = 2, .fd = 3, .path = 4, .flags = 5),
    CALL(unlinkat, UNLINK, .fd = 1, .path = 2, .flags = 3),
    CALL(fchmod, CHMOD, .fd = 1),
    CALL(fchmodat, CHMOD, .fd = 1, .path = 2, .follows = true),
    CALL(fchmodat2, CHMOD, .fd = 1, .path = 2, .follows = true),
#ifdef SYS_open /* aarch64 has only the *at forms of these. */
    CALL(open, CREATE, .shape = OPENS, .path = 1, .flags = 2, .only = {2, .any_bit = CHANGING_OPEN}),
    CALL(creat, CREATE, .shape = OPENS, .path = 1, .implied_flags = O_CREAT | O_TRUNC),
    CALL(mknod, CREATE, .path = 1),
    CALL(mkdir, MKDIR, .path = 1),
    CALL(symlink, SYMLINK, .source = 1, .path = 2),
    CALL(link, LINK, .source = 1, .path = 2),
    CALL(rename, RENAME, .source = 1, .path = 2),
    CALL(unlink, UNLINK, .path = 1),
    CALL(rmdir, UNLINK, .path = 1, .implied_flags = AT_REMOVEDIR),
    CALL(chmod, CHMOD, .path = 1, .follows = true),
    CALL(open, OPEN, .shape = OPENS, .path = 1, .flags = 2),
#endif
    CALL(openat, OPEN, .shape = OPENS, .fd = 1, .path = 2, .flags = 3),
    CALL(read, READ, .fd = 1),
    CALL(pread64, READ, .fd = 1),
    CALL(readv, READ, .fd = 1),
    CALL(preadv, READ, .fd = 1),
    CALL(preadv2, READ, .fd = 1),
    CALL(flock, LOCK, .fd = 1),
    CALL(fcntl, LOCK, .fd = 1, .only = {2, .equals = F_SETLK}),
    CALL(fcntl, LOCK, .fd = 1, .only = {2, .equals = F_SETLKW}),
    CALL(fcntl, LOCK, .fd = 1, .only = {2, .equals = F_OFD_SETLK}),
    CALL(fcntl, LOCK, .fd = 1, .only = {2, .equals = F_OFD_SETLKW}),
    CALL(bind, SPECIAL, .fd = 1, .buffer = 2, .length = 3),
    CALL(io_uring_setup, UNKNOWN, .shape = REFUSED),
    CALL(io_setup, UNKNOWN, .shape = REFUSED),
};
// clang-format on
const size_t CALL_COUNT = sizeof CALLS / sizeof *CALLS;

static bool row_applies(const struct call *call, const uint64_t arguments[6]) {
    if (!call->only.argument)
        return true;
    uint32_t value = arguments[call->only.argument - 1];
    if (call->only.any_bit)
        return (value & call->only.any_bit) != 0;
    if (call->only.no_bit)
        return (value & call->only.no_bit) == 0;
    return value == call->only.equals;
}

const struct call *call_for(long number, const uint64_t arguments[6], bool with_reads) {
    for (const struct call *call = CALLS; call < CALLS + CALL_COUNT; call++) {
        if (call->number != number)
            continue;
        if ((with_reads || !op_only_looks(call->kind)) && row_applies(call, arguments))
            return call;
    }
    return NULL;
}

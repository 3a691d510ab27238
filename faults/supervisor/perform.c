/* Makes the system call that a decoded request stands for, with the paths that locate.c has resolved. */
#include "perform.h"

#include "../common/operands.h"
#include "../common/peer_other.h"
#include "../common/trace.h"
#include "proc.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/uio.h>
#include <unistd.h>

#define NO_BORROWING                                                                                         \
    "io_uring and Linux AIO, since this machine refuses pidfd_getfd (Docker: --cap-add SYS_PTRACE)"
#define MODE_OF_OPEN 4 /* These are the numbers of arguments, of openat and of mkdirat. */
#define MODE_OF_MKDIR 3

const struct call WRITE_REQUEST = {
    .kind = OP_WRITE, .fd = 1, .buffer = 2, .length = 3, .offset = 4, .flags = 6};

int perform_borrow(pid_t tid, int fd) {
    int pidfd = peer_open_pidfd(tid);
    if (pidfd < 0)
        pidfd = peer_open_pidfd(proc_process_of(tid));
    if (pidfd < 0)
        return -1;
    int copy = syscall(SYS_pidfd_getfd, pidfd, fd, 0);
    if (copy < 0 && errno != EBADF && errno != ESRCH)
        trace_note(OP_UNKNOWN, NO_BORROWING, 0);
    close(pidfd);
    return copy;
}

int perform_borrow_stored(pid_t tid, int fd) {
    struct stat status;
    int copy = perform_borrow(tid, fd);
    if (copy < 0 || (fstat(copy, &status) == 0 && mode_is_stored(status.st_mode)))
        return copy;
    close(copy);
    return -1;
}

bool perform_is_possible(const struct invocation *invocation) {
    const struct call *call = invocation->call;
    if (call->shape == COPIES || call->kind == OP_SETXATTR)
        return false;
    if (call_opens(call)) /* A file without a name can't be opened again. */
        return (call_flags(invocation) & O_TMPFILE) != O_TMPFILE;
    return call->path || invocation->has_own_descriptor;
}

static bool gather(const struct invocation *invocation, struct iovec *data) {
    static struct iovec parts[IOV_MAX];
    const struct call *call = invocation->call;
    uint64_t part_count = 1;
    parts[0] = (struct iovec){(void *)argument(invocation, call->buffer), data->iov_len};
    if (call->shape == VECTOR) {
        part_count = argument(invocation, call->length);
        if (part_count > IOV_MAX ||
            !read_argument(invocation, call->buffer, parts, part_count * sizeof *parts))
            return false;
    }
    return process_vm_readv(invocation->tid, data, 1, parts, part_count, 0) == (ssize_t)data->iov_len;
}

/* The buffer is aligned just as the program's is, which O_DIRECT goes by. */
static int64_t write_data(const struct invocation *invocation, int fd, uint64_t count) {
    const struct call *call = invocation->call;
    char *memory = aligned_alloc(BLOCK_BYTES, block_ceiling(count + 1) + BLOCK_BYTES);
    if (!memory)
        return -1;
    uint64_t start = call->shape == VECTOR ? 0 : argument(invocation, call->buffer) % BLOCK_BYTES;
    struct iovec data = {memory + start, count};
    int64_t result = -1;
    errno = EFAULT;
    if (gather(invocation, &data))
        result = pwritev2(fd, &data, 1, argument(invocation, invocation->call->offset),
                          call_flags(invocation) & ~(RWF_NOWAIT | RWF_HIPRI));
    int error = errno;
    free(memory);
    errno = error;
    return result;
}

static int64_t act_on_descriptor(const struct invocation *invocation, uint64_t kept_bytes) {
    const struct call *call = invocation->call;
    int fd = argument(invocation, call->fd);
    uint64_t length = argument(invocation, call->length);
    switch (call->kind) {
    case OP_WRITE:
        return write_data(invocation, fd, kept_bytes);
    case OP_FALLOCATE:
        return fallocate(fd, call_flags(invocation), argument(invocation, call->offset), length);
    case OP_TRUNCATE:
        return ftruncate(fd, length);
    case OP_FSYNC:
        return fsync(fd);
    default:
        return fdatasync(fd);
    }
}

static int64_t open_file(struct invocation *invocation) {
    struct open_how how = {.flags = call_flags(invocation), .mode = argument(invocation, MODE_OF_OPEN)};
    if (invocation->call->shape == OPENS_HOW)
        read_argument(invocation, invocation->call->buffer, &how, sizeof how);
    invocation->has_own_descriptor = true;
    return open(invocation->place.access_path, how.flags | O_CLOEXEC, how.mode);
}

static int64_t act_on_name(struct invocation *invocation) {
    const char *path = invocation->place.access_path, *source = invocation->source.access_path;
    switch (invocation->call->kind) {
    case OP_MKDIR:
        return mkdir(path, argument(invocation, MODE_OF_MKDIR));
    case OP_SYMLINK:
        return symlink(invocation->op.source, path);
    case OP_LINK:
        return linkat(AT_FDCWD, source, AT_FDCWD, path, call_flags(invocation) ? AT_SYMLINK_FOLLOW : 0);
    case OP_RENAME:
        return renameat2(AT_FDCWD, source, AT_FDCWD, path, call_flags(invocation));
    case OP_UNLINK:
        return unlinkat(AT_FDCWD, path, call_flags(invocation));
    default:
        return open_file(invocation);
    }
}

/* A new file must get the owner and the mode that the thread would have given it. */
static int64_t act_as_the_thread(struct invocation *invocation) {
    char path[32];
    struct stat thread;
    snprintf(path, sizeof path, "/proc/%d", invocation->tid);
    if (stat(path, &thread) != 0)
        return -1;
    mode_t own_umask = umask(proc_umask_of(invocation->tid));
    gid_t own_group = setfsgid(thread.st_gid);
    uid_t own_user = setfsuid(thread.st_uid);
    int64_t result = act_on_name(invocation);
    int error = errno;
    setfsuid(own_user);
    setfsgid(own_group);
    umask(own_umask);
    errno = error;
    return result;
}

int64_t perform(struct invocation *invocation, uint64_t kept_bytes) {
    int64_t result =
        invocation->call->path ? act_as_the_thread(invocation) : act_on_descriptor(invocation, kept_bytes);
    return result < 0 ? -errno : result;
}

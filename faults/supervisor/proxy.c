#include "proxy.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#define OF_A_THREAD                                                                                          \
    O_EXCL /* PIDFD_THREAD, since Linux 6.9; before, only a process's first thread has one                   \
            */

int proxy_open(pid_t tid) {
    int handle = syscall(SYS_pidfd_open, tid, OF_A_THREAD);
    return handle >= 0 ? handle : syscall(SYS_pidfd_open, tid, 0);
}

/* Whatever may block, fail, or depend on who calls is left to the thread. */
static bool is_plain(const struct invocation *it) {
    const struct record *is = &it->op.is;
    struct rlimit limit;
    return is->kind == OP_WRITE && it->call->shape == PLAIN && !(is->flags & ~FLAG_NEEDS_SPACE) &&
           !(it->place.status.st_mode & (S_ISUID | S_ISGID)) &&
           (int64_t)argument(it, it->call->offset) >= 0 && !prlimit(it->tid, RLIMIT_FSIZE, NULL, &limit) &&
           limit.rlim_cur == RLIM_INFINITY;
}

int64_t proxy_write(const struct invocation *it) {
    static char data[1 << 16];
    size_t count = it->op.is.length;
    if (peer_handle < 0 || count > sizeof data || !is_plain(it) ||
        !read_memory(it->tid, argument(it, it->call->buffer), data, count))
        return 0;
    int fd = peer_borrow(argument(it, it->call->fd));
    if (fd < 0)
        return 0;
    ssize_t written = it->call->offset ? pwrite(fd, data, count, it->op.is.offset) : write(fd, data, count);
    return written > 0 ? written : 0;
}

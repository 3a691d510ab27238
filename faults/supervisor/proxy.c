/* Copies a write's data out of the thread, and writes it to a borrowed copy of the thread's descriptor. */
#include "proxy.h"

#include "../common/peer.h"

#include <sys/resource.h>
#include <unistd.h>

#define MAX_PROXY_BYTES (1 << 16)

static bool has_file_size_limit(pid_t tid) {
    struct rlimit limit;
    return prlimit(tid, RLIMIT_FSIZE, NULL, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY;
}

/* Whatever may block or fail is left to the thread. So is whatever depends on who makes the call: the limit
 * on a file's size, and the clearing of its set-user-id and set-group-id bits. */
static bool is_plain_write(const struct invocation *invocation) {
    const struct record *record = &invocation->op.record;
    if (record->kind != OP_WRITE || invocation->call->shape != PLAIN || record->length > MAX_PROXY_BYTES)
        return false;
    if (record->flags & ~FLAG_NEEDS_SPACE)
        return false;
    if ((int64_t)argument(invocation, invocation->call->offset) < 0)
        return false;
    return !(invocation->place.status.st_mode & (S_ISUID | S_ISGID)) && !has_file_size_limit(invocation->tid);
}

int64_t proxy_write(const struct invocation *invocation) {
    static char data[MAX_PROXY_BYTES];
    const struct call *call = invocation->call;
    size_t count = invocation->op.record.length;
    if (!is_plain_write(invocation))
        return 0;
    int fd = peer_own_copy(argument(invocation, call->fd));
    if (fd < 0 || !peer_read(invocation->tid, argument(invocation, call->buffer), data, count))
        return 0;
    ssize_t written_bytes =
        call->offset ? pwrite(fd, data, count, invocation->op.record.offset) : write(fd, data, count);
    return written_bytes > 0 ? written_bytes : 0;
}

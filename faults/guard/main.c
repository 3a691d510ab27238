/* chaoskit-guard SHARED SOCKET_FD DIRECTORY preload|fuse
 *
 * The supervisor starts this beside a program that is recorded under the preload library or on a FUSE mount.
 * A seccomp filter shows it each call that may change a file and has not come through the library. It lets
 * them all run. So a call that the interposer misses is noted in the trace, and cannot lead to a pass.
 *
 * It is a process of its own, since looking at a mount may block until the supervisor has answered the
 * mount's daemon. */
#include "../common/client.h"
#include "../common/connection.h"
#include "../common/decode.h"
#include "../common/peer_other.h"
#include "../common/root.h"
#include "../common/trace.h"

#include <err.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define REMEDY " (use --interposer syscall)"

static bool is_on_mount;

/* One note makes the run inconclusive, so only the first is made. */
static void note_missed(const char *what) {
    static bool has_noted;
    if (!has_noted)
        trace_note(OP_UNKNOWN, what, 0);
    has_noted = true;
}

/* A write to a pipe, socket or terminal may be an acknowledgement, which must have its true place in the
 * trace. */
static void record_stream_write(const struct invocation *invocation) {
    if (client_is_output(&invocation->place))
        shared->misses_output = true;
    client_catch_up(NULL);
    int pidfd = peer_open_pidfd(invocation->tid);
    peer_select(pidfd);
    connection_note_send(invocation);
    peer_select(-1);
    if (pidfd >= 0)
        close(pidfd);
}

/* The mount's daemon sees the operations, so only those that never reach it are missed. */
static void inspect_on_mount(const struct invocation *invocation, enum relevance relevance) {
    /* A move across the mount's edge fails with EXDEV, so `relevance` says nothing of it. Without the mount
     * it would have succeeded. */
    if (op_has_two_names(&invocation->op) && invocation->source.exists &&
        invocation->place.inside != invocation->source.inside)
        note_missed("a move between the directory and the outside, which fails on a FUSE mount" REMEDY);
    else if (relevance == MAPS_FILE)
        note_missed("stores through a shared mapping, which FUSE sees only when they are flushed" REMEDY);
    else if (relevance == OPERATION && invocation->op.record.kind == OP_SYNC)
        note_missed("sync and syncfs, which do not reach a FUSE mount" REMEDY);
}

/* fopen truncates a file once more from within libc, after the library has done so where that is seen. */
static bool changes_nothing(const struct invocation *invocation) {
    const struct record *record = &invocation->op.record;
    return record->kind == OP_TRUNCATE && record->length == (uint64_t)invocation->place.status.st_size;
}

static void inspect_under_preload(const struct invocation *invocation, enum relevance relevance) {
    if (relevance == MAPS_FILE)
        note_missed("a mapping that was made past the preload library" REMEDY);
    else if (relevance == OPERATION && !changes_nothing(invocation))
        note_missed("calls that bypass the preload library, as those of static and Go programs do" REMEDY);
}

static void inspect(const struct seccomp_notif *notice) {
    static struct invocation invocation;
    invocation.tid = notice->pid;
    memcpy(invocation.arguments, notice->data.args, sizeof invocation.arguments);
    invocation.call = call_for(notice->data.nr, invocation.arguments, false);
    if (notice->data.arch != NATIVE_ABI || !invocation.call) {
        note_missed("calls of a 32-bit program");
        return;
    }
    enum relevance relevance = decode(&invocation, false);
    if (relevance == TELLS_OTHERS)
        record_stream_write(&invocation);
    else if (is_on_mount)
        inspect_on_mount(&invocation, relevance);
    else
        inspect_under_preload(&invocation, relevance);
}

/* Returns -1 if the program has ended before it could send one. */
static int receive_listener(int socket_fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    char byte;
    struct iovec one_byte = {&byte, 1};
    struct msghdr message = {
        .msg_iov = &one_byte, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    int listener_fd = -1;
    if (recvmsg(socket_fd, &message, 0) > 0 && CMSG_FIRSTHDR(&message))
        memcpy(&listener_fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof listener_fd);
    return listener_fd;
}

/* Returns when no process is left under the filter. */
static void watch_calls(int listener_fd) {
    struct pollfd listener = {.fd = listener_fd, .events = POLLIN};
    while (poll(&listener, 1, -1) >= 0 && (listener.revents & POLLIN)) {
        struct seccomp_notif notice = {0};
        if (ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_RECV, &notice) != 0)
            continue; /* A signal has interrupted the call meanwhile. */
        inspect(&notice);
        struct seccomp_notif_resp go_on = {.id = notice.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_SEND, &go_on);
    }
}

int main(int count, char **words) {
    if (count != 5 || !client_join(words[1], GUARD_CHANNEL))
        errx(2, "this program is started by chaoskit");
    int listener_fd = receive_listener(atoi(words[2]));
    const char *directory = words[3];
    struct stat status;
    if (stat(directory, &status) != 0)
        err(1, "%s", directory);
    root_set(directory, status.st_dev);
    is_on_mount = strcmp(words[4], "fuse") == 0;
    if (listener_fd >= 0)
        watch_calls(listener_fd);
    return 0;
}

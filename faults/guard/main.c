/* chaoskit-guard SHARED SOCKET_FD DIRECTORY preload|fuse
 *
 * A seccomp filter shows it each changing call that has not come through the preload library, and it lets
 * them all run. So a call that an interposer misses is known, and can't lead to a pass. It is a process of
 * its own, since looking at a mount may block until the supervisor has answered the mount's daemon. */
#include "../common/client.h"
#include "../common/decode.h"
#include "../common/mappings.h"
#include "../common/trace.h"

#include <err.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define REMEDY " (use --interposer syscall)"

static bool on_mount;

static void missed(const char *what) {
    static bool noted;
    if (!noted)
        trace_note(OP_UNKNOWN, what, 0);
    noted = true;
}

void mappings_watch(const struct place *file) {
    (void)file;
    missed(on_mount ? "stores through a shared mapping, which FUSE sees only when they are flushed" REMEDY
                    : "a mapping that was made past the preload library" REMEDY);
}

static bool changes_nothing(const struct invocation *it) {
    return it->op.is.kind == OP_TRUNCATE && it->op.is.length == (uint64_t)it->place.status.st_size;
}

static void inspect(struct invocation *it) {
    it->place.inside = it->source.exists = false;
    enum relevance relevance = decode(it, false);
    if (on_mount && op_has_two_names(&it->op) && it->source.exists && it->place.inside != it->source.inside)
        missed("a move between the directory and the outside, which fails on a FUSE mount" REMEDY);
    if (relevance == TELLS_OTHERS) {
        shared->misses_output |= client_is_output(&it->place);
        client_settle(NULL);
        if (S_ISSOCK(it->place.status.st_mode))
            trace_note(OP_SEND, "", 0);
    } else if (relevance == OPERATION && !on_mount && !changes_nothing(it)) {
        missed("calls that bypass the preload library, as those of static and Go programs do" REMEDY);
    } else if (relevance == OPERATION && it->op.is.kind == OP_SYNC) {
        missed("sync and syncfs, which do not reach a FUSE mount" REMEDY);
    }
}

static int receive_listener(int channel) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    int fd = -1;
    if (recvmsg(channel, &message, 0) > 0 && CMSG_FIRSTHDR(&message))
        memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof fd);
    return fd;
}

int main(int count, char **words) {
    static struct invocation it;
    if (count != 5 || (shared_join(words[1]), !shared))
        errx(2, "this program is started by chaoskit");
    struct pollfd listener = {receive_listener(atoi(words[2])), POLLIN, 0};
    client_line = GUARD_LINE;
    locate_init(words[3]);
    on_mount = !strcmp(words[4], "fuse");
    while (listener.fd >= 0 && poll(&listener, 1, -1) >= 0 && listener.revents & POLLIN) {
        struct seccomp_notif notice = {0};
        if (ioctl(listener.fd, SECCOMP_IOCTL_NOTIF_RECV, &notice))
            continue; /* a signal has taken the call back */
        it.tid = notice.pid;
        memcpy(it.arguments, notice.data.args, sizeof it.arguments);
        if (notice.data.arch != NATIVE_ABI || !(it.call = call_for(notice.data.nr, it.arguments, false)))
            missed("calls of a 32-bit program");
        else
            inspect(&it);
        struct seccomp_notif_resp go_on = {.id = notice.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        ioctl(listener.fd, SECCOMP_IOCTL_NOTIF_SEND, &go_on);
    }
    return 0;
}

/* Speaks the protocol of seccomp_unotify(2). */
#include "listener.h"

#include "fence.h"
#include "outside.h"

#include <linux/seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

int listener_receive(int socket_fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    char byte;
    struct iovec one_byte = {&byte, 1};
    struct msghdr message = {
        .msg_iov = &one_byte, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    int listener_fd = -1;
    if (recvmsg(socket_fd, &message, MSG_CMSG_CLOEXEC) > 0 && CMSG_FIRSTHDR(&message))
        memcpy(&listener_fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof listener_fd);
    return listener_fd;
}

static int decide(const struct seccomp_notif *notice, int (*inspect)(struct invocation *)) {
    static struct invocation invocation;
    invocation.tid = notice->pid;
    memcpy(invocation.arguments, notice->data.args, sizeof invocation.arguments);
    invocation.call = call_for(notice->data.nr, invocation.arguments, 0);
    if (notice->data.arch != NATIVE_ABI || !invocation.call)
        return outside_admit(OP_UNKNOWN, FOREIGN_CALLS, "");
    int error = fence_check(&invocation);
    return error ? error : inspect(&invocation);
}

void listener_answer(int listener_fd, int (*inspect)(struct invocation *)) {
    struct seccomp_notif notice = {0};
    if (ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_RECV, &notice) != 0)
        return; /* A signal has interrupted the call meanwhile. */
    int error = decide(&notice, inspect);
    struct seccomp_notif_resp response = {
        .id = notice.id, .error = -error, .flags = error ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

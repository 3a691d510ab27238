#include "filter.h"

#include "../common/calls.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define X32_CALL_BIT 0x40000000
#define WAIT_KILLABLE                                                                                        \
    (1 << 5) /* Linux 5.19: a signal no longer interrupts a call that the guard looks at                     \
              */
#define LOAD(field) (struct sock_filter) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, field)
#define JUMP(test, value, yes, no) (struct sock_filter) BPF_JUMP(BPF_JMP | test | BPF_K, value, yes, no)
#define RETURN(action) (struct sock_filter) BPF_STMT(BPF_RET | BPF_K, action)
#define ARGUMENT(number) (offsetof(struct seccomp_data, args) + sizeof(uint64_t) * ((number) - 1))

static struct sock_filter program[BPF_MAXINSNS];

static struct sock_filter *add_row(struct sock_filter *next, size_t row, bool guards) {
    const struct call *call = &CALLS[row];
    struct sock_filter *choice = next++;
    if (guards) {
        *next++ = LOAD(ARGUMENT(call_mark_argument(call)) + sizeof(uint32_t));
        *next++ = JUMP(BPF_JEQ, SEEN_MARK, 0, 1);
        *next++ = RETURN(SECCOMP_RET_ALLOW);
    }
    if (call->only.argument) {
        *next++ = LOAD(ARGUMENT(call->only.argument));
        *next++ = call->only.any_bit ? JUMP(BPF_JSET, call->only.any_bit, 0, 1)
                                     : JUMP(BPF_JEQ, call->only.equals, 0, 1);
    }
    *next++ = RETURN(call->shape == REFUSED ? SECCOMP_RET_ERRNO | ENOSYS
                     : guards               ? SECCOMP_RET_USER_NOTIF
                                            : SECCOMP_RET_TRACE | row);
    if (call->only.argument)
        *next++ = LOAD(offsetof(struct seccomp_data, nr));
    *choice = JUMP(BPF_JEQ, call->number, 0, next - choice - 1);
    return next;
}

static struct sock_fprog build(bool with_reads, bool guards) {
    struct sock_filter *next = program;
    *next++ = LOAD(offsetof(struct seccomp_data, arch));
    *next++ = JUMP(BPF_JEQ, NATIVE_ABI, 0, 2);
    *next++ = LOAD(offsetof(struct seccomp_data, nr));
    *next++ = JUMP(BPF_JSET, X32_CALL_BIT, 0, 1);
    *next++ = RETURN(guards ? SECCOMP_RET_USER_NOTIF : SECCOMP_RET_TRACE | FOREIGN_ROW);
    for (size_t row = 0; row < CALL_COUNT; row++)
        if (with_reads || !op_only_looks(CALLS[row].kind))
            next = add_row(next, row, guards);
    *next++ = RETURN(SECCOMP_RET_ALLOW);
    return (struct sock_fprog){next - program, program};
}

static long install(struct sock_fprog filter, int flags) {
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
               ? -1
               : syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
}

bool filter_install(bool with_reads) {
    return !install(build(with_reads, false), 0);
}

bool filter_send(int fd, bool with_reads) {
    return write(fd, program, build(with_reads, false).len * sizeof *program) > 0;
}

bool filter_install_guard(int channel) {
    int listener = install(build(false, true), SECCOMP_FILTER_FLAG_NEW_LISTENER | WAIT_KILLABLE);
    if (listener < 0 && (listener = install(build(false, true), SECCOMP_FILTER_FLAG_NEW_LISTENER)) < 0)
        return false;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof listener)] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){"", 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof listener), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &listener, sizeof listener);
    return syscall(SYS_sendmsg, (uint64_t)SEEN_MARK << 32 | channel, &message, 0) == 1;
}

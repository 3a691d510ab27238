/* Compiles the table of system calls into classic BPF. The last two numbers of a JUMP say how many
 * instructions it skips if its test is true, and if it is false. */
#include "filter.h"

#include "../common/calls.h"
#include "../common/shared.h"
#include "watch.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define X32_CALL_BIT 0x40000000
#define FOREIGN_ROW 0xffff /* The tracer is handed this for a call in another ABI, such as a 32-bit one. */

/* This is SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, of Linux 5.19. With it, a signal does not interrupt a call
 * while the guard looks at it. */
#define WAIT_KILLABLE (1 << 5)

#define LOAD(offset) ((struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset))
#define JUMP(test, value, if_true, if_false)                                                                 \
    ((struct sock_filter)BPF_JUMP(BPF_JMP | (test) | BPF_K, value, if_true, if_false))
#define RETURN(action) ((struct sock_filter)BPF_STMT(BPF_RET | BPF_K, action))

/* BPF loads 32 bits at a time, and both architectures are little-endian. */
#define LOWER_HALF(argument) (offsetof(struct seccomp_data, args) + sizeof(uint64_t) * ((argument) - 1))
#define UPPER_HALF(argument) (LOWER_HALF(argument) + sizeof(uint32_t))

static struct sock_filter program[BPF_MAXINSNS];
static unsigned short program_length;

static void emit(struct sock_filter instruction) {
    assert(program_length < BPF_MAXINSNS);
    program[program_length++] = instruction;
}

static uint32_t stop_action(enum watcher watcher, uint32_t row) {
    return watcher == TRACER ? SECCOMP_RET_TRACE | row : SECCOMP_RET_USER_NOTIF;
}

/* The call's number is in the accumulator before these instructions, and again after them. */
static void emit_row(enum watcher watcher, const struct call *call, size_t row) {
    size_t first = program_length;
    emit(JUMP(BPF_JEQ, call->number, 0, 0));
    if (watcher == GUARD) {
        emit(LOAD(UPPER_HALF(call_mark_argument(call))));
        emit(JUMP(BPF_JEQ, SEEN_MARK, 0, 1));
        emit(RETURN(SECCOMP_RET_ALLOW));
    }
    if (call->only.argument) {
        emit(LOAD(LOWER_HALF(call->only.argument)));
        if (call->only.any_bit)
            emit(JUMP(BPF_JSET, call->only.any_bit, 0, 1));
        else if (call->only.no_bit)
            emit(JUMP(BPF_JSET, call->only.no_bit, 1, 0));
        else
            emit(JUMP(BPF_JEQ, call->only.equals, 0, 1));
    }
    emit(RETURN(stop_action(watcher, row)));
    if (call->only.argument)
        emit(LOAD(offsetof(struct seccomp_data, nr)));
    program[first].jf = program_length - first - 1; /* A call with another number skips the whole row. */
}

static bool is_wanted(enum watcher watcher, const struct call *call) {
    enum op_kind kind = call->kind;
    if (watcher == GUARD && call->shape == SUBMITS)
        return true;
    if (watcher == FENCE || settings.detail == DETAIL_NOTHING || (watcher == GUARD && !settings.recording))
        return call_needs_fence(call);
    if (op_only_looks(kind))
        return watcher == TRACER && kind_is_in(kind, settings.looks);
    if (call->shape == DESCRIBES_DISK)
        return watcher == TRACER;
    bool is_write_or_sync = kind == OP_WRITE || kind == OP_FSYNC || kind == OP_FDATASYNC;
    return !(is_write_or_sync && watcher == TRACER && settings.detail == DETAIL_NAMES);
}

static void compile(enum watcher watcher) {
    program_length = 0;
    emit(LOAD(offsetof(struct seccomp_data, arch)));
    emit(JUMP(BPF_JEQ, NATIVE_ABI, 0, 2));
    emit(LOAD(offsetof(struct seccomp_data, nr)));
    emit(JUMP(BPF_JSET, X32_CALL_BIT, 0, 1));
    emit(RETURN(stop_action(watcher, FOREIGN_ROW)));
    for (size_t row = 0; watcher == TRACER && row < WATCHED_CALL_COUNT; row++)
        if (watch_wants(&WATCHED_CALLS[row]))
            emit_row(watcher, &WATCHED_CALLS[row], FIRST_WATCHED_ROW + row);
    for (size_t row = 0; row < CALL_COUNT; row++)
        if (is_wanted(watcher, &CALLS[row]))
            emit_row(watcher, &CALLS[row], row);
    emit(RETURN(SECCOMP_RET_ALLOW));
}

/* Installs the program that was compiled last, and returns as seccomp(2) does. */
static int install(int flags) {
    struct sock_fprog filter = {program_length, program};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return -1;
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
}

bool filter_install(void) {
    compile(TRACER);
    return install(0) == 0;
}

bool filter_send(int fd, enum watcher watcher) {
    compile(watcher);
    ssize_t size = program_length * sizeof *program;
    return write(fd, program, size) == size;
}

static bool send_listener(int socket_fd, int listener_fd) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof listener_fd)] = {0};
    struct iovec one_byte = {"", 1};
    struct msghdr message = {
        .msg_iov = &one_byte, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof listener_fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &listener_fd, sizeof listener_fd);
    /* Without the mark, this call would wait for the guard, which is waiting for this call. */
    return syscall(SYS_sendmsg, with_seen_mark(socket_fd), &message, 0) == 1;
}

bool filter_install_notifying(int socket_fd, enum watcher watcher) {
    compile(watcher);
    int listener_fd = install(SECCOMP_FILTER_FLAG_NEW_LISTENER | WAIT_KILLABLE);
    if (listener_fd < 0)
        listener_fd = install(SECCOMP_FILTER_FLAG_NEW_LISTENER);
    return listener_fd >= 0 && send_listener(socket_fd, listener_fd);
}

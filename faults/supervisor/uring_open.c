/* A pinned entry names a descriptor of the supervisor's, by a path that is put below the thread's stack. */
#include "uring_open.h"

#include "../common/operands.h"
#include "../common/peer.h"
#include "../common/peer_other.h"
#include "../common/translate.h"
#include "uring_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <unistd.h>

#define RED_ZONE_BYTES 128 /* A function may use this much below the stack pointer. */
#define PIN_PATH_BYTES 28
#define MAX_PINS_IN_A_BATCH 16 /* A goroutine's stack has little more room than these take. */
#define KEPT_PINS 128

bool uring_open_find(const struct entry *entry, struct invocation *invocation, int *flags) {
    uring_translate(entry, invocation);
    invocation->call = call_for(entry->opcode == URING_OPENAT ? SYS_openat : SYS_openat2,
                                invocation->arguments, KINDS_THAT_LOOK);
    *flags = 0;
    return find_opened(invocation, flags);
}

int uring_open_refusal(const struct entry *entry, const struct invocation *invocation) {
    struct open_how how;
    char start[PATH_MAX], path[PATH_MAX];
    if (entry->opcode != URING_OPENAT2 || !peer_read(invocation->tid, entry->offset, &how, sizeof how) ||
        !how.resolve || !peer_read_path(invocation->tid, entry->address, path))
        return 0;
    translate_path(invocation->tid, entry->fd, ".", false, start);
    how = (struct open_how){.flags = O_PATH | O_CLOEXEC | (how.flags & O_NOFOLLOW), .resolve = how.resolve};
    int start_fd = open(start, O_PATH | O_CLOEXEC);
    int fd = syscall(SYS_openat2, start_fd, path, &how, sizeof how);
    int error = fd < 0 && (errno == ELOOP || errno == EXDEV) ? errno : 0;
    close(fd);
    close(start_fd);
    return error;
}

/* We can't know when the kernel has used a descriptor, so each stays open until many others have followed. */
static int keep_descriptor(const char *path) {
    static int kept[KEPT_PINS];
    static unsigned count;
    int *slot = &kept[count++ % KEPT_PINS];
    if (count > KEPT_PINS)
        close(*slot);
    return *slot = open(path, O_PATH | O_CLOEXEC);
}

static uint64_t put_path(pid_t tid, int fd, unsigned number) {
    struct __ptrace_syscall_info info;
    char path[PIN_PATH_BYTES] = "";
    if (fd < 0 || ptrace(PTRACE_GET_SYSCALL_INFO, tid, sizeof info, &info) < 0)
        return 0;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), fd);
    uint64_t address = info.stack_pointer - RED_ZONE_BYTES - (number + 1) * sizeof path;
    return peer_write(tid, address, path, sizeof path) ? address : 0;
}

/* The program may have changed its user, or have a root directory without our /proc. */
static bool can_reach_us(pid_t tid) {
    char path[64];
    struct stat thread;
    snprintf(path, sizeof path, "/proc/%d", tid);
    if (stat(path, &thread) != 0 || thread.st_uid != geteuid())
        return false;
    snprintf(path, sizeof path, "/proc/%d/root/proc/%d/fd", tid, getpid());
    return access(path, F_OK) == 0;
}

bool uring_open_pin(struct entry *entry, const struct invocation *invocation, int flags, unsigned number) {
    bool can_pin = number < MAX_PINS_IN_A_BATCH && can_reach_us(invocation->tid);
    uint64_t address =
        can_pin ? put_path(invocation->tid, keep_descriptor(invocation->place.access_path), number) : 0;
    struct open_how how;
    /* Without its `resolve` flags, the program's own path might lead elsewhere. */
    if (!address && entry->opcode == URING_OPENAT2 &&
        (!peer_read(invocation->tid, entry->offset, &how, sizeof how) || (how.resolve & RESOLVE_IN_ROOT)))
        return false;
    entry->opcode = URING_OPENAT;
    entry->address = address ? address : entry->address;
    entry->offset = 0;
    entry->length = 0;
    entry->op_flags = flags & ~(O_CREAT | O_EXCL | O_TRUNC | (address ? O_NOFOLLOW : 0));
    return true;
}

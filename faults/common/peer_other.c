/* peer.h for the supervisor and the guard, which look into a thread of another process while it waits. */
#include "peer_other.h"

#include "hidden.h"
#include "peer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define PIDFD_OF_THREAD O_EXCL /* This is PIDFD_THREAD, of Linux 6.9. */

static int selected_pidfd = -1;
static int borrowed_fd = -1; /* This is the descriptor's number in the thread. */
static int copy_fd = -1;     /* This is its number here. */

void peer_give_back(void) {
    if (copy_fd >= 0)
        close(copy_fd);
    borrowed_fd = -1;
    copy_fd = -1;
}

int peer_open_pidfd(pid_t tid) {
    int pidfd = syscall(SYS_pidfd_open, tid, PIDFD_OF_THREAD);
    return pidfd >= 0 ? pidfd : syscall(SYS_pidfd_open, tid, 0);
}

void peer_select(int pidfd) {
    peer_give_back();
    selected_pidfd = pidfd;
}

int peer_own_copy(int fd) {
    if (selected_pidfd >= 0 && fd != borrowed_fd) {
        peer_give_back();
        borrowed_fd = fd;
        copy_fd = syscall(SYS_pidfd_getfd, selected_pidfd, fd, 0);
    }
    return copy_fd;
}

static int copy_of(pid_t tid, int fd) {
    static pid_t own_pid;
    if (!own_pid)
        own_pid = getpid();
    return tid == own_pid ? fd : peer_own_copy(fd);
}

bool peer_status(pid_t tid, int fd, const char *proc_path, struct stat *status) {
    int copy = copy_of(tid, fd);
    if (copy >= 0)
        return fstat(copy, status) == 0;
    if (stat(proc_path, status) == 0)
        return true;
    if (errno == EACCES)
        note_hidden(HIDDEN_BY_PROCESS);
    return false;
}

static bool read_fdinfo(pid_t tid, int fd, uint64_t *position, int *open_flags) {
    char path[64], text[128];
    snprintf(path, sizeof path, "/proc/%d/fdinfo/%d", tid, fd);
    int info_fd = open(path, O_RDONLY | O_CLOEXEC);
    if (info_fd < 0)
        return false;
    ssize_t count = read(info_fd, text, sizeof text - 1);
    close(info_fd);
    if (count <= 0)
        return false;
    text[count] = '\0';
    return sscanf(text, "pos: %" SCNu64 " flags: %o", position, (unsigned *)open_flags) == 2;
}

bool peer_position(pid_t tid, int fd, uint64_t *position, int *open_flags) {
    int copy = copy_of(tid, fd);
    if (copy < 0) {
        uint64_t unwanted;
        return read_fdinfo(tid, fd, position ? position : &unwanted, open_flags);
    }
    if (position)
        *position = lseek(copy, 0, SEEK_CUR);
    *open_flags = fcntl(copy, F_GETFL);
    return true;
}

/* A process that forbids inspection closes its entries in /proc too. A sandbox or Yama does not. */
static enum hidden_reason who_refuses(pid_t tid) {
    char link[32], first_byte;
    snprintf(link, sizeof link, "/proc/%d/cwd", tid);
    return readlink(link, &first_byte, 1) < 0 && errno == EACCES ? HIDDEN_BY_PROCESS : HIDDEN_BY_SANDBOX;
}

bool peer_read(pid_t tid, uint64_t address, void *buffer, size_t count) {
    struct iovec here = {buffer, count};
    struct iovec there = {(void *)address, count};
    ssize_t read_bytes = process_vm_readv(tid, &here, 1, &there, 1, 0);
    if (read_bytes < 0 && errno != EFAULT && errno != ESRCH)
        note_hidden(errno == ENOMEM ? HIDDEN_BY_LACK_OF_MEMORY : who_refuses(tid));
    return read_bytes == (ssize_t)count;
}

bool peer_write(pid_t tid, uint64_t address, const void *buffer, size_t count) {
    struct iovec here = {(void *)buffer, count};
    struct iovec there = {(void *)address, count};
    return process_vm_writev(tid, &here, 1, &there, 1, 0) == (ssize_t)count;
}

bool peer_read_accepted(pid_t tid, uint64_t address, void *buffer, size_t count) {
    return peer_read(tid, address, buffer, count);
}

bool peer_read_path(pid_t tid, uint64_t address, char buffer[PATH_MAX]) {
    /* No read crosses a page boundary, since the page after the string's end may be unmapped. */
    for (size_t used = 0; used < PATH_MAX;) {
        size_t count = smaller(PATH_MAX - used, BLOCK_BYTES - (address + used) % BLOCK_BYTES);
        if (!peer_read(tid, address + used, buffer + used, count))
            return false;
        if (memchr(buffer + used, '\0', count))
            return true;
        used += count;
    }
    return false;
}

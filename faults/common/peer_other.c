#include "peer.h"

#include "locate.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

int peer_handle = -1;

static int borrowed = -1, copy = -1;

void peer_give_back(void) {
    if (copy >= 0)
        close(copy);
    borrowed = copy = -1;
}

int peer_borrow(int fd) {
    if (fd != borrowed) {
        peer_give_back();
        copy = peer_handle < 0 ? -1 : syscall(SYS_pidfd_getfd, peer_handle, borrowed = fd, 0);
    }
    return copy;
}

bool peer_status(int fd, const char *handle, struct stat *status) {
    if (peer_borrow(fd) >= 0)
        return !fstat(copy, status);
    return !stat(handle, status) || (errno == EACCES && locate_hidden(UNINSPECTABLE));
}

bool peer_position(pid_t tid, int fd, uint64_t *position, int *open_flags) {
    char text[128];
    if (peer_borrow(fd) >= 0) {
        if (position)
            *position = lseek(copy, 0, SEEK_CUR);
        *open_flags = fcntl(copy, F_GETFL);
        return true;
    }
    snprintf(text, sizeof text, "/proc/%d/fdinfo/%d", tid, fd);
    int info = open(text, O_RDONLY | O_CLOEXEC);
    if (info < 0)
        return false;
    ssize_t count = read(info, text, sizeof text - 1);
    close(info);
    text[count > 0 ? count : 0] = 0;
    return sscanf(text, "pos: %" SCNu64 " flags: %o", position ? position : &(uint64_t){0},
                  (unsigned *)open_flags) == 2;
}

bool read_memory(pid_t tid, uint64_t address, void *buffer, size_t count) {
    struct iovec here = {buffer, count}, there = {(void *)address, count};
    ssize_t got = process_vm_readv(tid, &here, 1, &there, 1, 0);
    if (got < 0 && errno == EPERM)
        return locate_hidden(UNINSPECTABLE);
    return got == (ssize_t)count;
}

bool read_string(pid_t tid, uint64_t address, char buffer[PATH_MAX]) {
    /* A page at a time, since the next one may be unmapped. */
    for (size_t used = 0, count; used < PATH_MAX; used += count) {
        count = smaller(PATH_MAX - used, BLOCK_BYTES - (address + used) % BLOCK_BYTES);
        if (!read_memory(tid, address + used, buffer + used, count))
            return false;
        if (memchr(buffer + used, 0, count))
            return true;
    }
    return false;
}

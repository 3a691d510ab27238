/* common/peer.h for the preload library, where the thread that makes the call is the one that looks. */
#include "../common/kernel.h"
#include "../common/peer.h"
#include "memory.h"

#include <string.h>
#include <unistd.h>

bool peer_status(pid_t tid, int fd, const char *proc_path, struct stat *status) {
    (void)tid;
    (void)proc_path;
    return fstat(fd, status) == 0;
}

bool peer_position(pid_t tid, int fd, uint64_t *position, int *open_flags) {
    (void)tid;
    if (position)
        *position = lseek(fd, 0, SEEK_CUR);
    *open_flags = KERNEL_CALL(fcntl, fd, F_GETFL);
    return *open_flags >= 0;
}

int peer_own_copy(int fd) {
    return fd;
}

bool peer_read_accepted(pid_t tid, uint64_t address, void *buffer, size_t count) {
    (void)tid;
    memcpy(buffer, (const void *)address, count);
    return true;
}

bool peer_read(pid_t tid, uint64_t address, void *buffer, size_t count) {
    return memory_is_readable((const void *)address, count) &&
           peer_read_accepted(tid, address, buffer, count);
}

bool peer_read_path(pid_t tid, uint64_t address, char buffer[PATH_MAX]) {
    size_t length;
    if (!memory_measure_string((const char *)address, PATH_MAX, &length))
        return false;
    buffer[length] = '\0';
    return peer_read_accepted(tid, address, buffer, length);
}

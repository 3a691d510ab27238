#include "../common/peer.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

bool peer_status(int fd, const char *handle, struct stat *status) {
    (void)handle;
    return !fstat(fd, status);
}

bool peer_position(pid_t tid, int fd, uint64_t *position, int *open_flags) {
    (void)tid;
    if (position)
        *position = lseek(fd, 0, SEEK_CUR);
    return (*open_flags = fcntl(fd, F_GETFL)) >= 0;
}

bool read_memory(pid_t tid, uint64_t address, void *buffer, size_t count) {
    (void)tid;
    return address && memcpy(buffer, (void *)address, count);
}

bool read_string(pid_t tid, uint64_t address, char buffer[PATH_MAX]) {
    size_t length = address ? strnlen((char *)address, PATH_MAX) : PATH_MAX;
    return length < PATH_MAX && read_memory(tid, address, buffer, length + 1);
}

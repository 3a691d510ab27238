/* Asks the kernel for the addresses of a socket's two ends. */
#include "connection.h"

#include "kernel.h"
#include "peer.h"
#include "trace.h"

#include <linux/magic.h>
#include <netinet/in.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/statfs.h>
#include <sys/un.h>

union address {
    struct sockaddr any;
    struct sockaddr_in internet; /* An IPv6 address has its port in the same place. */
    struct sockaddr_un local;
    struct sockaddr_storage largest;
};

static uint64_t joined(uint32_t own_end, uint32_t other_end) {
    return (uint64_t)own_end << 32 | other_end;
}

static uint32_t end_with_name(const char *name, size_t length) {
    uint32_t hash = 0;
    for (size_t i = 0; i < length; i++)
        hash = hash * 31 + name[i];
    return length > 0 ? hash | END_NAMED : END_NAMELESS;
}

static uint32_t end_at(const union address *address, socklen_t length) {
    if (address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6)
        return address->internet.sin_port ? ntohs(address->internet.sin_port) : END_NAMELESS;
    if (address->any.sa_family == AF_UNIX)
        return end_with_name(address->local.sun_path, length - offsetof(struct sockaddr_un, sun_path));
    return address->any.sa_family == AF_NETLINK ? END_NAMELESS : END_UNKNOWN;
}

static uint64_t connection_of_socket(int fd) {
    union address own, other;
    socklen_t own_length = sizeof own, other_length = sizeof other;
    if (fd < 0 || getsockname(fd, &own.any, &own_length) != 0)
        return joined(END_UNKNOWN, END_UNKNOWN);
    bool is_connected = getpeername(fd, &other.any, &other_length) == 0;
    return joined(end_at(&own, own_length), is_connected ? end_at(&other, other_length) : END_UNKNOWN);
}

static bool is_anonymous_pipe(const struct place *place) {
    static _Atomic dev_t device_of_pipes;
    struct statfs file_system;
    if (place->status.st_dev == device_of_pipes)
        return true;
    if (KERNEL_CALL(statfs, (uintptr_t)place->access_path, (uintptr_t)&file_system) != 0 ||
        file_system.f_type != PIPEFS_MAGIC)
        return false;
    device_of_pipes = place->status.st_dev;
    return true;
}

uint64_t connection_of(int fd, const struct place *place) {
    if (S_ISSOCK(place->status.st_mode))
        return connection_of_socket(peer_own_copy(fd));
    if (!S_ISFIFO(place->status.st_mode) || is_anonymous_pipe(place))
        return PRIVATE_CONNECTION;
    uint32_t end = place->status.st_ino | END_NAMED;
    return joined(end, end);
}

void connection_note_send(const struct invocation *invocation) {
    uint64_t connection = connection_of(argument(invocation, invocation->call->fd), &invocation->place);
    if (connection != PRIVATE_CONNECTION || S_ISSOCK(invocation->place.status.st_mode))
        trace_note(OP_SEND, "", connection);
}

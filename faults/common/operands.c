/* Reads paths out of the thread's memory, and has locate.c resolve them. */
#include "operands.h"

#include "locate.h"
#include "peer.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

bool read_argument(const struct invocation *invocation, int number, void *buffer, size_t count) {
    uint64_t address = argument(invocation, number);
    return address != 0 && peer_read(invocation->tid, address, buffer, count);
}

pid_t descriptor_owner(const struct invocation *invocation) {
    return invocation->has_own_descriptor ? getpid() : invocation->tid;
}

static int directory_of(const struct invocation *invocation, int fd_argument) {
    return fd_argument ? (int)argument(invocation, fd_argument) : AT_FDCWD;
}

/* Finds the place that a descriptor and a path name together. The call may lack either argument. */
static bool find(const struct invocation *invocation, int fd_argument, int path_argument, bool follow,
                 struct place *place) {
    char path[PATH_MAX];
    int fd = directory_of(invocation, fd_argument);
    if (!path_argument)
        return locate_descriptor(descriptor_owner(invocation), fd, place);
    return peer_read_path(invocation->tid, argument(invocation, path_argument), path) &&
           locate_path(invocation->tid, fd, path, follow, place);
}

bool find_operand(struct invocation *invocation, bool follow) {
    return find(invocation, invocation->call->fd, invocation->call->path, follow, &invocation->place);
}

bool find_opened(struct invocation *invocation, int *open_flags) {
    const struct call *call = invocation->call;
    struct open_how how = {.flags = call_flags(invocation)};
    if (call->shape == OPENS_HOW && !read_argument(invocation, call->buffer, &how, sizeof how))
        return false;
    *open_flags = how.flags;
    bool is_exclusive = (how.flags & O_CREAT) && (how.flags & O_EXCL);
    bool follows = !is_exclusive && !(how.flags & O_NOFOLLOW);
    if (how.flags & O_PATH)
        return false;
    if (!(how.resolve & RESOLVE_IN_ROOT))
        return find_operand(invocation, follows);
    char path[PATH_MAX];
    return peer_read_path(invocation->tid, argument(invocation, call->path), path) &&
           locate_path_in_root(invocation->tid, directory_of(invocation, call->fd), path, follows,
                               &invocation->place);
}

bool find_attribute_holder(struct invocation *invocation) {
    const struct call *call = invocation->call;
    struct place *place = &invocation->place;
    char path[PATH_MAX] = "";
    /* Without a path, utimensat is futimens. */
    if (argument(invocation, call->path) &&
        !peer_read_path(invocation->tid, argument(invocation, call->path), path))
        return false;
    if (*path == '\0' && directory_of(invocation, call->fd) == AT_FDCWD)
        return (call_flags(invocation) & AT_EMPTY_PATH) &&
               locate_path(invocation->tid, AT_FDCWD, ".", true, place);
    if (*path == '\0')
        return find(invocation, call->fd, 0, false, place) &&
               (place_is_stored(place) || locate_special_file(place));
    bool ends_in_slash = path[strlen(path) - 1] == '/'; /* The kernel then follows a symlink in any case. */
    if (!ends_in_slash && (!call->follows || (call_flags(invocation) & AT_SYMLINK_NOFOLLOW))) {
        if (!find_operand(invocation, false) || !place->exists)
            return false;
        /* By its name alone, a watched directory is an entry of its parent, which is outside. */
        if (!S_ISDIR(place->status.st_mode))
            return true;
    }
    return find_operand(invocation, true) && place->exists;
}

bool find_socket_name(struct invocation *invocation) {
    struct {
        struct sockaddr_un name;
        char terminator; /* sun_path may be full to its last byte. */
    } address = {0};
    size_t length = smaller((socklen_t)argument(invocation, invocation->call->length), sizeof address.name);
    if (!read_argument(invocation, invocation->call->buffer, &address, length))
        return false;
    const char *path = address.name.sun_path;
    return address.name.sun_family == AF_UNIX && *path != '\0' &&
           locate_path(invocation->tid, AT_FDCWD, path, false, &invocation->place);
}

bool find_both_names(struct invocation *invocation) {
    const struct call *call = invocation->call;
    bool follows = call->kind == OP_LINK && (call_flags(invocation) & AT_SYMLINK_FOLLOW);
    return find(invocation, call->source_fd, call->source, follows, &invocation->source) &&
           invocation->source.exists && find_operand(invocation, false);
}

#include "decode.h"

#include "mappings.h"
#include "outside.h"
#include "space.h"
#include "trace.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>

#define MAX_WRITE_BYTES 0x7ffff000 /* the kernel's own cap on one call */

static int flags_of(const struct invocation *it) {
    return argument(it, it->call->flags) | it->call->implied_flags;
}

static bool find(const struct invocation *it, int fd, int path, bool follow, struct place *place) {
    char text[PATH_MAX];
    int descriptor = fd ? (int)argument(it, fd) : AT_FDCWD;
    if (!path)
        return locate_descriptor(it->tid, descriptor, place);
    return read_string(it->tid, argument(it, path), text) &&
           locate_path(it->tid, descriptor, text, follow, place);
}

static bool find_subject(struct invocation *it, bool follow) {
    return find(it, it->call->fd, it->call->path, follow, &it->place);
}

static bool is_file(const struct place *place) {
    return place->exists && S_ISREG(place->status.st_mode);
}

static bool decode_new_name(struct invocation *it) {
    it->op.is.flags |= FLAG_NEEDS_SPACE;
    if (it->call->source && !read_string(it->tid, argument(it, it->call->source), it->op.source))
        return false;
    return find_subject(it, false) && !it->place.exists;
}

static bool decode_open(struct invocation *it) {
    struct open_how how = {.flags = flags_of(it)};
    if (it->call->shape == OPENS_HOW &&
        !read_memory(it->tid, argument(it, it->call->buffer), &how, sizeof how))
        return false;
    bool exclusive = (how.flags & O_CREAT) && (how.flags & O_EXCL);
    if (how.flags & O_PATH || !find_subject(it, !exclusive && !(how.flags & O_NOFOLLOW)))
        return false;
    struct place *place = &it->place;
    if ((how.flags & O_TMPFILE) == O_TMPFILE) {
        size_t used = strcmp(place->path, ".") ? strlen(place->path) : 0;
        snprintf(place->path + used, PATH_MAX - used, "%s(unnamed)", used ? "/" : "");
        place->exists = false;
    } else if (place->exists) {
        it->op.is.kind = how.flags & O_TRUNC && is_file(place) ? OP_TRUNCATE : OP_OPEN;
        return !exclusive && is_stored(place);
    } else if (!(how.flags & O_CREAT)) {
        return false;
    }
    it->op.is.kind = OP_CREATE;
    it->op.is.flags |= FLAG_NEEDS_SPACE;
    return true;
}

static bool decode_two_names(struct invocation *it) {
    int flags = flags_of(it);
    bool links = it->op.is.kind == OP_LINK, exchanges = !links && flags & RENAME_EXCHANGE;
    struct place *to = &it->place, *from = &it->source;
    if (!find(it, it->call->source_fd, it->call->source, links && flags & AT_SYMLINK_FOLLOW, from) ||
        !is_stored(from) || !find_subject(it, false))
        return false;
    if (to->exists ? links || flags & RENAME_NOREPLACE || to->status.st_ino == from->status.st_ino
                   : exchanges)
        return false;
    if (to->inside && !locate_on_our_device(&from->status))
        return false; /* EXDEV, after which mv copies */
    if (exchanges && !to->inside) {
        struct place held = *to;
        *to = *from;
        *from = held;
    }
    strcpy(it->op.source, from->path);
    it->op.is.source_parent = links ? 0 : from->parent;
    it->op.is.replaced = to->inside && is_stored(to) ? to->status.st_ino : 0;
    it->op.is.flags |= links ? FLAG_NEEDS_SPACE : exchanges && from->inside ? FLAG_EXCHANGE : 0;
    if (!links && !from->inside)
        outside_changed(from->path);
    return true;
}

static uint64_t vector_bytes(const struct invocation *it) {
    struct iovec parts[IOV_MAX];
    uint64_t count = argument(it, it->call->length), total = 0;
    if (count > IOV_MAX ||
        !read_memory(it->tid, argument(it, it->call->buffer), parts, count * sizeof *parts))
        return 0;
    for (uint64_t i = 0; i < count; i++)
        total += parts[i].iov_len;
    return total;
}

/* Copying calls ask for "as much as there is", and a fault needs the true amount. */
static uint64_t available_bytes(struct invocation *it, int fd, const uint64_t *offset, uint64_t wanted) {
    uint64_t position;
    int open_flags;
    if (!locate_descriptor(it->tid, fd, &it->source) || !peer_position(it->tid, fd, &position, &open_flags))
        return 0;
    if ((it->may_block = !is_file(&it->source)))
        return wanted;
    uint64_t size = it->source.status.st_size;
    return smaller(wanted, size - smaller(size, offset ? *offset : position));
}

static bool read_offset(const struct invocation *it, int number, uint64_t *offset) {
    return argument(it, number) && read_memory(it->tid, argument(it, number), offset, sizeof *offset);
}

static void measure_write(struct invocation *it) {
    const struct call *call = it->call;
    struct record *is = &it->op.is;
    if (call->shape == COPIES) {
        uint64_t from;
        read_offset(it, call->offset, &is->offset);
        is->length = available_bytes(it, argument(it, call->source_fd),
                                     read_offset(it, call->source_offset, &from) ? &from : NULL, is->length);
    } else if (call->shape == CLONES) {
        struct file_clone_range range = {.src_fd = argument(it, call->source_fd)};
        if (call->buffer)
            read_memory(it->tid, argument(it, call->buffer), &range, sizeof range);
        is->offset = range.dest_offset;
        is->length = available_bytes(it, range.src_fd, &(uint64_t){range.src_offset},
                                     range.src_length ? range.src_length : UINT64_MAX);
        return;
    } else {
        if (call->offset && (int64_t)argument(it, call->offset) != -1)
            is->offset = argument(it, call->offset);
        if (call->shape == VECTOR)
            is->length = vector_bytes(it);
    }
    is->length = smaller(is->length, MAX_WRITE_BYTES);
}

static bool decode_write(struct invocation *it) {
    struct record *is = &it->op.is;
    int open_flags, flags = flags_of(it);
    if (!find_subject(it, false) || !is_file(&it->place))
        return false;
    if (!it->place.inside)
        return true;
    bool has_offset =
        it->call->offset && it->call->shape != COPIES && (int64_t)argument(it, it->call->offset) != -1;
    if (!peer_position(it->tid, argument(it, it->call->fd), has_offset ? NULL : &is->offset, &open_flags))
        return false;
    measure_write(it);
    if (open_flags & O_APPEND || flags & RWF_APPEND) /* even pwrite appends, on Linux */
        is->offset = it->place.status.st_size;
    if (open_flags & O_DSYNC || flags & (RWF_DSYNC | RWF_SYNC))
        is->flags |= FLAG_SYNCED;
    if (open_flags & O_DIRECT)
        is->flags |= FLAG_DIRECT;
    if (it->call->shape != CLONES)
        space_assess(&it->op, &it->place);
    return is->length;
}

static bool decode_fallocate(struct invocation *it) {
    int mode = flags_of(it), zeroing = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
    if (!find_subject(it, false) || !is_file(&it->place))
        return false;
    if (it->place.inside && mode & ~(FALLOC_FL_KEEP_SIZE | zeroing)) {
        trace_note(OP_UNKNOWN, "an fallocate that moves data", 0);
        return false;
    }
    it->op.is.offset = argument(it, it->call->offset);
    it->op.is.flags |= (mode & FALLOC_FL_KEEP_SIZE ? FLAG_KEEP_SIZE : 0) | (mode & zeroing ? FLAG_ZERO : 0);
    if (!(mode & FALLOC_FL_PUNCH_HOLE))
        space_assess(&it->op, &it->place);
    it->op.room_bytes = 0;
    return true;
}

static bool find_mapping(struct invocation *it) {
    struct mapped_range range;
    if (!locate_mapping(it->tid, argument(it, it->call->buffer), it->op.is.length, &it->place, &range))
        return false;
    it->op.is.offset = range.offset;
    it->op.is.length = range.length;
    return true;
}

/* Making a mapping is no operation, but from then on stores may change the file. */
static void notice_mapping(struct invocation *it) {
    static bool any_read_only;
    if (it->call->shape == PROTECTS ? !any_read_only || !find_mapping(it)
                                    : !find_subject(it, false) || !is_file(&it->place))
        return;
    if (it->call->shape == MAPS && !(flags_of(it) & PROT_WRITE))
        any_read_only |= it->place.inside;
    else if (it->place.inside)
        mappings_watch(&it->place);
    else if (it->place.status.st_nlink) /* or else it is shared memory */
        outside_changed(it->place.path);
}

static void notice_socket(struct invocation *it) {
    struct {
        struct sockaddr_un name;
        char end;
    } address = {0};
    size_t length = smaller((uint32_t)it->op.is.length, sizeof address.name);
    if (read_memory(it->tid, argument(it, it->call->buffer), &address, length) &&
        address.name.sun_family == AF_UNIX && *address.name.sun_path &&
        locate_path(it->tid, AT_FDCWD, address.name.sun_path, false, &it->place) && it->place.inside)
        trace_note(OP_SPECIAL, it->place.path, 0);
}

static bool decode_sync_all(struct invocation *it) {
    if (it->call->fd && !(find_subject(it, false) && locate_on_our_device(&it->place.status)))
        return false;
    outside_all_synced();
    return locate_path(it->tid, AT_FDCWD, locate_root(), true, &it->place);
}

static bool decode_kind(struct invocation *it) {
    switch (it->call->kind) {
    case OP_OPEN:
        return decode_open(it);
    case OP_CREATE:
        return it->call->shape == PLAIN ? decode_new_name(it) : decode_open(it);
    case OP_MKDIR:
    case OP_SYMLINK:
        return decode_new_name(it);
    case OP_LINK:
    case OP_RENAME:
        return decode_two_names(it);
    case OP_UNLINK:
        it->op.is.kind = flags_of(it) & AT_REMOVEDIR ? OP_RMDIR : OP_UNLINK;
        return find_subject(it, false) && is_stored(&it->place) &&
               S_ISDIR(it->place.status.st_mode) == (it->op.is.kind == OP_RMDIR);
    case OP_WRITE:
        return decode_write(it);
    case OP_FALLOCATE:
        return decode_fallocate(it);
    case OP_MSYNC:
        return find_mapping(it);
    case OP_SYNC:
        return decode_sync_all(it);
    case OP_SPECIAL:
        notice_socket(it);
        return false;
    case OP_STORE:
        notice_mapping(it);
        return false;
    default:
        return find_subject(it, it->call->follows) && is_stored(&it->place);
    }
}

enum relevance decode(struct invocation *it, bool with_reads) {
    struct op *op = &it->op;
    op->is = (struct record){.kind = it->call->kind, .length = argument(it, it->call->length)};
    op->room_bytes = op->source[0] = 0;
    it->may_block = it->place.exists = it->source.inside = false;
    if (!decode_kind(it))
        return op->is.kind == OP_WRITE && it->place.exists && !is_file(&it->place) ? TELLS_OTHERS
                                                                                   : IRRELEVANT;
    if (op_only_looks(op->is.kind) && !(with_reads && it->place.inside))
        return IRRELEVANT;
    if (!it->place.inside && (op->is.kind == OP_FSYNC || op->is.kind == OP_FDATASYNC))
        outside_synced(&it->place.status);
    else if (!it->place.inside)
        outside_changed(it->place.path);
    if (!it->place.inside && !(op_has_two_names(op) && it->source.inside))
        return IRRELEVANT;
    const struct place *subject = op_has_two_names(op) ? &it->source : &it->place;
    op->is.inode = subject->exists ? subject->status.st_ino : 0;
    op->is.parent = it->place.parent;
    strcpy(op->path, it->place.path);
    return OPERATION;
}

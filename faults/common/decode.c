/* Reads a call's arguments as its row of the table says, and finds the files that they mean.
 *
 * Each decode_* function fills in the operation for some kinds of call. It returns false if the call is bound
 * to fail, or has no stored file to act on. decode(), at the end, then asks whether that file is inside. */
#include "decode.h"

#include "locate.h"
#include "outside.h"
#include "peer.h"
#include "root.h"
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

#define MAX_WRITE_BYTES 0x7ffff000 /* The kernel writes no more than this in one call. */

static int flags_of(const struct invocation *invocation) {
    return argument(invocation, invocation->call->flags) | invocation->call->implied_flags;
}

/* Reads what the pointer in an argument points to. */
static bool read_argument(const struct invocation *invocation, int number, void *buffer, size_t count) {
    uint64_t address = argument(invocation, number);
    return address != 0 && peer_read(invocation->tid, address, buffer, count);
}

/* Finds the place that a descriptor and a path name together. The call may lack either argument. */
static bool find(const struct invocation *invocation, int fd_argument, int path_argument, bool follow,
                 struct place *place) {
    char path[PATH_MAX];
    int fd = fd_argument ? (int)argument(invocation, fd_argument) : AT_FDCWD;
    if (!path_argument)
        return locate_descriptor(invocation->tid, fd, place);
    return peer_read_path(invocation->tid, argument(invocation, path_argument), path) &&
           locate_path(invocation->tid, fd, path, follow, place);
}

/* Finds the file or name that the call acts on. */
static bool find_operand(struct invocation *invocation, bool follow) {
    return find(invocation, invocation->call->fd, invocation->call->path, follow, &invocation->place);
}

static bool find_regular_file(struct invocation *invocation) {
    return find_operand(invocation, false) && place_is_regular_file(&invocation->place);
}

static bool decode_new_name(struct invocation *invocation) {
    int target_argument = invocation->call->source;
    invocation->op.record.flags |= FLAG_NEEDS_SPACE;
    if (target_argument &&
        !peer_read_path(invocation->tid, argument(invocation, target_argument), invocation->op.source))
        return false;
    return find_operand(invocation, false) && !invocation->place.exists;
}

/* Turns the place of a directory into that of the file which O_TMPFILE makes in it. */
static void describe_unnamed_file(struct place *place) {
    size_t used = strlen(place->path);
    if (strcmp(place->path, ".") == 0)
        strcpy(place->path, UNNAMED_FILE);
    else
        snprintf(place->path + used, PATH_MAX - used, "/" UNNAMED_FILE);
    place->exists = false;
}

static bool decode_open(struct invocation *invocation) {
    struct record *record = &invocation->op.record;
    struct place *place = &invocation->place;
    struct open_how how = {.flags = flags_of(invocation)};
    if (invocation->call->shape == OPENS_HOW &&
        !read_argument(invocation, invocation->call->buffer, &how, sizeof how))
        return false;
    bool is_exclusive = (how.flags & O_CREAT) && (how.flags & O_EXCL);
    bool follows = !is_exclusive && !(how.flags & O_NOFOLLOW);
    if ((how.flags & O_PATH) || !find_operand(invocation, follows))
        return false;

    if ((how.flags & O_TMPFILE) == O_TMPFILE) {
        describe_unnamed_file(place);
    } else if (place->exists) {
        bool truncates = (how.flags & O_TRUNC) && place_is_regular_file(place);
        record->kind = truncates ? OP_TRUNCATE : OP_OPEN;
        return !is_exclusive && place_is_stored(place);
    } else if (!(how.flags & O_CREAT)) {
        return false;
    }
    record->kind = OP_CREATE;
    record->flags |= FLAG_NEEDS_SPACE;
    return true;
}

static bool decode_removal(struct invocation *invocation) {
    bool wants_directory = (flags_of(invocation) & AT_REMOVEDIR) != 0;
    invocation->op.record.kind = wants_directory ? OP_RMDIR : OP_UNLINK;
    if (!find_operand(invocation, false) || !place_is_stored(&invocation->place))
        return false;
    return S_ISDIR(invocation->place.status.st_mode) == wants_directory;
}

/* Finds the old and the new name of a link or rename. */
static bool find_both_names(struct invocation *invocation, bool follow_source) {
    const struct call *call = invocation->call;
    struct place *from = &invocation->source;
    if (!find(invocation, call->source_fd, call->source, follow_source, from) || !place_is_stored(from))
        return false;
    if (!find_operand(invocation, false))
        return false;
    /* From another file system the call fails with EXDEV, after which mv copies. */
    return !invocation->place.inside || root_shares_device(&from->status);
}

static bool decode_link(struct invocation *invocation) {
    bool follows = (flags_of(invocation) & AT_SYMLINK_FOLLOW) != 0;
    if (!find_both_names(invocation, follows) || invocation->place.exists)
        return false;
    strcpy(invocation->op.source, invocation->source.path);
    invocation->op.record.flags |= FLAG_NEEDS_SPACE;
    return true;
}

static bool rename_changes_something(const struct place *from, const struct place *to, int flags) {
    if (!to->exists)
        return !(flags & RENAME_EXCHANGE);
    return !(flags & RENAME_NOREPLACE) && to->status.st_ino != from->status.st_ino;
}

static bool decode_rename(struct invocation *invocation) {
    struct record *record = &invocation->op.record;
    struct place *from = &invocation->source;
    struct place *to = &invocation->place;
    int flags = flags_of(invocation);
    if (!find_both_names(invocation, false) || !rename_changes_something(from, to, flags))
        return false;

    /* An exchange with a file outside is recorded as that file's move into the directory. */
    if ((flags & RENAME_EXCHANGE) && !to->inside) {
        struct place former_to = *to;
        *to = *from;
        *from = former_to;
    }
    if ((flags & RENAME_EXCHANGE) && from->inside)
        record->flags |= FLAG_EXCHANGE;
    strcpy(invocation->op.source, from->path);
    record->source_parent = from->parent;
    if (to->inside && place_is_stored(to))
        record->replaced = to->status.st_ino;
    if (!from->inside)
        outside_changed(from->path);
    return true;
}

/* Returns 0 if the kernel is going to refuse the array. */
static uint64_t vector_bytes(const struct invocation *invocation) {
    struct iovec parts[IOV_MAX];
    uint64_t count = argument(invocation, invocation->call->length);
    if (count > IOV_MAX || !read_argument(invocation, invocation->call->buffer, parts, count * sizeof *parts))
        return 0;
    uint64_t total = 0;
    for (uint64_t i = 0; i < count; i++)
        total += parts[i].iov_len;
    return total;
}

/* A copying call may ask for more than there is, and a fault needs the true amount. Without `offset`, the
 * copy starts at the source's file position. */
static uint64_t copied_bytes(struct invocation *invocation, int source_fd, const uint64_t *offset,
                             uint64_t wanted_bytes) {
    uint64_t position;
    int open_flags;
    if (!locate_descriptor(invocation->tid, source_fd, &invocation->source) ||
        !peer_position(invocation->tid, source_fd, &position, &open_flags))
        return 0;
    if (!place_is_regular_file(&invocation->source)) {
        invocation->may_block = true;
        return wanted_bytes;
    }
    uint64_t size = invocation->source.status.st_size;
    uint64_t start = offset ? *offset : position;
    return start < size ? smaller(wanted_bytes, size - start) : 0;
}

static void measure_copy(struct invocation *invocation) {
    const struct call *call = invocation->call;
    struct record *record = &invocation->op.record;
    uint64_t offset, source_offset;
    if (read_argument(invocation, call->offset, &offset, sizeof offset))
        record->offset = offset;
    bool has_source_offset =
        read_argument(invocation, call->source_offset, &source_offset, sizeof source_offset);
    record->length = copied_bytes(invocation, argument(invocation, call->source_fd),
                                  has_source_offset ? &source_offset : NULL, record->length);
}

/* FICLONE clones a whole file, and FICLONERANGE has a struct that says which part. */
static void measure_clone(struct invocation *invocation) {
    const struct call *call = invocation->call;
    struct record *record = &invocation->op.record;
    struct file_clone_range range = {.src_fd = argument(invocation, call->source_fd)};
    if (call->buffer && !read_argument(invocation, call->buffer, &range, sizeof range)) {
        record->length = 0;
        return;
    }
    uint64_t source_offset = range.src_offset;
    uint64_t wanted_bytes = range.src_length ? range.src_length : UINT64_MAX;
    record->offset = range.dest_offset;
    record->length = copied_bytes(invocation, range.src_fd, &source_offset, wanted_bytes);
}

/* Sets the offset and the length of a write, and finds the flags that its file was opened with. */
static bool measure_write(struct invocation *invocation, int *open_flags) {
    const struct call *call = invocation->call;
    struct record *record = &invocation->op.record;
    /* For pwritev2, an offset of -1 stands for the file position. */
    uint64_t given_offset = argument(invocation, call->offset);
    bool has_offset = call->offset && call->shape != COPIES && (int64_t)given_offset != -1;
    if (has_offset)
        record->offset = given_offset;
    uint64_t *position = has_offset ? NULL : &record->offset;
    if (!peer_position(invocation->tid, argument(invocation, call->fd), position, open_flags))
        return false;

    if (call->shape == CLONES) {
        measure_clone(invocation);
        return true;
    }
    if (call->shape == COPIES)
        measure_copy(invocation);
    else if (call->shape == VECTOR)
        record->length = vector_bytes(invocation);
    record->length = smaller(record->length, MAX_WRITE_BYTES);
    return true;
}

static bool decode_write(struct invocation *invocation) {
    struct record *record = &invocation->op.record;
    int open_flags;
    if (!find_regular_file(invocation))
        return false;
    if (!invocation->place.inside)
        return true;
    if (!measure_write(invocation, &open_flags))
        return false;

    int call_flags = flags_of(invocation);
    if ((open_flags & O_APPEND) || (call_flags & RWF_APPEND)) /* On Linux even pwrite appends. */
        record->offset = invocation->place.status.st_size;
    if ((open_flags & O_DSYNC) || (call_flags & (RWF_DSYNC | RWF_SYNC)))
        record->flags |= FLAG_SYNCED;
    if (open_flags & O_DIRECT)
        record->flags |= FLAG_DIRECT;
    if (invocation->call->shape != CLONES)
        space_assess(&invocation->op, &invocation->place);
    return record->length > 0;
}

static bool decode_fallocate(struct invocation *invocation) {
    const int zeroing_modes = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
    struct op *op = &invocation->op;
    int mode = flags_of(invocation);
    if (!find_regular_file(invocation))
        return false;
    if (invocation->place.inside && (mode & ~(FALLOC_FL_KEEP_SIZE | zeroing_modes))) {
        trace_note(OP_UNKNOWN, "an fallocate that moves data", 0);
        return false;
    }
    op->record.offset = argument(invocation, invocation->call->offset);
    if (mode & FALLOC_FL_KEEP_SIZE)
        op->record.flags |= FLAG_KEEP_SIZE;
    if (mode & zeroing_modes)
        op->record.flags |= FLAG_ZERO;
    if (!(mode & FALLOC_FL_PUNCH_HOLE))
        space_assess(op, &invocation->place);
    op->room_bytes = 0; /* Unlike a write, it cannot succeed in part. */
    return true;
}

/* Finds the file and the range that an msync or mprotect means by its addresses. */
static bool find_mapped_range(struct invocation *invocation) {
    struct record *record = &invocation->op.record;
    struct file_range range;
    uint64_t address = argument(invocation, invocation->call->buffer);
    if (!locate_mapping(invocation->tid, address, record->length, &invocation->place, &range))
        return false;
    record->offset = range.offset;
    record->length = range.length;
    return true;
}

/* sync and syncfs are recorded as operations on the directory itself. */
static bool decode_sync_all(struct invocation *invocation) {
    bool names_file_system = invocation->call->fd != 0;
    if (names_file_system &&
        !(find_operand(invocation, false) && root_shares_device(&invocation->place.status)))
        return false;
    outside_all_synced();
    return locate_path(invocation->tid, AT_FDCWD, root_path(), true, &invocation->place);
}

static bool decode_by_kind(struct invocation *invocation) {
    const struct call *call = invocation->call;
    switch (call->kind) {
    case OP_OPEN:
        return decode_open(invocation);
    case OP_CREATE:
        return call->shape == PLAIN ? decode_new_name(invocation) : decode_open(invocation);
    case OP_MKDIR:
    case OP_SYMLINK:
        return decode_new_name(invocation);
    case OP_LINK:
        return decode_link(invocation);
    case OP_RENAME:
        return decode_rename(invocation);
    case OP_UNLINK:
        return decode_removal(invocation);
    case OP_WRITE:
        return decode_write(invocation);
    case OP_FALLOCATE:
        return decode_fallocate(invocation);
    case OP_MSYNC:
        return find_mapped_range(invocation);
    case OP_SYNC:
        return decode_sync_all(invocation);
    default: /* The other calls need nothing but their file. */
        return find_operand(invocation, call->follows) && place_is_stored(&invocation->place);
    }
}

/* Says whether an mmap or mprotect lets stores reach a file in the directory. */
static bool makes_writable_mapping(struct invocation *invocation) {
    /* Programs call mprotect often, and it can matter only after a read-only mapping of such a file. */
    static bool has_read_only_mapping;
    const struct place *place = &invocation->place;
    if (invocation->call->shape == PROTECTS)
        return has_read_only_mapping && find_mapped_range(invocation);
    if (!find_regular_file(invocation))
        return false;
    if (!(flags_of(invocation) & PROT_WRITE)) {
        if (place->inside)
            has_read_only_mapping = true;
        return false;
    }
    if (!place->inside && place->status.st_nlink > 0) /* A file without a name is only shared memory. */
        outside_changed(place->path);
    return place->inside;
}

/* Leaves a note if a bind makes a socket in the directory. */
static void note_new_socket(struct invocation *invocation) {
    struct {
        struct sockaddr_un name;
        char terminator; /* sun_path may be full to its last byte. */
    } address = {0};
    size_t length = smaller((socklen_t)invocation->op.record.length, sizeof address.name);
    if (!read_argument(invocation, invocation->call->buffer, &address, length))
        return;
    const char *path = address.name.sun_path;
    if (address.name.sun_family != AF_UNIX || *path == '\0')
        return;
    if (locate_path(invocation->tid, AT_FDCWD, path, false, &invocation->place) && invocation->place.inside)
        trace_note(OP_SPECIAL, invocation->place.path, 0);
}

static void note_operation_outside(const struct invocation *invocation) {
    enum op_kind kind = invocation->op.record.kind;
    if (kind == OP_FSYNC || kind == OP_FDATASYNC)
        outside_synced(&invocation->place.status);
    else
        outside_changed(invocation->place.path);
}

static void reset(struct invocation *invocation) {
    const struct call *call = invocation->call;
    invocation->op.record = (struct record){.kind = call->kind, .length = argument(invocation, call->length)};
    invocation->op.room_bytes = 0;
    invocation->op.source[0] = '\0';
    invocation->may_block = false;
    invocation->place.exists = false;
    invocation->place.inside = false;
    invocation->source.exists = false;
    invocation->source.inside = false;
}

enum relevance decode(struct invocation *invocation, bool with_reads) {
    struct op *op = &invocation->op;
    const struct place *place = &invocation->place;
    assert(invocation->call);
    reset(invocation);
    if (op->record.kind == OP_STORE)
        return makes_writable_mapping(invocation) ? MAPS_FILE : IRRELEVANT;
    if (op->record.kind == OP_SPECIAL) {
        note_new_socket(invocation);
        return IRRELEVANT;
    }
    if (!decode_by_kind(invocation)) {
        bool writes_to_stream = op->record.kind == OP_WRITE && place->exists && !place_is_regular_file(place);
        return writes_to_stream ? TELLS_OTHERS : IRRELEVANT;
    }
    if (op_only_looks(op->record.kind) && !(with_reads && place->inside))
        return IRRELEVANT;
    if (!place->inside) {
        note_operation_outside(invocation);
        bool leaves_directory = op_has_two_names(op) && invocation->source.inside;
        if (!leaves_directory)
            return IRRELEVANT;
    }
    const struct place *file = op_has_two_names(op) ? &invocation->source : place;
    op->record.inode = file->exists ? file->status.st_ino : 0;
    op->record.parent = place->parent;
    strcpy(op->path, place->path);
    return OPERATION;
}

/* Decodes the calls that write or read a range of a file, set it aside, or sync it. */
#include "decode_kinds.h"

#include "locate.h"
#include "operands.h"
#include "peer.h"
#include "root.h"
#include "shared.h"
#include "space.h"
#include "trace.h"
#include "unflushed.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/uio.h>
#include <unistd.h>

#define MAX_WRITE_BYTES 0x7ffff000 /* The kernel writes no more than this in one call. */
#define WRITE_AT_OFFSET 0x20       /* This is RWF_NOAPPEND, of Linux 6.9. */
#define WRITE_ZEROES 0x80          /* This is FALLOC_FL_WRITE_ZEROES, of Linux 6.17. */

static bool find_regular_file(struct invocation *invocation) {
    return find_operand(invocation, false) && place_is_regular_file(&invocation->place);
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

/* Sets the offset and the length of a write or a read, and finds the flags that its file was opened with. */
static bool measure_transfer(struct invocation *invocation, int *open_flags) {
    const struct call *call = invocation->call;
    struct record *record = &invocation->op.record;
    /* For pwritev2, an offset of -1 stands for the file position. */
    uint64_t given_offset = argument(invocation, call->offset);
    bool has_offset = call->offset && call->shape != COPIES && (int64_t)given_offset != -1;
    if (has_offset)
        record->offset = given_offset;
    uint64_t *position = has_offset ? NULL : &record->offset;
    if (!peer_position(descriptor_owner(invocation), argument(invocation, call->fd), position, open_flags))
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

/* A file outside matters only if it can be moved in. */
static bool is_worth_measuring(const struct place *file) {
    bool is_stderr =
        file->status.st_ino == settings.errors_inode && file->status.st_dev == settings.errors_device;
    return file->inside || (root_shares_device(&file->status) && !is_stderr);
}

bool decode_write(struct invocation *invocation) {
    struct record *record = &invocation->op.record;
    int open_flags;
    if (!find_regular_file(invocation) || !is_worth_measuring(&invocation->place) ||
        !measure_transfer(invocation, &open_flags))
        return false;

    int flags = call_flags(invocation);
    /* On Linux even pwrite appends. */
    if (((open_flags & O_APPEND) && !(flags & WRITE_AT_OFFSET)) || (flags & RWF_APPEND))
        record->offset = invocation->place.status.st_size;
    if ((open_flags & O_DSYNC) || (flags & (RWF_DSYNC | RWF_SYNC)))
        record->flags |= FLAG_SYNCED;
    if ((open_flags & O_SYNC) == O_SYNC || (flags & RWF_SYNC))
        record->flags |= FLAG_WITH_METADATA;
    if (invocation->call->shape == CLONES) /* Only some file systems heed O_SYNC in a clone. */
        record->flags &= ~(FLAG_SYNCED | FLAG_WITH_METADATA);
    else if (invocation->place.inside)
        space_assess(&invocation->op, &invocation->place);
    if (open_flags & O_DIRECT)
        record->flags |= FLAG_DIRECT;
    return record->length > 0;
}

/* The length is what the read will return, which is 0 at the end of the file. */
bool decode_read(struct invocation *invocation) {
    struct record *record = &invocation->op.record;
    const struct place *file = &invocation->place;
    int open_flags;
    if (!find_operand(invocation, false) || !place_is_stored(file) || !file->inside)
        return false;
    if (!place_is_regular_file(file) || !measure_transfer(invocation, &open_flags)) {
        record->length = 0;
        return true;
    }
    uint64_t size = file->status.st_size;
    record->length = smaller(record->length, size - smaller(size, record->offset));
    if (open_flags & O_DIRECT)
        record->flags |= FLAG_DIRECT;
    return true;
}

/* Only a close that would have to flush something can fail. */
bool decode_close(struct invocation *invocation) {
    const struct place *file = &invocation->place;
    int open_flags;
    if (!find_regular_file(invocation) || !file->inside || !unflushed_with_writes(file_id(&file->status)))
        return false;
    int fd = argument(invocation, invocation->call->fd);
    return peer_position(invocation->tid, fd, NULL, &open_flags) && (open_flags & O_ACCMODE) != O_RDONLY;
}

/* Finds the file and the range that an msync or madvise means by its addresses. */
static bool find_mapped_range(struct invocation *invocation) {
    struct record *record = &invocation->op.record;
    struct file_range range, next_range;
    uint64_t address = argument(invocation, invocation->call->buffer);
    uint64_t end_address = address + record->length;
    if (!locate_mapping(invocation->tid, address, record->length, &invocation->place, &range))
        return false;
    if (range.end_address < end_address &&
        locate_mapping(invocation->tid, range.end_address, end_address - range.end_address,
                       &invocation->source, &next_range))
        trace_note(OP_UNKNOWN, "one call on several mappings", 0);
    record->offset = range.offset;
    record->length = range.length;
    return true;
}

bool decode_range_sync(struct invocation *invocation) {
    if (!invocation->call->fd)
        return find_mapped_range(invocation);
    invocation->op.record.offset = argument(invocation, invocation->call->offset);
    return find_regular_file(invocation);
}

/* The ioctls that are older than fallocate have their range in a struct. */
static bool read_reserved_range(struct invocation *invocation) {
    struct record *record = &invocation->op.record;
    struct {
        int16_t type, whence;
        int64_t start, length;
    } range;
    uint64_t position;
    int open_flags;
    if (!read_argument(invocation, invocation->call->buffer, &range, sizeof range) ||
        !peer_position(invocation->tid, argument(invocation, invocation->call->fd), &position, &open_flags))
        return false;
    record->offset = range.start;
    record->length = range.length;
    if (range.whence == SEEK_CUR)
        record->offset += position;
    else if (range.whence == SEEK_END)
        record->offset += invocation->place.status.st_size;
    return true;
}

static bool find_allocated_range(struct invocation *invocation) {
    if (!invocation->call->fd)
        return find_mapped_range(invocation);
    invocation->op.record.offset = argument(invocation, invocation->call->offset);
    return find_regular_file(invocation) && (!invocation->call->buffer || read_reserved_range(invocation));
}

bool decode_fallocate(struct invocation *invocation) {
    const int zeroing_modes = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE | WRITE_ZEROES;
    const int moving_modes = FALLOC_FL_COLLAPSE_RANGE | FALLOC_FL_INSERT_RANGE;
    const int known_modes = FALLOC_FL_KEEP_SIZE | FALLOC_FL_UNSHARE_RANGE | zeroing_modes | moving_modes;
    struct op *op = &invocation->op;
    int mode = call_flags(invocation);
    if (!find_allocated_range(invocation))
        return false;
    if (invocation->place.inside && (mode & ~known_modes)) {
        trace_note(OP_UNKNOWN, "an fallocate with an unknown mode", 0);
        return false;
    }
    if (mode & moving_modes)
        op->record.flags |= FLAG_MOVES_TAIL;
    if (mode & (FALLOC_FL_KEEP_SIZE | moving_modes))
        op->record.flags |= FLAG_KEEP_SIZE;
    if (mode & zeroing_modes)
        op->record.flags |= FLAG_ZERO;
    if (invocation->place.inside && !(mode & (FALLOC_FL_PUNCH_HOLE | moving_modes)))
        space_assess(op, &invocation->place);
    op->room_bytes = 0; /* Unlike a write, it cannot succeed in part. */
    return true;
}

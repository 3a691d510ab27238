/* Reads what an operation has written, from the writer's memory or from the file. */
#include "content.h"

#include "kernel.h"
#include "peer.h"
#include "shared.h"
#include "trace.h"

#include <string.h>
#include <sys/uio.h>
#include <sys/xattr.h>
#include <unistd.h>

#define UNREADABLE_MEMORY "a write whose data could not be read"
#define UNREADABLE_FILE                                                                                      \
    "a copy into a file that can't be read (let its owner read it, or run chaoskit as root)"

/* This holds the data of one record. It is static, as the other large buffers here are, since the program's
 * threads may have small stacks. */
static char piece[MAX_DATA_BYTES];

/* Gathers `count` bytes of a vectored write into `piece`, from `skip` bytes after its start. */
static bool read_from_vector(const struct invocation *invocation, uint64_t skip, size_t count) {
    struct iovec parts[IOV_MAX];
    uint64_t part_count = argument(invocation, invocation->call->length);
    uint64_t parts_address = argument(invocation, invocation->call->buffer);
    assert(part_count <= IOV_MAX); /* With more, decode() would have found no operation. */
    if (!peer_read_accepted(invocation->tid, parts_address, parts, part_count * sizeof *parts))
        return false;
    size_t done = 0;
    for (uint64_t i = 0; i < part_count && done < count; i++) {
        uint64_t skipped = smaller(skip, parts[i].iov_len);
        uint64_t taken = smaller(count - done, parts[i].iov_len - skipped);
        uint64_t address = (uint64_t)parts[i].iov_base + skipped;
        if (taken > 0 && !peer_read_accepted(invocation->tid, address, piece + done, taken))
            return false;
        skip -= skipped;
        done += taken;
    }
    return done == count;
}

static bool read_from_file(const char *access_path, uint64_t offset, size_t count) {
    int fd = kernel_open(access_path, O_RDONLY);
    if (fd < 0)
        return false;
    long read_bytes = KERNEL_CALL(pread64, fd, (uintptr_t)piece, count, offset);
    kernel_close(fd);
    return read_bytes == (long)count;
}

/* Fills `piece` from the writer's memory if the data is there, and otherwise from the file. */
static bool read_piece(const struct invocation *writer, const char *access_path, uint64_t write_offset,
                       uint64_t skip, size_t count) {
    assert(count <= sizeof piece);
    if (writer && writer->call->shape == PLAIN)
        return peer_read_accepted(writer->tid, argument(writer, writer->call->buffer) + skip, piece, count);
    if (writer && writer->call->shape == VECTOR)
        return read_from_vector(writer, skip, count);
    return read_from_file(access_path, write_offset + skip, count);
}

static bool is_in_memory(const struct invocation *writer) {
    return writer && (writer->call->shape == PLAIN || writer->call->shape == VECTOR);
}

/* A large write takes several records. The first has the whole length, and the others are implied by it. */
void content_record_write(struct op *op, const struct invocation *writer, const char *access_path) {
    if (!settings.recording)
        return;
    if (settings.detail != DETAIL_WHOLE) {
        trace_append(op, NULL, 0);
        return;
    }
    const struct record whole = op->record;
    for (uint64_t done = 0; done < whole.length; done += sizeof piece) {
        size_t count = smaller(sizeof piece, whole.length - done);
        if (!read_piece(writer, access_path, whole.offset, done, count)) {
            trace_note(OP_UNKNOWN, is_in_memory(writer) ? UNREADABLE_MEMORY : UNREADABLE_FILE, 0);
            break;
        }
        if (done > 0) {
            op->record.flags = FLAG_IMPLIED | (whole.flags & (FLAG_SYNCED | FLAG_WITH_METADATA));
            op->record.offset = whole.offset + done;
            op->record.length = count;
        }
        trace_append(op, piece, count);
    }
    op->record = whole;
}

void content_record_xattrs(const struct op *op, const char *access_path, bool follow) {
    static char names[XATTR_LIST_MAX];
    ssize_t names_bytes = (follow ? listxattr : llistxattr)(access_path, names, sizeof names);
    size_t used = 0;
    for (const char *name = names; name - names < names_bytes; name = list_next(name)) {
        size_t name_bytes = strlen(name) + 1;
        size_t value_start = used + name_bytes + sizeof(uint32_t);
        if (value_start + XATTR_SIZE_MAX > sizeof piece) {
            trace_note(OP_UNKNOWN, "a file with so many extended attributes", 0);
            break;
        }
        ssize_t result =
            (follow ? getxattr : lgetxattr)(access_path, name, piece + value_start, XATTR_SIZE_MAX);
        if (result < 0)
            continue;
        uint32_t value_bytes = result;
        memcpy(piece + used, name, name_bytes);
        memcpy(piece + used + name_bytes, &value_bytes, sizeof value_bytes);
        used = value_start + value_bytes;
    }
    trace_append(op, piece, used);
}

void content_set_status(struct record *record, const struct stat *file) {
    record->inode = file_id(file);
    record->mode = file->st_mode & ALLPERMS;
    record->offset = (uint64_t)file->st_uid << 32 | file->st_gid;
    record->time_ns = modification_time_ns(file);
}

/* Completes an operation with what is known only after the call, such as a new file's inode and the data
 * that was written, and adds it to the trace. */
#include "effect.h"

#include "hidden.h"
#include "kernel.h"
#include "mappings.h"
#include "outside.h"
#include "peer.h"
#include "root.h"
#include "shared.h"
#include "space.h"
#include "trace.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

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
    close(fd);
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

/* A large write takes several records. The first has the whole length, and the others are implied by it.
 * `writer` is NULL if no call has written the data. */
static void record_write(struct op *op, const struct invocation *writer, const char *access_path) {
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
            trace_note(OP_UNKNOWN, "a write whose data could not be read", 0);
            break;
        }
        if (done > 0) {
            op->record.flags = FLAG_IMPLIED | (whole.flags & FLAG_SYNCED);
            op->record.offset = whole.offset + done;
            op->record.length = count;
        }
        trace_append(op, piece, count);
    }
    op->record = whole;
}

static enum op_kind kind_that_makes(mode_t mode) {
    if (S_ISDIR(mode))
        return OP_MKDIR;
    return S_ISLNK(mode) ? OP_SYMLINK : OP_CREATE;
}

static void record_arrival(const char *path, uint64_t parent, const struct stat *before_move);

static void record_arrived_entries(const char *path, const char *access_path, uint64_t inode) {
    DIR *directory = opendir(access_path);
    if (!directory) {
        if (errno == ENOMEM)
            note_hidden(HIDDEN_BY_LACK_OF_MEMORY);
        return;
    }
    for (struct dirent *entry = readdir(directory); entry; entry = readdir(directory)) {
        char *child;
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
            continue;
        if (asprintf(&child, "%s/%s", path, entry->d_name) < 0) {
            note_hidden(HIDDEN_BY_LACK_OF_MEMORY);
            break;
        }
        if (strlen(child) < PATH_MAX)
            record_arrival(child, inode, NULL);
        else
            note_hidden(HIDDEN_BY_LONG_PATH);
        free(child);
    }
    closedir(directory);
}

/* Records what has come in from outside as if it had been made here just now. The moved file itself is made
 * without a parent, and gets its name from the rename or link that is recorded next. The move has changed
 * its ctime, so `before_move` is its earlier status. For what is in a moved directory, that is NULL. */
static void record_arrival(const char *path, uint64_t parent, const struct stat *before_move) {
    static struct op op;
    static char access_path[2 * PATH_MAX];
    struct stat status;
    root_make_absolute(path, access_path);
    if (lstat(access_path, &status) != 0 || !mode_is_stored(status.st_mode))
        return;
    op.record = (struct record){.kind = kind_that_makes(status.st_mode),
                                .flags = FLAG_IMPLIED,
                                .mode = status.st_mode & ALLPERMS,
                                .inode = status.st_ino,
                                .parent = parent};
    strcpy(op.path, path);
    ssize_t target_bytes = S_ISLNK(status.st_mode) ? readlink(access_path, op.source, PATH_MAX - 1) : 0;
    op.source[target_bytes > 0 ? target_bytes : 0] = '\0';
    trace_append(&op, NULL, 0);

    if (S_ISDIR(status.st_mode)) {
        record_arrived_entries(path, access_path, status.st_ino);
    } else if (S_ISREG(status.st_mode)) {
        op.record = (struct record){
            .kind = OP_WRITE, .flags = FLAG_IMPLIED, .inode = status.st_ino, .length = status.st_size};
        if (outside_is_durable(before_move ? before_move : &status))
            op.record.flags |= FLAG_SYNCED;
        record_write(&op, NULL, access_path);
    }
}

/* Handles a rename or link that has one name inside the directory, and the other outside. */
static void record_crossing(const struct invocation *invocation) {
    const struct place *inner = invocation->place.inside ? &invocation->place : &invocation->source;
    if (invocation->op.record.kind == OP_LINK)
        outside_linked(inner->path);
    if (invocation->place.inside)
        record_arrival(invocation->op.path, 0, &invocation->source.status);
}

/* Sets the inode and the mode as the call has left them. The result is false if there is nothing to record,
 * because the file has vanished, or holds no data, as with a FIFO. */
static bool read_new_status(struct invocation *invocation, int64_t result) {
    struct record *record = &invocation->op.record;
    struct place *place = &invocation->place;
    bool has_opened = invocation->call->shape == OPENS || invocation->call->shape == OPENS_HOW;
    if (has_opened)
        snprintf(place->access_path, sizeof place->access_path, "/proc/%d/fd/%d", invocation->tid,
                 (int)result);
    struct stat status;
    bool follows = has_opened || record->kind == OP_CHMOD;
    if (fstatat(AT_FDCWD, place->access_path, &status, follows ? 0 : AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    if (record->kind == OP_CREATE && !S_ISREG(status.st_mode)) {
        trace_note(OP_SPECIAL, invocation->op.path, 0);
        return false;
    }
    record->inode = status.st_ino;
    record->mode = status.st_mode & ALLPERMS;
    return true;
}

void effect_record(struct invocation *invocation, int64_t result) {
    struct op *op = &invocation->op;
    enum op_kind kind = op->record.kind;
    if (result < 0) {
        op->record.error = -result;
        trace_append(op, NULL, 0);
        return;
    }
    if (KIND_BIT(kind) & KINDS_THAT_CHANGE_NAMES)
        shared->names_changed++;
    bool sets_mode = kind == OP_CREATE || kind == OP_MKDIR || kind == OP_SYMLINK || kind == OP_CHMOD;
    if (sets_mode && !read_new_status(invocation, result))
        return;
    if (op_has_two_names(op) && invocation->place.inside != invocation->source.inside)
        record_crossing(invocation);

    if (kind == OP_WRITE && invocation->call->shape != CLONES) /* A clone returns 0, and is never short. */
        op->record.length = result;
    if (kind == OP_WRITE && op->record.length > 0)
        record_write(op, invocation, invocation->place.access_path);
    else
        trace_append(op, NULL, 0);
    space_account(op);
    mappings_account(op);
}

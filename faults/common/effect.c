#include "effect.h"

#include "mappings.h"
#include "outside.h"
#include "shared.h"
#include "trace.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define PIECE_BYTES (1 << 20)

static char piece[PIECE_BYTES];

static bool read_vector(const struct invocation *it, uint64_t skip, size_t count) {
    struct iovec parts[IOV_MAX];
    uint64_t part_count = argument(it, it->call->length), done = 0;
    if (!read_memory(it->tid, argument(it, it->call->buffer), parts, part_count * sizeof *parts))
        return false;
    for (uint64_t i = 0; i < part_count && done < count; i++) {
        uint64_t skipped = smaller(skip, parts[i].iov_len),
                 taken = smaller(count - done, parts[i].iov_len - skipped);
        if (taken && !read_memory(it->tid, (uint64_t)parts[i].iov_base + skipped, piece + done, taken))
            return false;
        skip -= skipped;
        done += taken;
    }
    return done == count;
}

static bool read_file(const char *handle, uint64_t offset, size_t count) {
    int fd = open(handle, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool whole = pread(fd, piece, count, offset) == (ssize_t)count;
    close(fd);
    return whole;
}

/* The data is in the caller's memory, or else in the file. A large write takes several records. */
static void record_write(struct op *op, const struct invocation *it, const char *handle) {
    struct record whole = op->is;
    enum shape shape = it ? it->call->shape : COPIES;
    if (!shared->recording)
        return;
    for (uint64_t done = 0; done < whole.length; done += PIECE_BYTES) {
        size_t count = smaller(PIECE_BYTES, whole.length - done);
        op->is.offset = whole.offset + done;
        if (!(shape == PLAIN    ? read_memory(it->tid, argument(it, it->call->buffer) + done, piece, count)
              : shape == VECTOR ? read_vector(it, done, count)
                                : read_file(handle, op->is.offset, count))) {
            trace_note(OP_UNKNOWN, "a write whose data could not be read", 0);
            break;
        }
        trace_append(op, piece, count);
        op->is.flags = FLAG_IMPLIED | (whole.flags & FLAG_SYNCED);
        op->is.length = smaller(PIECE_BYTES, whole.length - done - count);
    }
    op->is = whole;
}

static void record_arrival(const char *path, uint64_t parent, const struct stat *before);

static void record_arrived_entries(const char *path, uint64_t inode) {
    DIR *directory = opendir(locate_absolute(path));
    for (struct dirent *entry; directory && (entry = readdir(directory));) {
        char *child;
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") ||
            asprintf(&child, "%s/%s", path, entry->d_name) < 0)
            continue;
        if (strlen(child) < PATH_MAX)
            record_arrival(child, inode, NULL);
        free(child);
    }
    if (directory)
        closedir(directory);
}

/* What comes in from outside is recorded as if it had been made here just now, without a name.
 * `before` is its status before the move, which changed its ctime. */
static void record_arrival(const char *path, uint64_t parent, const struct stat *before) {
    static struct op op;
    struct stat status;
    const char *handle = locate_absolute(path);
    if (lstat(handle, &status))
        return;
    mode_t mode = status.st_mode;
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode))
        return;
    op.is = (struct record){.kind = S_ISDIR(mode)   ? OP_MKDIR
                                    : S_ISLNK(mode) ? OP_SYMLINK
                                                    : OP_CREATE,
                            .flags = FLAG_IMPLIED,
                            .mode = mode & 07777,
                            .inode = status.st_ino,
                            .parent = parent};
    strcpy(op.path, path);
    ssize_t target_bytes = S_ISLNK(mode) ? readlink(handle, op.source, PATH_MAX - 1) : 0;
    op.source[target_bytes > 0 ? target_bytes : 0] = 0;
    trace_append(&op, NULL, 0);
    if (S_ISDIR(mode)) {
        record_arrived_entries(path, status.st_ino);
    } else if (S_ISREG(mode)) {
        int synced = outside_is_durable(before ? before : &status) ? FLAG_SYNCED : 0;
        op.is = (struct record){.kind = OP_WRITE,
                                .flags = FLAG_IMPLIED | synced,
                                .inode = status.st_ino,
                                .length = status.st_size};
        record_write(&op, NULL, handle);
    }
}

/* False if what was made is not stored data, such as a FIFO. */
static bool read_new_status(struct invocation *it, int64_t result) {
    struct stat status;
    bool opened = it->call->shape == OPENS || it->call->shape == OPENS_HOW;
    if (opened)
        snprintf(it->place.handle, sizeof it->place.handle, "/proc/%d/fd/%d", it->tid, (int)result);
    if ((opened || it->op.is.kind == OP_CHMOD ? stat : lstat)(it->place.handle, &status))
        return false;
    it->op.is.inode = status.st_ino;
    it->op.is.mode = status.st_mode & 07777;
    if (it->op.is.kind != OP_CREATE || S_ISREG(status.st_mode))
        return true;
    trace_note(OP_SPECIAL, it->op.path, 0);
    return false;
}

static void cross_boundary(struct invocation *it) {
    if (it->op.is.kind == OP_LINK)
        outside_linked(it->place.inside ? it->place.path : it->source.path);
    if (it->place.inside)
        record_arrival(it->op.path, 0, &it->source.status);
}

void effect_record(struct invocation *it, int64_t result) {
    struct op *op = &it->op;
    enum op_kind kind = op->is.kind;
    if (result < 0) {
        op->is.error = -result;
        trace_append(op, NULL, 0);
        return;
    }
    if (kind <= OP_RMDIR)
        shared->names_changed++;
    if ((kind == OP_CREATE || kind == OP_MKDIR || kind == OP_SYMLINK || kind == OP_CHMOD) &&
        !read_new_status(it, result))
        return;
    if (op_has_two_names(op) && it->place.inside != it->source.inside)
        cross_boundary(it);
    if (kind == OP_WRITE && it->call->shape != CLONES)
        op->is.length = result;
    if (kind == OP_WRITE && op->is.length)
        record_write(op, it, it->place.handle);
    else
        trace_append(op, NULL, 0);
    space_account(op);
    mappings_account(op);
}

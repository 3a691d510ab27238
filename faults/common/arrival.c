/* What comes in from outside is recorded as if it had been made here just now, by implied operations. */
#include "arrival.h"

#include "content.h"
#include "hidden.h"
#include "outside.h"
#include "root.h"
#include "shared.h"
#include "trace.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

/* These are static, since the program's threads may have small stacks. */
static struct op op;
static struct place file;

static enum op_kind kind_that_makes(mode_t mode) {
    if (S_ISDIR(mode))
        return OP_MKDIR;
    return S_ISLNK(mode) ? OP_SYMLINK : OP_CREATE;
}

static void record_arrival(const char *path, uint64_t parent, const struct stat *before_move);

static void record_arrived_entries(const char *path, uint64_t inode) {
    DIR *directory = opendir(file.access_path);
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

static void record_part(const struct stat *status, uint64_t start, uint64_t end, uint16_t flags) {
    op.record = (struct record){.kind = OP_WRITE,
                                .flags = FLAG_IMPLIED | flags,
                                .inode = file_id(status),
                                .offset = start,
                                .length = end - start,
                                .time_ns = modification_time_ns(status)};
    if (start < end)
        content_record_write(&op, NULL, file.access_path);
}

/* The moved file itself is made without a parent, and gets its name from the rename or link that is recorded
 * next. The move has changed its ctime, so `before_move` is its earlier status. For what is in a moved
 * directory, that is NULL. */
static void record_arrival(const char *path, uint64_t parent, const struct stat *before_move) {
    struct stat status;
    root_make_absolute(path, file.access_path);
    if (lstat(file.access_path, &status) != 0 || !mode_is_stored(status.st_mode))
        return;
    op.record =
        (struct record){.kind = kind_that_makes(status.st_mode), .flags = FLAG_IMPLIED, .parent = parent};
    content_set_status(&op.record, &status);
    strcpy(op.path, path);
    ssize_t target_bytes = S_ISLNK(status.st_mode) ? readlink(file.access_path, op.source, PATH_MAX - 1) : 0;
    op.source[target_bytes > 0 ? target_bytes : 0] = '\0';
    trace_append(&op, NULL, 0);
    if (llistxattr(file.access_path, NULL, 0) > 0) {
        op.record.kind = OP_SETXATTR;
        content_record_xattrs(&op, file.access_path, false);
    }

    if (S_ISDIR(status.st_mode)) {
        record_arrived_entries(path, file_id(&status));
    } else if (S_ISREG(status.st_mode)) {
        file.status = before_move ? *before_move : status;
        strcpy(file.path, path);
        uint64_t durable_bytes = smaller(outside_durable_bytes(&file), status.st_size);
        record_part(&status, 0, durable_bytes, FLAG_SYNCED);
        record_part(&status, durable_bytes, status.st_size, 0);
        if (!before_move)
            outside_crossed(OP_RENAME, &file);
    }
}

void arrival_record(const struct invocation *invocation) {
    enum op_kind kind = invocation->op.record.kind;
    bool comes_in = invocation->place.inside;
    if (comes_in && settings.recording)
        record_arrival(invocation->op.path, 0, &invocation->source.status);
    if (!comes_in && kind == OP_RENAME)
        return;
    file.status = invocation->source.status;
    strcpy(file.path, comes_in ? invocation->place.path : invocation->source.path);
    root_make_absolute(file.path, file.access_path);
    outside_crossed(kind, &file);
}

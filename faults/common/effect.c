/* Completes an operation with what is known only after the call, such as a new file's inode and the data
 * that was written, and adds it to the trace. */
#include "effect.h"

#include "arrival.h"
#include "content.h"
#include "discard.h"
#include "mappings.h"
#include "operands.h"
#include "peer.h"
#include "shared.h"
#include "space.h"
#include "trace.h"
#include "unflushed.h"

#include <fcntl.h>
#include <stdio.h>

#define KINDS_THAT_MAKE_FILES (KIND_BIT(OP_CREATE) | KIND_BIT(OP_MKDIR) | KIND_BIT(OP_SYMLINK))

/* The kernel stamps files with this clock. */
static int64_t file_clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Says whether the access path has to be followed to get to the file that the call has acted on. */
static bool is_reached_by_following(const struct invocation *invocation) {
    const struct place *place = &invocation->place;
    return call_opens(invocation->call) ||
           (place->exists && (!S_ISLNK(place->status.st_mode) || !place->parent));
}

static bool read_status(struct invocation *invocation, struct stat *status) {
    const struct call *call = invocation->call;
    const char *access_path = invocation->place.access_path;
    if (call->fd && !call->path)
        return peer_status(descriptor_owner(invocation), argument(invocation, call->fd), access_path, status);
    return fstatat(AT_FDCWD, access_path, status,
                   is_reached_by_following(invocation) ? 0 : AT_SYMLINK_NOFOLLOW) == 0;
}

/* Sets the inode and the attributes as the call has left them. The result is false if there is nothing to
 * record, because the file has vanished, or holds no data, as with a FIFO. */
static bool read_new_status(struct invocation *invocation, int64_t result) {
    struct place *place = &invocation->place;
    struct stat status;
    if (call_opens(invocation->call))
        snprintf(place->access_path, sizeof place->access_path, "/proc/%d/fd/%d",
                 descriptor_owner(invocation), (int)result);
    if (!read_status(invocation, &status))
        return false;
    if (invocation->op.record.kind == OP_CREATE && !S_ISREG(status.st_mode)) {
        trace_note(OP_SPECIAL, invocation->op.path, 0);
        return false;
    }
    content_set_status(&invocation->op.record, &status);
    return true;
}

/* A program may store a file's time and compare it later, so the very time that the file has is recorded. */
static int64_t time_after_change(struct invocation *invocation) {
    struct stat status;
    bool is_wanted = settings.recording && settings.detail == DETAIL_WHOLE;
    if (is_wanted && read_status(invocation, &status) && status.st_ino == invocation->place.status.st_ino)
        return modification_time_ns(&status);
    return file_clock_ns();
}

/* All that follows an inserted or a removed range counts as written anew. */
static void record_moved_tail(struct invocation *invocation) {
    struct op *op = &invocation->op;
    struct stat status;
    if (!read_status(invocation, &status))
        return;
    op->record.kind = OP_WRITE;
    op->record.flags = FLAG_IMPLIED;
    op->record.length = status.st_size - smaller(op->record.offset, status.st_size);
    content_record_write(op, NULL, invocation->place.access_path);
    mappings_account(op);
    op->record.kind = OP_TRUNCATE;
    op->record.length = status.st_size;
    trace_append(op, NULL, 0);
}

static void mark_beginning(struct record *sync) {
    sync->ticket = ++shared->tickets;
    trace_note(OP_BEGIN, "", sync->ticket);
}

/* The program does not know yet that its write is done. A synchronous one is then a plain write, and a sync
 * of its range that is still under way. Any other is not covered by a sync that begins before it is complete.
 */
static void record_write_in_flight(struct invocation *invocation) {
    struct record *record = &invocation->op.record, *completion = &invocation->completion;
    uint16_t sync_flags = record->flags & (FLAG_SYNCED | FLAG_WITH_METADATA);
    record->flags &= ~sync_flags;
    record->ticket = sync_flags ? 0 : ++shared->tickets;
    content_record_write(&invocation->op, invocation, invocation->place.access_path);
    if (!sync_flags) {
        *completion = (struct record){.kind = OP_END, .length = record->ticket, .ticket = record->ticket};
        return;
    }
    *completion = *record;
    completion->kind = OP_MSYNC;
    completion->flags = FLAG_IMPLIED | (sync_flags & FLAG_WITH_METADATA);
    mark_beginning(completion);
}

static void append(struct invocation *invocation) {
    struct op *op = &invocation->op;
    enum op_kind kind = op->record.kind;
    bool writes = kind == OP_WRITE && op->record.length > 0;
    if (writes && invocation->completes_later)
        record_write_in_flight(invocation);
    else if (writes)
        content_record_write(op, invocation, invocation->place.access_path);
    else if (kind == OP_SETXATTR)
        content_record_xattrs(op, invocation->place.access_path, is_reached_by_following(invocation));
    else if (op->record.ticket && invocation->completes_later)
        invocation->completion = op->record;
    else
        trace_append(op, NULL, 0);
}

void effect_begin(struct invocation *invocation) {
    if (invocation->op.record.kind == OP_WRITE)
        discard_prepare(invocation);
    if (settings.recording && kind_is_in(invocation->op.record.kind, KINDS_THAT_SYNC))
        mark_beginning(&invocation->op.record);
}

void effect_record(struct invocation *invocation, int64_t result) {
    struct op *op = &invocation->op;
    enum op_kind kind = op->record.kind;
    if (result < 0) {
        op->record.error = -result;
        trace_append(op, NULL, 0);
        return;
    }
    if (kind_is_in(kind, KINDS_THAT_CHANGE_NAMES)) {
        shared->names_changed++;
        op->record.time_ns = file_clock_ns();
    }
    if (kind_is_in(kind, KINDS_THAT_CHANGE_CONTENT))
        op->record.time_ns = time_after_change(invocation);
    if (kind_is_in(kind, KINDS_THAT_MAKE_FILES | KINDS_THAT_SET_ATTRIBUTES) &&
        !read_new_status(invocation, result))
        return;
    if (op_has_two_names(op) && invocation->place.inside != invocation->source.inside)
        arrival_record(invocation);
    if (kind == OP_WRITE && invocation->call->shape != CLONES) /* A clone returns 0, and is never short. */
        op->record.length = result;
    append(invocation);
    space_account(op);
    unflushed_account(op);
    if (op->record.flags & FLAG_MOVES_TAIL)
        record_moved_tail(invocation);
    mappings_account(op);
}

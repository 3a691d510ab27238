/* Keeps overwritten bytes in the shared memory, and writes them back. An append needs none kept.
 *
 * Each piece is its bytes and then a `struct piece`. The calls here are marked, so that the guard lets them
 * through when this runs in the preload library. */
#include "discard.h"

#include "content.h"
#include "kernel.h"
#include "mappings.h"
#include "peer.h"
#include "trace.h"
#include "unflushed.h"

#include <string.h>

struct piece {
    uint64_t previous_end; /* The same file's piece before this one ends here, or else 0. */
    uint64_t offset, length;
};

static int own_copy(const struct invocation *invocation) {
    int fd = argument(invocation, invocation->call->fd);
    return invocation->has_own_descriptor ? fd : peer_own_copy(fd);
}

/* The program's own descriptor is tried first, since to close another would end its POSIX locks. */
static bool read_old_bytes(const struct invocation *write, char *bytes, const struct piece *piece) {
    if (KERNEL_CALL(pread64, own_copy(write), (uintptr_t)bytes, piece->length, piece->offset) ==
        (long)piece->length)
        return true;
    int fd = kernel_open(write->place.access_path, O_RDONLY);
    long read_bytes = KERNEL_CALL(pread64, fd, (uintptr_t)bytes, piece->length, piece->offset);
    kernel_close(fd);
    return read_bytes == (long)piece->length;
}

static uint64_t first_free_byte(void) {
    for (unsigned i = 0; i < UNFLUSHED_FILES; i++)
        if (shared->unflushed[i].has_writes && shared->unflushed[i].undo_end)
            return smaller(shared->undo_used, UNDO_BYTES);
    return 0;
}

void discard_prepare(const struct invocation *write) {
    const struct record *record = &write->op.record;
    struct unflushed *file = unflushed_note_write(&write->op, write->place.status.st_size);
    if (!file || record->offset >= file->flushed_size ||
        !rules_have_action(&shared->rules, ACTION_FAIL_CLOSE))
        return;
    struct piece piece = {file->undo_end, record->offset,
                          smaller(record->length, file->flushed_size - record->offset)};
    uint64_t start = first_free_byte();
    uint64_t end = start + piece.length + sizeof piece;
    if (end > UNDO_BYTES || !read_old_bytes(write, shared->undo + start, &piece)) {
        trace_note(OP_CAVEAT, "a failed close takes back no more than 8 MiB of overwritten data.", 0);
        return;
    }
    memcpy(shared->undo + end - sizeof piece, &piece, sizeof piece);
    file->undo_end = end;
    shared->undo_used = end;
}

static void describe(struct op *undoing, const struct invocation *closing, struct record record) {
    record.flags = FLAG_IMPLIED;
    record.inode = closing->op.record.inode;
    record.volume = closing->op.record.volume;
    undoing->record = record;
    strcpy(undoing->path, closing->op.path);
}

/* Goes from the newest piece to the oldest. The program may have overwritten them, so each is checked. */
static bool write_pieces_back(const struct invocation *closing, int fd, uint64_t end, struct op *undoing) {
    for (struct piece piece; end; end = piece.previous_end) {
        if (end > UNDO_BYTES || end < sizeof piece)
            return false;
        memcpy(&piece, shared->undo + end - sizeof piece, sizeof piece);
        if (piece.length > end - sizeof piece || piece.previous_end >= end)
            return false;
        const char *bytes = shared->undo + end - sizeof piece - piece.length;
        if (KERNEL_CALL(pwrite64, with_seen_mark(fd), (uintptr_t)bytes, piece.length, piece.offset) !=
            (long)piece.length)
            return false;
        describe(undoing, closing, (struct record){OP_WRITE, .offset = piece.offset, .length = piece.length});
        content_record_write(undoing, NULL, closing->place.access_path);
        mappings_account(undoing);
    }
    return true;
}

static bool cut_back(const struct invocation *closing, int fd, uint64_t size, struct op *undoing) {
    if (size >= (uint64_t)closing->place.status.st_size)
        return true;
    if (KERNEL_CALL(ftruncate, with_seen_mark(fd), size) != 0)
        return false;
    describe(undoing, closing, (struct record){OP_TRUNCATE, .length = size});
    trace_append(undoing, NULL, 0);
    mappings_account(undoing);
    return true;
}

/* The file is opened anew, since the program's descriptor may only append. Its mode may forbid that. */
void discard_writes(const struct invocation *closing) {
    static struct op undoing;
    struct unflushed *file = unflushed_with_writes(closing->op.record.inode);
    if (!file)
        return;
    int opened = KERNEL_CALL(openat, with_seen_mark(AT_FDCWD), (uintptr_t)closing->place.access_path,
                             O_WRONLY | O_CLOEXEC);
    int fd = opened >= 0 ? opened : own_copy(closing);
    if (!write_pieces_back(closing, fd, file->undo_end, &undoing) ||
        !cut_back(closing, fd, file->flushed_size, &undoing))
        trace_note(OP_UNKNOWN, "a failed close whose writes could not be taken back", 0);
    kernel_close(opened);
    file->has_error = true;
    file->has_writes = false;
}

/* Finds the blocks that a file has from its size, its holes, and the reservations in the shared memory. */
#include "space.h"

#include "kernel.h"
#include "shared.h"

#include <unistd.h>

#define STAT_BLOCK_BYTES 512 /* This is the unit of st_blocks. */

static struct reservation *reservation_for(uint64_t inode) {
    return &shared->reservations[inode % RESERVATIONS];
}

/* Returns the offset of the first hole at or after `from`, or else the end of the file's last block. */
static uint64_t first_missing_byte(const struct place *file, uint64_t from) {
    uint64_t size = file->status.st_size;
    uint64_t end = block_ceiling(size);
    bool has_holes = (uint64_t)file->status.st_blocks * STAT_BLOCK_BYTES < size;
    if (from >= size || !has_holes)
        return end;
    int fd = kernel_open(file->access_path, O_RDONLY);
    if (fd < 0)
        return end;
    off_t hole = lseek(fd, from, SEEK_HOLE);
    kernel_close(fd);
    return hole >= 0 && (uint64_t)hole < size ? (uint64_t)hole : end;
}

void space_assess(struct op *op, const struct place *file) {
    struct reservation reserved = *reservation_for(file->status.st_ino);
    uint64_t from = op->record.offset;
    uint64_t missing = larger(first_missing_byte(file, from), from);
    if (reserved.inode == file->status.st_ino && reserved.start <= missing && missing < reserved.end)
        missing = reserved.end;
    op->room_bytes = smaller(missing - from, op->record.length);
    if (op->room_bytes < op->record.length)
        op->record.flags |= FLAG_NEEDS_SPACE;
}

void space_account(const struct op *op) {
    const struct record *record = &op->record;
    struct reservation *reserved = reservation_for(record->inode);
    bool is_same_file = reserved->inode == record->inode;
    if (record->kind == OP_FALLOCATE && (record->flags & FLAG_NEEDS_SPACE)) {
        bool extends = is_same_file && reserved->start <= record->offset && record->offset <= reserved->end;
        *reserved = (struct reservation){.inode = record->inode,
                                         .start = extends ? reserved->start : record->offset,
                                         .end = block_ceiling(record->offset + record->length)};
    } else if (is_same_file && (record->kind == OP_CREATE || record->kind == OP_TRUNCATE)) {
        reserved->end = smaller(reserved->end, block_ceiling(record->length));
    }
}

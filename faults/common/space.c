#include "space.h"

#include "shared.h"

#include <fcntl.h>
#include <unistd.h>

static uint64_t first_missing_block(const struct place *file, uint64_t from) {
    uint64_t size = file->status.st_size, end = block_ceiling(size);
    if (from >= size || (uint64_t)file->status.st_blocks * 512 >= size)
        return end;
    int fd = open(file->handle, O_RDONLY | O_CLOEXEC);
    off_t hole = fd < 0 ? -1 : lseek(fd, from, SEEK_HOLE);
    if (fd >= 0)
        close(fd);
    return hole < 0 || (uint64_t)hole >= size ? end : (uint64_t)hole;
}

void space_assess(struct op *op, const struct place *file) {
    const struct reservation *reserved = &shared->reservations[file->status.st_ino % RESERVATIONS];
    uint64_t from = op->is.offset, missing = first_missing_block(file, from);
    if (missing < from)
        missing = from;
    if (reserved->inode == file->status.st_ino && reserved->start <= missing && missing < reserved->end)
        missing = reserved->end;
    op->room_bytes = smaller(missing - from, op->is.length);
    if (op->room_bytes < op->is.length)
        op->is.flags |= FLAG_NEEDS_SPACE;
}

void space_account(const struct op *op) {
    struct reservation *reserved = &shared->reservations[op->is.inode % RESERVATIONS];
    bool known = reserved->inode == op->is.inode;
    if (op->is.kind == OP_FALLOCATE && op->is.flags & FLAG_NEEDS_SPACE) {
        bool extends = known && reserved->start <= op->is.offset && op->is.offset <= reserved->end;
        *reserved = (struct reservation){op->is.inode, extends ? reserved->start : op->is.offset,
                                         block_ceiling(op->is.offset + op->is.length)};
    } else if (known && (op->is.kind == OP_CREATE || op->is.kind == OP_TRUNCATE)) {
        reserved->end = smaller(reserved->end, block_ceiling(op->is.length));
    }
}

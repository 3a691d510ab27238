/* One file operation, as rules match it and as the trace stores it. Mirrors chaoskit/core/op.py. */
#pragma once
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#define BLOCK_BYTES 4096

enum op_kind {
    OP_CREATE,
    OP_MKDIR,
    OP_SYMLINK,
    OP_LINK,
    OP_RENAME,
    OP_UNLINK,
    OP_RMDIR,
    OP_CHMOD,
    OP_TRUNCATE,
    OP_WRITE,
    OP_FALLOCATE,
    OP_STORE,
    OP_FSYNC,
    OP_FDATASYNC,
    OP_MSYNC,
    OP_SYNC,
    OP_OPEN,
    OP_READ,
    OP_LOCK,
    OP_PRINT,
    OP_EXIT,
    OP_OUTSIDE,
    OP_UNKNOWN,
    OP_SEND,
    OP_SPECIAL,
};

enum op_flag {
    FLAG_SYNCED = 1 << 0,
    FLAG_NEEDS_SPACE = 1 << 1,
    FLAG_IMPLIED = 1 << 2,
    FLAG_EXCHANGE = 1 << 3,
    FLAG_KEEP_SIZE = 1 << 4,
    FLAG_ZERO = 1 << 5,
    FLAG_DIRECT = 1 << 6,
    FLAG_FAULTED = 1 << 7,
    FLAG_CUT = 1 << 8,
};

/* The fixed part of a trace record. The path, the source and the data follow it. */
struct record {
    uint16_t kind, flags;
    int32_t error;
    uint32_t mode;
    uint16_t path_bytes, source_bytes;
    uint64_t inode, parent, source_parent, replaced; /* 0: none, or outside the directory */
    uint64_t offset, length, data_bytes;
};

struct op {
    struct record is;
    uint64_t room_bytes;   /* how much of a write fits in blocks that the file already has */
    char path[PATH_MAX];   /* relative to the directory; absolute if outside it */
    char source[PATH_MAX]; /* the old name in a rename or link; a symlink's target */
};

static inline bool op_has_two_names(const struct op *op) {
    return op->is.kind == OP_RENAME || op->is.kind == OP_LINK;
}

static inline uint64_t smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t block_ceiling(uint64_t offset) {
    return (offset + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
}

static inline bool op_only_looks(enum op_kind kind) {
    return kind == OP_OPEN || kind == OP_READ || kind == OP_LOCK;
}

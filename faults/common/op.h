/* One file operation, as rules match it and as the trace stores it. Every other file builds on this one.
 *
 * "The directory" is the one under test. A file is "inside" if it is there or in a further volume, which is
 * another watched directory. The kinds and flags are numbered as in chaoskit/core/op.py, and
 * tests/native/test_numbering.py holds the two together. */
#pragma once
#include <assert.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#ifdef NDEBUG
#error "Assertions stay on in every build, since a wrong trace could end in a false pass."
#endif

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
    OP_CHOWN,
    OP_SETXATTR, /* The data is all of the file's extended attributes, after one was set or removed. */
    OP_UTIME,
    OP_TRUNCATE,
    OP_WRITE,
    OP_FALLOCATE,
    OP_STORE, /* The file was changed through a shared mapping. */
    OP_FSYNC,
    OP_FDATASYNC,
    OP_MSYNC,
    OP_SYNC,
    OP_OPEN,
    OP_READ,
    OP_LOCK,
    OP_CLOSE, /* A file that has unflushed writes is closed. See unflushed.h. */
    /* The rest are notes in the trace, which no rule matches. */
    OP_PRINT,
    OP_EXIT,
    OP_OUTSIDE, /* The path was changed, outside the directory. */
    OP_UNKNOWN, /* The path describes something that could not be followed. The run is inconclusive. */
    OP_SEND,    /* Something was written to a socket or a FIFO. `length` is the connection. */
    OP_SPECIAL, /* A socket or a FIFO was made in the directory. */
    /* Only supervisor/watch.c makes these. In the last three `length` is a connection too. */
    OP_READ_RANGE,
    OP_RECEIVE,
    OP_RECEIVE_END, /* A read has found that the other end has hung up. */
    OP_HANGUP,
    OP_CAVEAT,     /* The path describes something that limits the verdict, and is printed beside it. */
    OP_CONCURRENT, /* A sync has run while the program could go on beside it. */
    OP_CRASH,      /* A process has died of the signal `length`, which its own code has caused. */
    OP_OPENED,     /* The program has opened or run the file at `path`. */
    /* A sync is recorded when it returns, and an asynchronous write when it is submitted. These two mark the
     * other end of such an operation, and have its ticket as their `length`. */
    OP_BEGIN,
    OP_END,
};
#define LAST_FILE_KIND OP_CLOSE
#define OP_KIND_COUNT (OP_END + 1)

/* A set of kinds has one bit for each. */
#define KIND_BIT(kind) (UINT32_C(1) << (kind))
static_assert(LAST_FILE_KIND < 32, "A set of kinds of operation must fit in 32 bits.");

#define KINDS_THAT_CHANGE_NAMES                                                                              \
    (KIND_BIT(OP_CREATE) | KIND_BIT(OP_MKDIR) | KIND_BIT(OP_SYMLINK) | KIND_BIT(OP_LINK) |                   \
     KIND_BIT(OP_RENAME) | KIND_BIT(OP_UNLINK) | KIND_BIT(OP_RMDIR))

#define KINDS_THAT_SET_ATTRIBUTES                                                                            \
    (KIND_BIT(OP_CHMOD) | KIND_BIT(OP_CHOWN) | KIND_BIT(OP_SETXATTR) | KIND_BIT(OP_UTIME))
#define KINDS_THAT_CHANGE_CONTENT (KIND_BIT(OP_TRUNCATE) | KIND_BIT(OP_WRITE) | KIND_BIT(OP_FALLOCATE))
#define KINDS_THAT_SYNC (KIND_BIT(OP_FSYNC) | KIND_BIT(OP_FDATASYNC) | KIND_BIT(OP_MSYNC) | KIND_BIT(OP_SYNC))

#define KINDS_THAT_CHANGE (KINDS_THAT_CHANGE_NAMES | KINDS_THAT_SET_ATTRIBUTES | KINDS_THAT_CHANGE_CONTENT)
#define KINDS_THAT_LOOK (KIND_BIT(OP_OPEN) | KIND_BIT(OP_READ) | KIND_BIT(OP_LOCK) | KIND_BIT(OP_CLOSE))

/* A note is in no set. */
static inline bool kind_is_in(enum op_kind kind, uint32_t kinds) {
    return kind <= LAST_FILE_KIND && (KIND_BIT(kind) & kinds);
}

enum op_flag {
    FLAG_SYNCED = 1 << 0,         /* The write is on disk when it returns, as with O_DSYNC. */
    FLAG_NEEDS_SPACE = 1 << 1,    /* A full disk would refuse it. */
    FLAG_IMPLIED = 1 << 2,        /* It is part of a neighbouring operation, and no fault point of its own. */
    FLAG_EXCHANGE = 1 << 3,       /* The rename swaps its two names. */
    FLAG_KEEP_SIZE = 1 << 4,      /* The fallocate leaves the file's size as it is. */
    FLAG_ZERO = 1 << 5,           /* The fallocate zeroes its range. */
    FLAG_DIRECT = 1 << 6,         /* The file was opened with O_DIRECT. */
    FLAG_FAULTED = 1 << 7,        /* A rule fired on it. */
    FLAG_CUT = 1 << 8,            /* A rule cut the write or the read short. */
    FLAG_IGNORED = 1 << 9,        /* --ignore names its file, so it is no fault point. */
    FLAG_WITH_METADATA = 1 << 10, /* A sync of a range covers what fsync would, as with O_SYNC. */
    FLAG_FROM_OUTSIDE = 1 << 11,  /* The old name in a rename or link is outside. */
    FLAG_MOVES_TAIL = 1 << 12,    /* The fallocate inserts or removes its range. */
    FLAG_WRITABLE = 1 << 13,      /* The open is for writing. */
};

/* This is the fixed part of a trace record. The path, the source and the data follow it. */
struct record {
    uint16_t kind, flags;
    int32_t error;
    uint16_t mode;
    uint16_t volume; /* The directory is volume 0. */
    uint16_t path_bytes, source_bytes;
    /* These are the file_id() of the file, of the directories that hold `path` and `source`, and of the
     * file that a rename replaces. Each is 0 if there is none. The last three are also 0 if they are outside
     * the directory. */
    uint64_t inode, parent, source_parent, replaced;
    /* An operation that makes a file or sets its attributes has the owner as its offset: uid << 32 | gid. */
    uint64_t offset, length, data_bytes;
    int64_t time_ns; /* This is the modification time that it has left, or 0. */
    uint64_t ticket; /* If this is not 0, an OP_BEGIN or an OP_END belongs to the operation. */
};
static_assert(sizeof(struct record) == 88, "chaoskit/interpose/records.py reads this layout.");

/* A note, and output, has the time in place of an offset, so that two traces can be set side by side. */
static inline struct record timed_record(enum op_kind kind, uint64_t number) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    uint64_t now_ns = now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
    return (struct record){.kind = kind, .offset = now_ns, .length = number};
}

struct op {
    struct record record;
    uint64_t room_bytes;   /* This much of a write fits in blocks that the file already has. */
    char path[PATH_MAX];   /* It is relative to the directory, or absolute if it is not there. */
    char source[PATH_MAX]; /* This is the old name in a rename or link, or the target of a symlink. */
};

static inline bool op_has_two_names(const struct op *op) {
    return op->record.kind == OP_RENAME || op->record.kind == OP_LINK;
}

/* Says whether operations of this kind leave the directory as it is. They are followed only on request. */
static inline bool op_only_looks(enum op_kind kind) {
    return kind_is_in(kind, KINDS_THAT_LOOK);
}

static inline uint64_t smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t larger(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t block_floor(uint64_t offset) {
    return offset - offset % BLOCK_BYTES;
}

static inline uint64_t block_ceiling(uint64_t offset) {
    return block_floor(offset + BLOCK_BYTES - 1);
}

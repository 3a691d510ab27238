/* The layout and the numbers of io_uring, as far as they are newer than some of the kernel headers that
 * chaoskit is built with. */
#pragma once
#include <assert.h>
#include <linux/io_uring.h>
#include <stdint.h>

/* This is struct io_uring_sqe, without its unions. */
struct entry {
    uint8_t opcode, flags;
    uint16_t priority;
    int32_t fd;
    uint64_t offset, address;
    uint32_t length, op_flags;
    uint64_t user_data;
    uint16_t buffer_index, personality;
    uint32_t file_index; /* This is a slot in the table of files, counted from 1, or a second descriptor. */
    uint64_t third_address, padding;
};
static_assert(sizeof(struct entry) == 64, "The kernel reads this layout.");

enum opcode {
    URING_NOP = 0,
    URING_READV = 1,
    URING_WRITEV = 2,
    URING_FSYNC = 3,
    URING_READ_FIXED = 4,
    URING_WRITE_FIXED = 5,
    URING_SENDMSG = 9,
    URING_ACCEPT = 13,
    URING_LINK_TIMEOUT = 15,
    URING_FALLOCATE = 17,
    URING_OPENAT = 18,
    URING_CLOSE = 19,
    URING_FILES_UPDATE = 20,
    URING_STATX = 21,
    URING_READ = 22,
    URING_WRITE = 23,
    URING_FADVISE = 24,
    URING_MADVISE = 25,
    URING_SEND = 26,
    URING_OPENAT2 = 28,
    URING_SPLICE = 30,
    URING_RENAMEAT = 35,
    URING_UNLINKAT = 36,
    URING_MKDIRAT = 37,
    URING_SYMLINKAT = 38,
    URING_LINKAT = 39,
    URING_MSG_RING = 40,
    URING_FSETXATTR = 41,
    URING_SETXATTR = 42,
    URING_SOCKET = 45,
    URING_SEND_ZC = 47,
    URING_SENDMSG_ZC = 48,
    URING_FTRUNCATE = 55,
    URING_BIND = 56,
    URING_WRITEV_FIXED = 61,
};

enum entry_flag {
    ENTRY_FIXED_FILE = 1 << 0,
    ENTRY_DRAINS = 1 << 1,
    ENTRY_LINKS = 1 << 2,
    ENTRY_LINKS_HARD = 1 << 3,
    ENTRY_SELECTS_BUFFER = 1 << 5,
    ENTRY_SKIPS_SUCCESS = 1 << 6,
};

enum setup_flag {
    SETUP_POLLS_DEVICE = 1 << 0,
    SETUP_POLLS_QUEUE = 1 << 1,
    SETUP_COOPERATES = 1 << 8,
    SETUP_LARGE_ENTRIES = 1 << 10,
    SETUP_SINGLE_ISSUER = 1 << 12,
    SETUP_DEFERS = 1 << 13,
    SETUP_NO_ARRAY = 1 << 16,
    /* A ring with any other flag is laid out, or driven, in a way that is not followed. */
    SETUP_FOLLOWED = ((1 << 14) - 1 - SETUP_POLLS_DEVICE - SETUP_POLLS_QUEUE) | SETUP_NO_ARRAY,
};

enum registration {
    REGISTER_FILES = 2,
    UNREGISTER_FILES = 3,
    REGISTER_FILES_UPDATE = 6,
    REGISTER_FILES2 = 13,
    REGISTER_FILES_UPDATE2 = 14,
    REGISTER_RING_FDS = 20,
    REGISTER_RESIZE = 33,
};

#define ANY_SLOT UINT32_MAX /* The kernel is to choose a free slot in the table of files. */
#define KEEP_SLOT (-2)      /* In an update of that table, this descriptor leaves its slot as it is. */

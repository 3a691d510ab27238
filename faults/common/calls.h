/* The one table of system calls. It drives the seccomp filters, the preload library and the decoder. */
#pragma once
#include "op.h"

#include <linux/audit.h>
#include <stddef.h>
#include <sys/syscall.h>

#if defined(__x86_64__)
#define NATIVE_ABI AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_ABI AUDIT_ARCH_AARCH64
#else
#error "chaoskit supports x86-64 and aarch64"
#endif

/* chaoskit says that it can't follow this when it meets a call of another ABI. */
#define FOREIGN_CALLS "the calls of a 32-bit program (build it for 64 bits)"

/* A call's shape says how its arguments are to be read, where its kind does not say enough. */
enum shape {
    PLAIN,
    OPENS,          /* The flags say whether it creates, truncates or just opens. */
    OPENS_HOW,      /* It is like OPENS, with the flags in a struct open_how. */
    VECTOR,         /* The buffer is an array of struct iovec, and the length counts its entries. */
    COPIES,         /* The data comes from another descriptor, and the offsets are pointers. */
    CLONES,         /* The file comes to share blocks with another. */
    MAPS,           /* It maps a file, and the flags are the protection. */
    PROTECTS,       /* It makes memory writable, which may be a mapped file. */
    SUBMITS,        /* It belongs to io_uring or to Linux AIO, which only the tracer can follow. */
    REFUSED,        /* What it does is not modelled, so it fails as if the file system lacked it. */
    MOUNTS,         /* It puts other files at its path. */
    OPAQUE,         /* It changes a file's content in a way that is not understood. */
    DESCRIBES_DISK, /* It is no operation, but its answer must show a disk that is full or read-only. */
};

/* This is one row of the table. */
struct call {
    int number;
    enum op_kind kind;
    enum shape shape;
    /* Each of these says which argument has that role. They count from 1, and 0 means that none has. */
    uint8_t fd, path, source_fd, source, flags, buffer, length, offset, source_offset;
    int implied_flags; /* The call acts as if it had been given these, as rmdir does with AT_REMOVEDIR. */
    bool follows;      /* It follows a symlink at the end of its path, unless it has AT_SYMLINK_NOFOLLOW. */
    uint8_t owner;     /* This argument is a user, and the next one a group. */
    const char *name;  /* A message calls it so, if it is refused or not understood. */
    /* The row applies only if this argument has one of the bits `any_bit`, or none of the bits `no_bit`, or
     * else if it is `equals`. The kernel lets the other calls through, at no cost. */
    struct {
        uint8_t argument;
        uint32_t any_bit, no_bit, equals;
    } only;
};

extern const struct call CALLS[];
extern const size_t CALL_COUNT;

/* Returns the row at which a seccomp filter would stop this call, or NULL. `looks` is the set of the
 * kinds that only look and are followed all the same. */
const struct call *call_for(long number, const uint64_t arguments[6], uint32_t looks);

static inline bool call_opens(const struct call *call) {
    return call->shape == OPENS || call->shape == OPENS_HOW;
}

/* Says whether the call can change a file that the program does not have open for writing. Only such calls
 * need to be stopped for the fence. */
bool call_needs_fence(const struct call *call);

/* The preload library marks the calls that it has seen, so that the guard's filter lets them through. The
 * mark is in bits that the kernel ignores: the upper half of the descriptor, or of an unused sixth argument.
 */
#define SEEN_MARK 0x6b697473

static inline int call_mark_argument(const struct call *call) {
    return call->fd ? call->fd : 6;
}

static inline uint64_t with_seen_mark(uint32_t argument) {
    return (uint64_t)SEEN_MARK << 32 | argument;
}

/* The one table of system calls. The seccomp filter and the decoder are both driven by it. */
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

enum shape {
    PLAIN,
    OPENS,     /* the flags say whether it creates, truncates or just opens */
    OPENS_HOW, /* likewise, with the flags in a struct open_how */
    VECTOR,    /* the buffer is an iovec array, and the length counts its entries */
    COPIES,    /* the data comes from another descriptor; offsets are pointers */
    CLONES,
    MAPS,
    PROTECTS,
    REFUSED, /* would hide I/O, so it fails with ENOSYS and the program falls back */
};

/* Arguments are numbered from 1, so that 0 says the call has no such argument. */
struct call {
    int number;
    enum op_kind kind;
    enum shape shape;
    uint8_t fd, path, source_fd, source, flags, buffer, length, offset, source_offset;
    int implied_flags;
    bool follows;
    /* Calls that can't matter are let through in the kernel, by one argument. */
    struct {
        uint8_t argument;
        uint32_t any_bit, equals;
    } only;
};

extern const struct call CALLS[];
extern const size_t CALL_COUNT;

/* The row at which the seccomp filter would stop this call, or NULL. */
const struct call *call_for(long number, const uint64_t arguments[6], bool with_reads);

/* The preload library marks the calls that it has seen, so that the guard's filter lets them through. The
 * mark is in bits that the kernel ignores: the upper half of the descriptor, or of an unused sixth argument.
 */
#define SEEN_MARK 0x6b697473
static inline int call_mark_argument(const struct call *call) {
    return call->fd ? call->fd : 6;
}

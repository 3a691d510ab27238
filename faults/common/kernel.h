/* System calls that go straight to the kernel, past libc.
 *
 * In the preload library, names such as `open`, `fcntl` and `syscall` lead to its own wrappers. Code that is
 * linked into it uses these functions instead, so that it never calls back up into itself. They return a
 * negative errno on failure, and leave `errno` alone. */
#pragma once
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>

#define LAST_ERRNO 4095

static inline long kernel_call(long number, const uint64_t arguments[6]) {
#if defined(__x86_64__)
    register uint64_t r10 __asm__("r10") = arguments[3];
    register uint64_t r8 __asm__("r8") = arguments[4];
    register uint64_t r9 __asm__("r9") = arguments[5];
    long result;
    __asm__ volatile("syscall"
                     : "=a"(result)
                     : "0"(number), "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(r10),
                       "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return result;
#else
    register uint64_t x8 __asm__("x8") = number;
    register uint64_t x0 __asm__("x0") = arguments[0];
    register uint64_t x1 __asm__("x1") = arguments[1];
    register uint64_t x2 __asm__("x2") = arguments[2];
    register uint64_t x3 __asm__("x3") = arguments[3];
    register uint64_t x4 __asm__("x4") = arguments[4];
    register uint64_t x5 __asm__("x5") = arguments[5];
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
#endif
}

/* Arguments that are left out are 0. */
#define KERNEL_CALL(name, ...) kernel_call(SYS_##name, (const uint64_t[6]){__VA_ARGS__})

/* Tells an errno from an address, which may look negative too. */
static inline bool kernel_failed(long result) {
    return result < 0 && result >= -LAST_ERRNO;
}

/* The descriptor is closed on exec. */
static inline int kernel_open(const char *path, int flags) {
    return KERNEL_CALL(openat, AT_FDCWD, (uintptr_t)path, flags | O_CLOEXEC);
}

static inline void kernel_close(int fd) {
    KERNEL_CALL(close, fd);
}

/* glibc has gettid() only since 2.30. */
static inline int kernel_thread_id(void) {
    return KERNEL_CALL(gettid, 0);
}

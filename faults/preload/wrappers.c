/* The functions of libc that are one system call each. On both architectures every argument is in a register,
 * variadic or not, so one signature serves them all. */
#include "intercept.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>

typedef long function(long, long, long, long, long, long);

#define WRAP(name, its_call, ...)                                                                            \
    static function *next_##name;                                                                            \
    __attribute__((constructor)) static void find_##name(void) {                                             \
        next_##name = dlsym(RTLD_NEXT, #name);                                                               \
    }                                                                                                        \
    EXPORTED function wrapped_##name __asm__(#name);                                                         \
    long wrapped_##name(long a, long b, long c, long d, long e, long f) {                                    \
        const uint64_t arguments[6] = {__VA_ARGS__};                                                         \
        const struct call *row = intercept_row(SYS_##its_call, arguments);                                   \
        return row || !next_##name ? intercept_call(row, SYS_##its_call, arguments)                          \
                                   : next_##name(a, b, c, d, e, f);                                          \
    }
#define WRAP_64(name, ...) WRAP(name, __VA_ARGS__) WRAP(name##64, __VA_ARGS__)
#define HERE AT_FDCWD
#define A (int)a
#define B (int)b
#define C (int)c
#define D (int)d
#define E (int)e

// clang-format off
WRAP(write, write, A, b, c)
WRAP_64(pwrite, pwrite64, A, b, c, d)
WRAP(writev, writev, A, b, C)
WRAP_64(pwritev, pwritev, A, b, C, d)
WRAP(pwritev2, pwritev2, A, b, C, d, 0, E)
WRAP(pwritev64v2, pwritev2, A, b, C, d, 0, E)
WRAP(send, sendto, A, b, c, D)
WRAP(sendto, sendto, A, b, c, D, e, (int)f)
WRAP(sendmsg, sendmsg, A, b, C)
WRAP_64(sendfile, sendfile, A, B, c, d)
WRAP(splice, splice, A, b, C, d, e, (int)f)
WRAP(copy_file_range, copy_file_range, A, b, C, d, e, (int)f)
WRAP(ioctl, ioctl, A, b, c)
WRAP_64(fallocate, fallocate, A, B, c, d)
WRAP_64(ftruncate, ftruncate, A, b)
WRAP_64(truncate, truncate, a, b)
WRAP(fsync, fsync, A)
WRAP(fdatasync, fdatasync, A)
WRAP(msync, msync, a, b, C)
WRAP(syncfs, syncfs, A)
WRAP(sync, sync, 0)
WRAP_64(mmap, mmap, a, b, C, D, E, f)
WRAP(mprotect, mprotect, a, b, C)
WRAP_64(open, openat, HERE, a, B, C)
WRAP_64(openat, openat, A, b, C, D)
WRAP_64(creat, openat, HERE, a, O_WRONLY | O_CREAT | O_TRUNC, B)
WRAP(__open_2, openat, HERE, a, B)
WRAP(__open64_2, openat, HERE, a, B)
WRAP(__openat_2, openat, A, b, C)
WRAP(__openat64_2, openat, A, b, C)
WRAP(mknod, mknodat, HERE, a, B, c)
WRAP(mknodat, mknodat, A, b, C, d)
WRAP(mkfifo, mknodat, HERE, a, B | S_IFIFO)
WRAP(mkfifoat, mknodat, A, b, C | S_IFIFO)
WRAP(mkdir, mkdirat, HERE, a, B)
WRAP(mkdirat, mkdirat, A, b, C)
WRAP(symlink, symlinkat, a, HERE, b)
WRAP(symlinkat, symlinkat, a, B, c)
WRAP(link, linkat, HERE, a, HERE, b)
WRAP(linkat, linkat, A, b, C, d, E)
WRAP(rename, renameat, HERE, a, HERE, b)
WRAP(renameat, renameat, A, b, C, d)
WRAP(renameat2, renameat2, A, b, C, d, E)
WRAP(unlink, unlinkat, HERE, a)
WRAP(unlinkat, unlinkat, A, b, C)
WRAP(rmdir, unlinkat, HERE, a, AT_REMOVEDIR)
WRAP(chmod, fchmodat, HERE, a, B)
WRAP(fchmod, fchmod, A, B)
WRAP(read, read, A, b, c)
WRAP(__read_chk, read, A, b, smaller(c, d))
WRAP_64(pread, pread64, A, b, c, d)
WRAP(__pread_chk, pread64, A, b, smaller(c, e), d)
WRAP(__pread64_chk, pread64, A, b, smaller(c, e), d)
WRAP(readv, readv, A, b, C)
WRAP_64(preadv, preadv, A, b, C, d)
WRAP(preadv2, preadv2, A, b, C, d, 0, E)
WRAP(preadv64v2, preadv2, A, b, C, d, 0, E)
WRAP(bind, bind, A, b, C)
WRAP(dup, dup, A)
WRAP(dup2, dup3, A, B)
WRAP(dup3, dup3, A, B, C)
WRAP(recvmsg, recvmsg, A, b, C)
WRAP(flock, flock, A, B)
WRAP_64(fcntl, fcntl, A, B, c)
// clang-format on

EXPORTED long wrapped_syscall(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");
long wrapped_syscall(long number, long a, long b, long c, long d, long e, long f) {
    return intercept(number, (const uint64_t[6]){a, b, c, d, e, f});
}

/* Stands in for the functions of libc that are one system call each. This is where most calls enter the
 * library, on their way to intercept.c.
 *
 * On both architectures every argument is in a register, variadic or not, so one signature serves them all.
 * Its parameters are `a` to `f`. The upper half of a register that holds an int may be anything, so the table
 * casts those. No wrapper follows a pointer. */
#include "export.h"
#include "intercept.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/syscall.h>

typedef long libc_function(long, long, long, long, long, long);

/* Defines the function `name`, which makes `system_call` with the remaining arguments. In C it is called
 * wrapped_NAME, and only its symbol is `name`, since libc's headers declare `name` with its true signature. A
 * call that needs no following goes to libc, or straight to the kernel if it comes before the constructors
 * have run. */
#define WRAP(name, system_call, ...)                                                                         \
    static libc_function *next_##name;                                                                       \
    __attribute__((constructor)) static void find_##name(void) {                                             \
        next_##name = dlsym(RTLD_NEXT, #name);                                                               \
    }                                                                                                        \
    EXPORTED libc_function wrapped_##name __asm__(#name);                                                    \
    long wrapped_##name(long a, long b, long c, long d, long e, long f) {                                    \
        const uint64_t arguments[6] = {__VA_ARGS__};                                                         \
        const struct call *row = intercept_row(SYS_##system_call, arguments);                                \
        if (!row && next_##name)                                                                             \
            return next_##name(a, b, c, d, e, f);                                                            \
        return intercept_call(row, SYS_##system_call, arguments);                                            \
    }

/* Defines the function under its large-file name too. */
#define WRAP_64(name, ...) WRAP(name, __VA_ARGS__) WRAP(name##64, __VA_ARGS__)

// clang-format off
WRAP(write, write, (int)a, b, c)
WRAP_64(pwrite, pwrite64, (int)a, b, c, d)
WRAP(writev, writev, (int)a, b, (int)c)
WRAP_64(pwritev, pwritev, (int)a, b, (int)c, d)
WRAP(pwritev2, pwritev2, (int)a, b, (int)c, d, 0, (int)e)
WRAP(pwritev64v2, pwritev2, (int)a, b, (int)c, d, 0, (int)e)
WRAP(send, sendto, (int)a, b, c, (int)d)
WRAP(sendto, sendto, (int)a, b, c, (int)d, e, (int)f)
WRAP(sendmsg, sendmsg, (int)a, b, (int)c)
WRAP(sendmmsg, sendmmsg, (int)a, b, (unsigned)c, (int)d)
WRAP_64(sendfile, sendfile, (int)a, (int)b, c, d)
WRAP(splice, splice, (int)a, b, (int)c, d, e, (int)f)
WRAP(copy_file_range, copy_file_range, (int)a, b, (int)c, d, e, (int)f)
WRAP(ioctl, ioctl, (int)a, b, c)
WRAP_64(fallocate, fallocate, (int)a, (int)b, c, d)
WRAP_64(ftruncate, ftruncate, (int)a, b)
WRAP_64(truncate, truncate, a, b)
WRAP(fsync, fsync, (int)a)
WRAP(fdatasync, fdatasync, (int)a)
WRAP(msync, msync, a, b, (int)c)
WRAP(syncfs, syncfs, (int)a)
WRAP(sync, sync, 0)
WRAP_64(mmap, mmap, a, b, (int)c, (int)d, (int)e, f)
WRAP(mprotect, mprotect, a, b, (int)c)
WRAP(pkey_mprotect, pkey_mprotect, a, b, (int)c, (int)d)
WRAP(madvise, madvise, a, b, (int)c)
WRAP_64(open, openat, AT_FDCWD, a, (int)b, (int)c)
WRAP_64(openat, openat, (int)a, b, (int)c, (int)d)
WRAP_64(creat, openat, AT_FDCWD, a, O_WRONLY | O_CREAT | O_TRUNC, (int)b)
WRAP(__open_2, openat, AT_FDCWD, a, (int)b)
WRAP(__open64_2, openat, AT_FDCWD, a, (int)b)
WRAP(__openat_2, openat, (int)a, b, (int)c)
WRAP(__openat64_2, openat, (int)a, b, (int)c)
WRAP(mknod, mknodat, AT_FDCWD, a, (int)b, c)
WRAP(mknodat, mknodat, (int)a, b, (int)c, d)
WRAP(mkfifo, mknodat, AT_FDCWD, a, (int)b | S_IFIFO)
WRAP(mkfifoat, mknodat, (int)a, b, (int)c | S_IFIFO)
WRAP(mkdir, mkdirat, AT_FDCWD, a, (int)b)
WRAP(mkdirat, mkdirat, (int)a, b, (int)c)
WRAP(symlink, symlinkat, a, AT_FDCWD, b)
WRAP(symlinkat, symlinkat, a, (int)b, c)
WRAP(link, linkat, AT_FDCWD, a, AT_FDCWD, b)
WRAP(linkat, linkat, (int)a, b, (int)c, d, (int)e)
WRAP(rename, renameat, AT_FDCWD, a, AT_FDCWD, b)
WRAP(renameat, renameat, (int)a, b, (int)c, d)
WRAP(renameat2, renameat2, (int)a, b, (int)c, d, (int)e)
WRAP(unlink, unlinkat, AT_FDCWD, a)
WRAP(unlinkat, unlinkat, (int)a, b, (int)c)
WRAP(rmdir, unlinkat, AT_FDCWD, a, AT_REMOVEDIR)
WRAP(chmod, fchmodat, AT_FDCWD, a, (int)b)
WRAP(fchmod, fchmod, (int)a, (int)b)
WRAP(chown, fchownat, AT_FDCWD, a, (int)b, (int)c)
WRAP(lchown, fchownat, AT_FDCWD, a, (int)b, (int)c, AT_SYMLINK_NOFOLLOW)
WRAP(fchown, fchown, (int)a, (int)b, (int)c)
WRAP(fchownat, fchownat, (int)a, b, (int)c, (int)d, (int)e)
WRAP(utimensat, utimensat, (int)a, b, c, (int)d)
WRAP(futimens, utimensat, (int)a, 0, b)
WRAP(setxattr, setxattr, a, b, c, d, (int)e)
WRAP(lsetxattr, lsetxattr, a, b, c, d, (int)e)
WRAP(fsetxattr, fsetxattr, (int)a, b, c, d, (int)e)
WRAP(removexattr, removexattr, a, b)
WRAP(lremovexattr, lremovexattr, a, b)
WRAP(fremovexattr, fremovexattr, (int)a, b)
WRAP(read, read, (int)a, b, c)
WRAP(__read_chk, read, (int)a, b, smaller(c, d))
WRAP_64(pread, pread64, (int)a, b, c, d)
WRAP(__pread_chk, pread64, (int)a, b, smaller(c, e), d)
WRAP(__pread64_chk, pread64, (int)a, b, smaller(c, e), d)
WRAP(readv, readv, (int)a, b, (int)c)
WRAP_64(preadv, preadv, (int)a, b, (int)c, d)
WRAP(preadv2, preadv2, (int)a, b, (int)c, d, 0, (int)e)
WRAP(preadv64v2, preadv2, (int)a, b, (int)c, d, 0, (int)e)
WRAP(close, close, (int)a)
WRAP(bind, bind, (int)a, b, (int)c)

/* These four are no operations. They are wrapped so that shortcut.c hears of new descriptors. */
WRAP(dup, dup, (int)a)
WRAP(dup2, dup3, (int)a, (int)b)
WRAP(dup3, dup3, (int)a, (int)b, (int)c)
WRAP(recvmsg, recvmsg, (int)a, b, (int)c)

WRAP(flock, flock, (int)a, (int)b)
WRAP_64(fcntl, fcntl, (int)a, (int)b, c)
// clang-format on

EXPORTED long wrapped_syscall(long number, long a, long b, long c, long d, long e, long f) __asm__("syscall");
long wrapped_syscall(long number, long a, long b, long c, long d, long e, long f) {
    return intercept(number, (const uint64_t[6]){a, b, c, d, e, f});
}

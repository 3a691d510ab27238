/* The rows of the table of system calls. If a call has several rows, the first that applies wins. */
#include "calls.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/mman.h>

/* Older headers lack these, which have the same numbers on every architecture. */
#ifndef SYS_fchmodat2
#define SYS_fchmodat2 452
#endif
#ifndef SYS_setxattrat
#define SYS_setxattrat 463
#define SYS_removexattrat 466
#endif
#ifndef SYS_file_setattr
#define SYS_file_setattr 469
#endif

/* The headers of these ioctls are seldom installed. XFS began the first five, and every file system has
 * them. */
#define RESERVE_SPACE 0x40305828
#define RESERVE_SPACE_64 0x4030582a
#define UNRESERVE_SPACE 0x40305829
#define UNRESERVE_SPACE_64 0x4030582b
#define ZERO_RANGE 0x40305839
#define EXT4_MOVE_EXTENTS 0xc028660f
#define XFS_EXCHANGE_RANGE 0x40285881
#define XFS_COMMIT_RANGE 0x40585883
#define ENABLE_VERITY 0x40806685
#define EXT4_SET_VERSION 0x40086604
#define BTRFS_MAKE_SNAPSHOT 0x50009417
#define BTRFS_MAKE_SUBVOLUME 0x5000940e
#define BTRFS_MAKE_SUBVOLUME_2 0x50009418
#define BTRFS_REMOVE_SUBVOLUME 0x5000940f
#define BTRFS_REMOVE_SUBVOLUME_2 0x5000943f

/* A file that is open for writing can be changed later without a path, so the fence must see the open. */
#define CHANGING_OPEN (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)
#define CHANGES_A_MOUNT (MS_REMOUNT | MS_PRIVATE | MS_SLAVE | MS_SHARED | MS_UNBINDABLE)
#define PUNCHES_HOLE (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)
#define IOCTL(request) .fd = 1, .only = {2, .equals = request}
#define CALL(name, op, ...) {.number = SYS_##name, .kind = OP_##op, __VA_ARGS__}

// clang-format off
const struct call CALLS[] = {
    CALL(write, WRITE, .fd = 1, .buffer = 2, .length = 3),
    CALL(pwrite64, WRITE, .fd = 1, .buffer = 2, .length = 3, .offset = 4),
    CALL(writev, WRITE, .shape = VECTOR, .fd = 1, .buffer = 2, .length = 3),
    CALL(pwritev, WRITE, .shape = VECTOR, .fd = 1, .buffer = 2, .length = 3, .offset = 4),
    CALL(pwritev2, WRITE, .shape = VECTOR, .fd = 1, .buffer = 2, .length = 3, .offset = 4, .flags = 6),
    CALL(sendto, WRITE, .fd = 1),
    CALL(sendmsg, WRITE, .fd = 1),
    CALL(sendmmsg, WRITE, .fd = 1),
    CALL(sendfile, WRITE, .shape = COPIES, .fd = 1, .source_fd = 2, .source_offset = 3, .length = 4),
    CALL(splice, WRITE, .shape = COPIES, .source_fd = 1, .source_offset = 2, .fd = 3, .offset = 4, .length = 5),
    CALL(copy_file_range, WRITE, .shape = COPIES, .source_fd = 1, .source_offset = 2, .fd = 3, .offset = 4, .length = 5),
    CALL(ioctl, WRITE, .shape = CLONES, .fd = 1, .source_fd = 3, .only = {2, .equals = FICLONE}),
    CALL(ioctl, WRITE, .shape = CLONES, .fd = 1, .buffer = 3, .only = {2, .equals = FICLONERANGE}),
    CALL(fallocate, FALLOCATE, .fd = 1, .flags = 2, .offset = 3, .length = 4),
    CALL(ioctl, FALLOCATE, IOCTL(RESERVE_SPACE), .buffer = 3, .implied_flags = FALLOC_FL_KEEP_SIZE),
    CALL(ioctl, FALLOCATE, IOCTL(RESERVE_SPACE_64), .buffer = 3, .implied_flags = FALLOC_FL_KEEP_SIZE),
    CALL(ioctl, FALLOCATE, IOCTL(UNRESERVE_SPACE), .buffer = 3, .implied_flags = PUNCHES_HOLE),
    CALL(ioctl, FALLOCATE, IOCTL(UNRESERVE_SPACE_64), .buffer = 3, .implied_flags = PUNCHES_HOLE),
    CALL(ioctl, FALLOCATE, IOCTL(ZERO_RANGE), .buffer = 3, .implied_flags = FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE),
    CALL(madvise, FALLOCATE, .buffer = 1, .length = 2, .only = {3, .equals = MADV_REMOVE}, .implied_flags = PUNCHES_HOLE),
    CALL(ftruncate, TRUNCATE, .fd = 1, .length = 2),
    CALL(truncate, TRUNCATE, .path = 1, .length = 2, .follows = true),
    CALL(fsync, FSYNC, .fd = 1),
    CALL(fdatasync, FDATASYNC, .fd = 1),
    CALL(msync, MSYNC, .buffer = 1, .length = 2, .only = {3, .any_bit = MS_SYNC}),
    CALL(syncfs, SYNC, .fd = 1),
    CALL(sync, SYNC, .fd = 0),
    CALL(mmap, STORE, .shape = MAPS, .flags = 3, .fd = 5, .only = {4, .any_bit = MAP_SHARED}),
    CALL(mprotect, STORE, .shape = PROTECTS, .buffer = 1, .length = 2, .only = {3, .any_bit = PROT_WRITE}),
    CALL(pkey_mprotect, STORE, .shape = PROTECTS, .buffer = 1, .length = 2, .only = {3, .any_bit = PROT_WRITE}),
    CALL(openat, CREATE, .shape = OPENS, .fd = 1, .path = 2, .flags = 3, .only = {3, .any_bit = CHANGING_OPEN}),
    CALL(openat2, CREATE, .shape = OPENS_HOW, .fd = 1, .path = 2, .buffer = 3),
    CALL(mknodat, CREATE, .fd = 1, .path = 2),
    CALL(mkdirat, MKDIR, .fd = 1, .path = 2),
    CALL(symlinkat, SYMLINK, .source = 1, .fd = 2, .path = 3),
    CALL(linkat, LINK, .source_fd = 1, .source = 2, .fd = 3, .path = 4, .flags = 5),
    CALL(renameat, RENAME, .source_fd = 1, .source = 2, .fd = 3, .path = 4),
    CALL(renameat2, RENAME, .source_fd = 1, .source = 2, .fd = 3, .path = 4, .flags = 5),
    CALL(unlinkat, UNLINK, .fd = 1, .path = 2, .flags = 3),
    CALL(fchmod, CHMOD, .fd = 1),
    CALL(fchmodat, CHMOD, .fd = 1, .path = 2, .follows = true),
    CALL(fchmodat2, CHMOD, .fd = 1, .path = 2, .flags = 4, .follows = true),
    CALL(fchown, CHOWN, .fd = 1, .owner = 2),
    CALL(fchownat, CHOWN, .fd = 1, .path = 2, .owner = 3, .flags = 5, .follows = true),
    CALL(utimensat, UTIME, .fd = 1, .path = 2, .buffer = 3, .flags = 4, .follows = true),
    CALL(setxattr, SETXATTR, .path = 1, .follows = true),
    CALL(lsetxattr, SETXATTR, .path = 1),
    CALL(fsetxattr, SETXATTR, .fd = 1),
    CALL(setxattrat, SETXATTR, .fd = 1, .path = 2, .flags = 3, .follows = true),
    CALL(removexattr, SETXATTR, .path = 1, .follows = true),
    CALL(lremovexattr, SETXATTR, .path = 1),
    CALL(fremovexattr, SETXATTR, .fd = 1),
    CALL(removexattrat, SETXATTR, .fd = 1, .path = 2, .flags = 3, .follows = true),
#ifdef SYS_open /* aarch64 has only the *at forms of these. */
    CALL(open, CREATE, .shape = OPENS, .path = 1, .flags = 2, .only = {2, .any_bit = CHANGING_OPEN}),
    CALL(creat, CREATE, .shape = OPENS, .path = 1, .implied_flags = O_CREAT | O_TRUNC),
    CALL(mknod, CREATE, .path = 1),
    CALL(mkdir, MKDIR, .path = 1),
    CALL(symlink, SYMLINK, .source = 1, .path = 2),
    CALL(link, LINK, .source = 1, .path = 2),
    CALL(rename, RENAME, .source = 1, .path = 2),
    CALL(unlink, UNLINK, .path = 1),
    CALL(rmdir, UNLINK, .path = 1, .implied_flags = AT_REMOVEDIR),
    CALL(chmod, CHMOD, .path = 1, .follows = true),
    CALL(chown, CHOWN, .path = 1, .owner = 2, .follows = true),
    CALL(lchown, CHOWN, .path = 1, .owner = 2),
    CALL(utime, UTIME, .path = 1, .buffer = 2, .follows = true),
    CALL(utimes, UTIME, .path = 1, .buffer = 2, .follows = true),
    CALL(futimesat, UTIME, .fd = 1, .path = 2, .buffer = 3, .follows = true),
    CALL(open, OPEN, .shape = OPENS, .path = 1, .flags = 2),
#endif
    CALL(openat, OPEN, .shape = OPENS, .fd = 1, .path = 2, .flags = 3),
    CALL(read, READ, .fd = 1, .buffer = 2, .length = 3),
    CALL(pread64, READ, .fd = 1, .buffer = 2, .length = 3, .offset = 4),
    CALL(readv, READ, .shape = VECTOR, .fd = 1, .buffer = 2, .length = 3),
    CALL(preadv, READ, .shape = VECTOR, .fd = 1, .buffer = 2, .length = 3, .offset = 4),
    CALL(preadv2, READ, .shape = VECTOR, .fd = 1, .buffer = 2, .length = 3, .offset = 4),
    CALL(close, CLOSE, .fd = 1),
    CALL(flock, LOCK, .fd = 1),
    CALL(fcntl, LOCK, .fd = 1, .only = {2, .equals = F_SETLK}),
    CALL(fcntl, LOCK, .fd = 1, .only = {2, .equals = F_SETLKW}),
    CALL(fcntl, LOCK, .fd = 1, .only = {2, .equals = F_OFD_SETLK}),
    CALL(fcntl, LOCK, .fd = 1, .only = {2, .equals = F_OFD_SETLKW}),
    CALL(statfs, UNKNOWN, .shape = DESCRIBES_DISK, .path = 1, .buffer = 2, .follows = true),
    CALL(fstatfs, UNKNOWN, .shape = DESCRIBES_DISK, .fd = 1, .buffer = 2),
    CALL(bind, SPECIAL, .fd = 1, .buffer = 2, .length = 3),
    CALL(io_uring_setup, UNKNOWN, .shape = SUBMITS, .name = "io_uring"),
    CALL(io_uring_register, UNKNOWN, .shape = SUBMITS, .name = "io_uring"),
    CALL(io_uring_enter, UNKNOWN, .shape = SUBMITS, .name = "io_uring", .only = {2, .any_bit = UINT32_MAX}),
    CALL(io_setup, UNKNOWN, .shape = SUBMITS, .name = "Linux AIO"),
    CALL(io_submit, UNKNOWN, .shape = SUBMITS, .name = "Linux AIO"),
    CALL(io_getevents, UNKNOWN, .shape = SUBMITS, .name = "Linux AIO"),
    CALL(io_pgetevents, UNKNOWN, .shape = SUBMITS, .name = "Linux AIO"),
    CALL(io_destroy, UNKNOWN, .shape = SUBMITS, .name = "Linux AIO"),
    CALL(ioctl, UNKNOWN, .shape = OPAQUE, IOCTL(EXT4_MOVE_EXTENTS), .name = "EXT4_IOC_MOVE_EXT"),
    CALL(ioctl, UNKNOWN, .shape = OPAQUE, IOCTL(XFS_EXCHANGE_RANGE), .name = "XFS_IOC_EXCHANGE_RANGE"),
    CALL(ioctl, UNKNOWN, .shape = OPAQUE, IOCTL(XFS_COMMIT_RANGE), .name = "XFS_IOC_COMMIT_RANGE"),
    CALL(ioctl, UNKNOWN, .shape = REFUSED, IOCTL(FS_IOC_SETFLAGS), .name = "chattr's flags"),
    CALL(ioctl, UNKNOWN, .shape = REFUSED, IOCTL(FS_IOC_FSSETXATTR), .name = "chattr's flags"),
    CALL(file_setattr, UNKNOWN, .shape = REFUSED, .name = "chattr's flags"),
    CALL(ioctl, UNKNOWN, .shape = REFUSED, IOCTL(ENABLE_VERITY), .name = "fs-verity"),
    CALL(ioctl, UNKNOWN, .shape = REFUSED, IOCTL(FS_IOC_SETVERSION), .name = "a file's generation number"),
    CALL(ioctl, UNKNOWN, .shape = REFUSED, IOCTL(EXT4_SET_VERSION), .name = "a file's generation number"),
    CALL(ioctl, UNKNOWN, .shape = REFUSED, IOCTL(FS_IOC_SET_ENCRYPTION_POLICY), .name = "fscrypt"),
    CALL(ioctl, UNKNOWN, .shape = REFUSED, IOCTL(BTRFS_MAKE_SNAPSHOT), .name = "subvolumes"),
    CALL(ioctl, UNKNOWN, .shape = REFUSED, IOCTL(BTRFS_MAKE_SUBVOLUME), .name = "subvolumes"),
    CALL(ioctl, UNKNOWN, .shape = REFUSED, IOCTL(BTRFS_MAKE_SUBVOLUME_2), .name = "subvolumes"),
    CALL(ioctl, UNKNOWN, .shape = REFUSED, IOCTL(BTRFS_REMOVE_SUBVOLUME), .name = "subvolumes"),
    CALL(ioctl, UNKNOWN, .shape = REFUSED, IOCTL(BTRFS_REMOVE_SUBVOLUME_2), .name = "subvolumes"),
    CALL(mount, UNKNOWN, .shape = MOUNTS, .path = 2, .only = {4, .no_bit = CHANGES_A_MOUNT}),
    CALL(move_mount, UNKNOWN, .shape = MOUNTS, .fd = 3, .path = 4),
    CALL(open_by_handle_at, UNKNOWN, .shape = REFUSED, .only = {3, .any_bit = CHANGING_OPEN}, .name = "open_by_handle_at for writing"),
};
// clang-format on
const size_t CALL_COUNT = sizeof CALLS / sizeof *CALLS;

static bool row_applies(const struct call *call, const uint64_t arguments[6]) {
    if (!call->only.argument)
        return true;
    uint32_t value = arguments[call->only.argument - 1];
    if (call->only.any_bit)
        return (value & call->only.any_bit) != 0;
    if (call->only.no_bit)
        return (value & call->only.no_bit) == 0;
    return value == call->only.equals;
}

const struct call *call_for(long number, const uint64_t arguments[6], uint32_t looks) {
    for (const struct call *call = CALLS; call < CALLS + CALL_COUNT; call++) {
        if (call->number != number)
            continue;
        if ((!op_only_looks(call->kind) || kind_is_in(call->kind, looks)) && row_applies(call, arguments))
            return call;
    }
    return NULL;
}

bool call_needs_fence(const struct call *call) {
    if (call->shape == SUBMITS) /* Linux AIO acts only on descriptors. */
        return call->number == SYS_io_uring_setup || call->number == SYS_io_uring_enter;
    if (call->kind == OP_TRUNCATE)
        return call->path != 0;
    return call->shape == REFUSED || call->shape == MOUNTS || call->kind == OP_SPECIAL ||
           kind_is_in(call->kind, KINDS_THAT_CHANGE_NAMES | KINDS_THAT_SET_ATTRIBUTES);
}

"""The daemon's file system: it does to the real directory what is asked of the mount.

When an open file loses its name, libfuse renames it to a hidden name, and unlinks that at the last close. The program
did neither, so neither may reach the real directory, where it would be recorded. The file is unlinked at once instead,
and from then on reached through its descriptor.
"""

import ctypes
import os
import stat
from dataclasses import dataclass
from typing import Protocol

from chaoskit.interpose.fuse import locks
from chaoskit.interpose.fuse.binding import ENCODING, Opcode, request
from chaoskit.interpose.kernel import checked, fallocate, write_synchronously

HIDDEN_PREFIX = b".fuse_hidden"
# The real file is opened without these, since the kernel gives each write its own offset and flags.
_PER_WRITE_FLAGS = os.O_APPEND | os.O_SYNC | os.O_DIRECT
_STATUS_FIELDS = ("st_mode", "st_ino", "st_nlink", "st_uid", "st_gid", "st_size", "st_blocks", "st_blksize", "st_rdev")
_TIME_FIELDS = ("st_atime", "st_mtime", "st_ctime")
_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_libc = ctypes.CDLL(None, use_errno=True)


class FileInfo(Protocol):
    """This is the part of libfuse's `struct fuse_file_info` that is used here."""

    fh: int  # The handle of an open file is the descriptor of the real one.
    flags: int
    direct_io: int
    writepage: int
    lock_owner: int


@dataclass(frozen=True)
class _FailedRead:
    offset: int
    error: OSError


@dataclass
class _OpenFile:
    fd: int
    path: bytes  # This follows renames, so it is the path by which libfuse knows the file now.
    bypasses_cache: bool
    # The kernel follows a synchronous write through its cache with an fsync, which the program did not ask for.
    expects_kernel_fsync: bool = False
    failed_read: _FailedRead | None = None


def is_hidden(path: bytes) -> bool:
    return os.path.basename(path).startswith(HIDDEN_PREFIX)


def _sync(fd: int, data_only: int) -> None:
    if data_only:
        os.fdatasync(fd)
    else:
        os.fsync(fd)


def _directory_entry(name: str, inode: int, *, is_directory: bool) -> tuple[str, dict[str, int], int]:
    """Makes an entry as fusepy takes it. A mode of 0 leaves the type unknown, and an offset of 0 lists all at once."""
    mode = stat.S_IFDIR if is_directory else 0
    return os.fsencode(name).decode(ENCODING), {"st_ino": inode, "st_mode": mode}, 0


class Passthrough:
    """Carries out fusepy's operations on the real directory `root`.

    `real_path`, `usable_fd`, `hide_open_file` and `drop_range_locks` are hooks, which nfs.py overrides. Every other
    public method is an operation that fusepy calls.
    """

    # These ask fusepy and libfuse for nanoseconds, for calls on open files that have no path, and for UTIME_OMIT.
    use_ns = True
    flag_nullpath_ok = True
    flag_utime_omit_ok = True

    def __init__(self, root: bytes) -> None:
        self.root = root
        self._open_files: dict[int, _OpenFile] = {}
        self._range_locks = locks.RangeLocks(self.drop_range_locks)

    def __call__(self, name: str, *arguments: object) -> object:
        """fusepy calls each operation through this, which turns its paths back into bytes."""
        encoded = (argument.encode(ENCODING) if isinstance(argument, str) else argument for argument in arguments)
        return getattr(self, name)(*encoded)

    def real_path(self, path: bytes) -> bytes:
        """Gives the path outside the mount. For a hidden file that is a link in /proc, which has to be followed."""
        open_file = self._open_file_at(path) if is_hidden(path) else None
        return b"/proc/self/fd/%d" % open_file.fd if open_file else self.root + path

    def usable_fd(self, fd: int) -> int:
        """Passes on a descriptor that is about to be used, or raises the error that its use should give."""
        return fd

    def hide_open_file(self, path: bytes, hidden_path: bytes) -> None:
        """Is called in place of libfuse's rename to a hidden name, during an unlink or a rename over the file."""
        # During a rename there is nothing to do: the real rename follows, and replaces the file in one step.
        if request.opcode == Opcode.UNLINK:
            os.unlink(self.real_path(path))

    def drop_range_locks(self, fd: int) -> None:
        """Ends the locks that one owner has on a file, by closing the descriptor that holds them."""
        os.close(fd)

    def init(self, path: bytes) -> None:
        os.write(1, b"ready\n")

    def _open_file_at(self, path: bytes) -> _OpenFile | None:
        # The values are copied, since other threads open and close files meanwhile.
        return next((open_file for open_file in list(self._open_files.values()) if open_file.path == path), None)

    def _status(self, path: bytes, file: FileInfo | None) -> os.stat_result:
        if file:
            return os.fstat(self.usable_fd(file.fh))
        try:
            return os.stat(self.real_path(path), follow_symlinks=is_hidden(path))
        except FileNotFoundError:
            # An fstat arrives without its handle. If the file was removed behind the mount, only a handle reaches it.
            open_file = self._open_file_at(path)
            if request.opcode != Opcode.GETATTR or open_file is None:
                raise
            return os.fstat(self.usable_fd(open_file.fd))

    def getattr(self, path: bytes, file: FileInfo | None = None) -> dict[str, int]:
        status = self._status(path, file)
        fields = {name: getattr(status, name) for name in _STATUS_FIELDS}
        fields |= {name: getattr(status, f"{name}_ns") for name in _TIME_FIELDS}
        if path and is_hidden(path):
            fields["st_nlink"] += 1  # libfuse takes one off for the hidden name.
        return fields

    def statfs(self, path: bytes) -> dict[str, int]:
        status = os.statvfs(self.root)
        return {name: getattr(status, name) for name in dir(status) if name.startswith("f_") and name != "f_fsid"}

    def readlink(self, path: bytes) -> str:
        return os.readlink(self.real_path(path)).decode(ENCODING)

    def opendir(self, path: bytes) -> int:
        return os.open(self.real_path(path), os.O_RDONLY | os.O_DIRECTORY)

    def readdir(self, path: bytes, fd: int) -> list[tuple[str, dict[str, int], int]]:
        listing = [_directory_entry(name, 1, is_directory=True) for name in (".", "..")]
        with os.scandir(fd) as entries:
            for entry in entries:
                is_directory = entry.is_dir(follow_symlinks=False)
                listing.append(_directory_entry(entry.name, entry.inode(), is_directory=is_directory))
        return listing

    def fsyncdir(self, path: bytes, data_only: int, fd: int) -> None:
        _sync(fd, data_only)

    def releasedir(self, path: bytes, fd: int) -> None:
        os.close(fd)

    def _give_to_caller(self, path: bytes) -> None:
        """A new file belongs to whoever asked for it. Only a daemon that runs as root can see to that."""
        if os.geteuid() == 0 and request.uid != 0:
            os.lchown(self.real_path(path), request.uid, request.gid)

    def mkdir(self, path: bytes, mode: int) -> None:
        os.mkdir(self.real_path(path), mode)
        self._give_to_caller(path)

    def mknod(self, path: bytes, mode: int, device: int) -> None:
        os.mknod(self.real_path(path), mode, device)
        self._give_to_caller(path)

    def symlink(self, path: bytes, target: bytes) -> None:
        os.symlink(target, self.real_path(path))
        self._give_to_caller(path)

    def link(self, path: bytes, source: bytes) -> None:
        os.link(self.real_path(source), self.real_path(path), follow_symlinks=False)

    def rmdir(self, path: bytes) -> None:
        os.rmdir(self.real_path(path))

    def unlink(self, path: bytes) -> None:
        if not is_hidden(path):
            os.unlink(self.real_path(path))

    def rename(self, source: bytes, path: bytes) -> None:
        if is_hidden(path):
            self.hide_open_file(source, path)
        else:
            os.rename(self.real_path(source), self.real_path(path))
        for open_file in list(self._open_files.values()):
            if open_file.path == source or open_file.path.startswith(source + b"/"):
                open_file.path = path + open_file.path.removeprefix(source)

    def chmod(self, path: bytes, mode: int) -> None:
        os.chmod(self.real_path(path), mode)

    def chown(self, path: bytes, uid: int, gid: int) -> None:
        os.chown(self.real_path(path), uid, gid, follow_symlinks=is_hidden(path))

    def utimens(self, path: bytes, times: object) -> None:
        flags = 0 if is_hidden(path) else _AT_SYMLINK_NOFOLLOW
        checked(_libc.utimensat(_AT_FDCWD, self.real_path(path), times, flags))

    def truncate(self, path: bytes, length: int, file: FileInfo | None = None) -> None:
        os.truncate(self.usable_fd(file.fh) if file else self.real_path(path), length)

    def open(self, path: bytes, file: FileInfo, mode: int = 0) -> None:
        file.fh = os.open(self.real_path(path), file.flags & ~_PER_WRITE_FLAGS, mode)
        # The page cache cuts a write in two at its first partial page. It is needed only for mappings and overwrites,
        # so a file that is opened just to be filled or appended to bypasses it.
        is_write_only = file.flags & os.O_ACCMODE == os.O_WRONLY
        bypasses_cache = is_write_only and (bool(file.flags & os.O_APPEND) or os.fstat(file.fh).st_size == 0)
        file.direct_io = bypasses_cache
        self._open_files[file.fh] = _OpenFile(file.fh, path, bypasses_cache)

    def create(self, path: bytes, mode: int, file: FileInfo) -> None:
        self.open(path, file, mode)
        self._give_to_caller(path)

    def read(self, path: bytes, size: int, offset: int, file: FileInfo) -> bytes:
        """Gives each error twice, because the kernel drops an error that it meets in read-ahead, and asks again."""
        open_file = self._open_files[file.fh]
        previous_failure = open_file.failed_read
        open_file.failed_read = None
        if previous_failure and previous_failure.offset == offset:
            raise previous_failure.error
        try:
            return os.pread(self.usable_fd(file.fh), size, offset)
        except OSError as error:
            open_file.failed_read = _FailedRead(offset, error)
            raise

    def write(self, path: bytes, data: bytes, offset: int, file: FileInfo) -> int:
        fd = self.usable_fd(file.fh)
        # A page that the kernel writes back from a mapping is not synchronous, however the file was opened.
        is_synchronous = bool(file.flags & os.O_DSYNC) and not file.writepage
        written = write_synchronously(fd, data, offset) if is_synchronous else os.pwrite(fd, data, offset)
        open_file = self._open_files[file.fh]
        open_file.expects_kernel_fsync = is_synchronous and not open_file.bypasses_cache
        return written

    def fallocate(self, path: bytes, mode: int, offset: int, length: int, file: FileInfo) -> None:
        fallocate(self.usable_fd(file.fh), mode, offset, length)

    def fsync(self, path: bytes, data_only: int, file: FileInfo) -> None:
        open_file = self._open_files[file.fh]
        if open_file.expects_kernel_fsync:
            open_file.expects_kernel_fsync = False
        else:
            _sync(self.usable_fd(file.fh), data_only)

    def flush(self, path: bytes, file: FileInfo) -> None:
        """Is called at each close of a descriptor. Nothing is buffered here, so there is nothing to do."""

    def release(self, path: bytes, file: FileInfo) -> None:
        os.close(self._open_files.pop(file.fh).fd)

    def flock(self, path: bytes, file: FileInfo, operation: int) -> None:
        locks.flock(file.fh, operation)

    def lock(self, path: bytes, file: FileInfo, command: int, lock_address: int) -> None:
        self._range_locks.apply(file.fh, file.lock_owner, command, lock_address)

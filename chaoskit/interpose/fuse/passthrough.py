"""The daemon's file system: it does to the real directory what is asked of the mount.

When an open file loses its name, libfuse renames it to a hidden name, and unlinks that at the last close. The program
did neither, so neither may reach the real directory, where it would be recorded. The file is unlinked at once instead,
and from then on reached through its descriptor.
"""

import ctypes
import os
import stat
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Protocol

from chaoskit.core.op import Flag, Kind, Op
from chaoskit.interpose.fuse import locks
from chaoskit.interpose.fuse.binding import ENCODING, Opcode, request
from chaoskit.interpose.fuse.journal import Journal
from chaoskit.interpose.kernel import checked, fallocate, write_synchronously

HIDDEN_PREFIX = b".fuse_hidden"
# The real file is opened without these, since the kernel gives each write its own offset and flags.
_PER_WRITE_FLAGS = os.O_APPEND | os.O_SYNC | os.O_DIRECT
_STATUS_FIELDS = ("st_mode", "st_ino", "st_nlink", "st_uid", "st_gid", "st_size", "st_blocks", "st_blksize", "st_rdev")
_TIME_FIELDS = ("st_atime", "st_mtime", "st_ctime")
_FALLOC_KEEP_SIZE = 0x1
_FALLOC_ZEROES = 0x2 | 0x10  # These are FALLOC_FL_PUNCH_HOLE and FALLOC_FL_ZERO_RANGE.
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


def _directory_entry(name: str, inode: int, *, is_directory: bool) -> tuple[str, dict[str, int], int]:
    """Makes an entry as fusepy takes it. A mode of 0 leaves the type unknown, and an offset of 0 lists all at once."""
    mode = stat.S_IFDIR if is_directory else 0
    return os.fsencode(name).decode(ENCODING), {"st_ino": inode, "st_mode": mode}, 0


class Passthrough:
    """Carries out fusepy's operations on the real directory `root`.

    `real_path`, `usable_fd`, `hide_open_file` and `drop_range_locks` are hooks, which nfs.py overrides. `revoke` and
    `remove` serve power.py and nfs.py. Every other public method is an operation that fusepy calls.
    """

    # These ask fusepy and libfuse for nanoseconds, for calls on open files that have no path, and for UTIME_OMIT.
    use_ns = True
    flag_nullpath_ok = True
    flag_utime_omit_ok = True

    def __init__(self, root: bytes, journal: Journal) -> None:
        self.root = root
        self.journal = journal
        self._directory_fds: set[int] = set()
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
            self.remove(path)

    def remove(self, path: bytes) -> None:
        with self.journal.naming(Kind.UNLINK, self.real_path(path)):
            os.unlink(self.real_path(path))

    def revoke(self) -> list[int]:
        """Cuts each open handle off from its file, which ends its locks. Gives the handles, which stay taken."""
        handles = [*self._open_files, *self._directory_fds]
        for open_file in list(self._open_files.values()):
            open_file.path = b""
        locks.disconnect([*handles, *self._range_locks.retire_all()])
        return handles

    def drop_range_locks(self, fd: int) -> None:
        """Ends the locks that one owner has on a file, by closing the descriptor that holds them."""
        locks.close_unseen(fd)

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
        fd = os.open(self.real_path(path), os.O_RDONLY | os.O_DIRECTORY)
        self._directory_fds.add(fd)
        return fd

    def readdir(self, path: bytes, fd: int) -> list[tuple[str, dict[str, int], int]]:
        listing = [_directory_entry(name, 1, is_directory=True) for name in (".", "..")]
        with os.scandir(fd) as entries:
            for entry in entries:
                is_directory = entry.is_dir(follow_symlinks=False)
                listing.append(_directory_entry(entry.name, entry.inode(), is_directory=is_directory))
        return listing

    def fsyncdir(self, path: bytes, data_only: int, fd: int) -> None:
        self._sync(fd, data_only)

    def _sync(self, fd: int, data_only: int) -> None:
        with self.journal.syncing(fd, Kind.FDATASYNC if data_only else Kind.FSYNC):
            (os.fdatasync if data_only else os.fsync)(fd)

    def releasedir(self, path: bytes, fd: int) -> None:
        self._directory_fds.remove(fd)
        os.close(fd)

    def _give_to_caller(self, path: bytes) -> None:
        """A new file belongs to whoever asked for it. Only a daemon that runs as root can see to that."""
        if os.geteuid() == 0 and request.uid != 0:
            os.lchown(self.real_path(path), request.uid, request.gid)

    def mkdir(self, path: bytes, mode: int) -> None:
        with self.journal.naming(Kind.MKDIR, self.real_path(path)):
            os.mkdir(self.real_path(path), mode)
        self._give_to_caller(path)

    def mknod(self, path: bytes, mode: int, device: int) -> None:
        with self.journal.naming(Kind.CREATE, self.real_path(path)):
            os.mknod(self.real_path(path), mode, device)
        self._give_to_caller(path)

    def symlink(self, path: bytes, target: bytes) -> None:
        with self.journal.naming(Kind.SYMLINK, self.real_path(path)):
            os.symlink(target, self.real_path(path))
        self._give_to_caller(path)

    def link(self, path: bytes, source: bytes) -> None:
        with self.journal.naming(Kind.LINK, self.real_path(path)):
            os.link(self.real_path(source), self.real_path(path), follow_symlinks=False)

    def rmdir(self, path: bytes) -> None:
        with self.journal.naming(Kind.RMDIR, self.real_path(path)):
            os.rmdir(self.real_path(path))

    def unlink(self, path: bytes) -> None:
        if not is_hidden(path):
            self.remove(path)

    def rename(self, source: bytes, path: bytes) -> None:
        if is_hidden(path):
            self.hide_open_file(source, path)
        else:
            with self.journal.naming(Kind.RENAME, self.real_path(path), self.real_path(source)):
                os.rename(self.real_path(source), self.real_path(path))
        for open_file in list(self._open_files.values()):
            if open_file.path == source or open_file.path.startswith(source + b"/"):
                open_file.path = path + open_file.path.removeprefix(source)

    def chmod(self, path: bytes, mode: int) -> None:
        with self.journal.naming(Kind.CHMOD, self.real_path(path)):
            os.chmod(self.real_path(path), mode)

    def chown(self, path: bytes, uid: int, gid: int) -> None:
        with self.journal.naming(Kind.CHOWN, self.real_path(path)):
            os.chown(self.real_path(path), uid, gid, follow_symlinks=is_hidden(path))

    def utimens(self, path: bytes, times: object) -> None:
        flags = 0 if is_hidden(path) else _AT_SYMLINK_NOFOLLOW
        with self.journal.naming(Kind.UTIME, self.real_path(path)):
            checked(_libc.utimensat(_AT_FDCWD, self.real_path(path), times, flags))

    def truncate(self, path: bytes, length: int, file: FileInfo | None = None) -> None:
        real_file = self.usable_fd(file.fh) if file else self.real_path(path)
        with self.journal.changing(real_file, Op(Kind.TRUNCATE, length=length)):
            os.truncate(real_file, length)

    def open(self, path: bytes, file: FileInfo) -> None:
        with (
            self.journal.changing(self.real_path(path), Op(Kind.TRUNCATE)) if file.flags & os.O_TRUNC else nullcontext()
        ):
            self._open(path, file, 0)

    def _open(self, path: bytes, file: FileInfo, mode: int) -> None:
        file.fh = os.open(self.real_path(path), file.flags & ~_PER_WRITE_FLAGS, mode)
        # The page cache cuts a write in two at its first partial page. It is needed only for mappings and overwrites,
        # so a file that is opened just to be filled or appended to bypasses it.
        is_write_only = file.flags & os.O_ACCMODE == os.O_WRONLY
        bypasses_cache = is_write_only and (bool(file.flags & os.O_APPEND) or os.fstat(file.fh).st_size == 0)
        file.direct_io = bypasses_cache
        self._open_files[file.fh] = _OpenFile(file.fh, path, bypasses_cache)

    def create(self, path: bytes, mode: int, file: FileInfo) -> None:
        with self.journal.naming(Kind.CREATE, self.real_path(path)):
            self._open(path, file, mode)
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
        op = Op(Kind.WRITE, offset=offset, length=len(data), buffer=data, flags=Flag.SYNCED if is_synchronous else 0)
        if is_synchronous and file.flags & os.O_SYNC == os.O_SYNC:
            op.flags |= Flag.WITH_METADATA
        with self.journal.changing(fd, op):
            op.data_bytes = write_synchronously(fd, data, offset) if is_synchronous else os.pwrite(fd, data, offset)
        open_file = self._open_files[file.fh]
        open_file.expects_kernel_fsync = is_synchronous and not open_file.bypasses_cache
        return op.data_bytes

    def fallocate(self, path: bytes, mode: int, offset: int, length: int, file: FileInfo) -> None:
        flags = (Flag.KEEP_SIZE if mode & _FALLOC_KEEP_SIZE else 0) | (Flag.ZERO if mode & _FALLOC_ZEROES else 0)
        with self.journal.changing(
            self.usable_fd(file.fh), Op(Kind.FALLOCATE, offset=offset, length=length, flags=flags)
        ):
            fallocate(file.fh, mode, offset, length)

    def fsync(self, path: bytes, data_only: int, file: FileInfo) -> None:
        open_file = self._open_files[file.fh]
        if open_file.expects_kernel_fsync:
            open_file.expects_kernel_fsync = False
        else:
            self._sync(self.usable_fd(file.fh), data_only)

    def flush(self, path: bytes, file: FileInfo) -> None:
        """Is called at each close of a descriptor. It closes one too, so that `close-error` has a call to strike."""
        try:
            os.close(os.dup(file.fh))
        except OSError:
            self.journal.take_as_it_is(file.fh)
            raise

    def release(self, path: bytes, file: FileInfo) -> None:
        self._range_locks.release(file.fh)
        locks.close_unseen(self._open_files.pop(file.fh).fd)

    def flock(self, path: bytes, file: FileInfo, operation: int) -> None:
        locks.flock(file.fh, operation)

    def lock(self, path: bytes, file: FileInfo, command: int, lock_address: int) -> None:
        self._range_locks.apply(file.fh, file.lock_owner, command, lock_address)

"""The file system of `chaoskit mount --nfs`: what a program meets on NFS and on no local file system.

The real directory plays the server.

- A file that is unlinked or replaced while open lives on as .nfsXXXX, until its last close.
- A process that is killed stands for a host that has died: its locks are kept until the lease runs out.
- A file that another host has removed gives ESTALE.
- A write is accepted, and its error comes at the next fsync or close. A synchronous write fails at once.
- flock is a lock on the whole range of the file, and so meets those of fcntl.
"""

import errno
import os
import threading
from pathlib import Path

from chaoskit.core.op import Kind
from chaoskit.interpose.fuse import locks
from chaoskit.interpose.fuse.binding import Opcode, request
from chaoskit.interpose.fuse.journal import Journal
from chaoskit.interpose.fuse.passthrough import HIDDEN_PREFIX, FileInfo, Passthrough, is_hidden

_PF_SIGNALED = 0x400
_STAT_FLAGS_INDEX = 6  # This counts the fields of /proc/PID/stat that follow the name of the command.
_NFS_NAME_DIGITS = 24


def _caller_was_killed() -> bool:
    """Says whether the current request comes from a process that is closing its files because a signal ends it."""
    try:
        _, _, after_name = Path(f"/proc/{request.tid}/stat").read_bytes().rpartition(b")")
        flags = int(after_name.split()[_STAT_FLAGS_INDEX])
    except (OSError, IndexError):
        return False
    return bool(flags & _PF_SIGNALED)


class _Releasing(threading.local):
    is_of_killed = False  # This thread is releasing a handle whose last user was killed.


class NfsLike(Passthrough):
    def __init__(self, root: bytes, journal: Journal, lease_s: float) -> None:
        super().__init__(root, journal)
        self._lease_s = lease_s
        self._releasing = _Releasing()
        self._late_errors: dict[int, OSError] = {}  # Each handle keeps the first write error that it has yet to report.
        self._handles_of_killed: set[int] = set()  # The last process to close each of these was being killed.
        self._nfs_names: set[bytes] = set()  # These are the .nfsXXXX names of files that are still open.

    def real_path(self, path: bytes) -> bytes:
        """A file that libfuse has hidden has a .nfsXXXX name on the server."""
        directory, name = os.path.split(path)
        if is_hidden(path):
            name = b".nfs" + name.removeprefix(HIDDEN_PREFIX).rjust(_NFS_NAME_DIGITS, b"0")
        return self.root + os.path.join(directory, name)

    def usable_fd(self, fd: int) -> int:
        if os.fstat(fd).st_nlink == 0:
            raise OSError(errno.ESTALE, "removed on the server")
        return fd

    def hide_open_file(self, path: bytes, hidden_path: bytes) -> None:
        nfs_path = self.real_path(hidden_path)
        if request.opcode == Opcode.UNLINK:
            with self.journal.naming(Kind.RENAME, nfs_path, self.real_path(path)):
                os.rename(self.real_path(path), nfs_path)
        else:
            # The old name must stay, so that the rename that follows replaces it in one step.
            with self.journal.naming(Kind.LINK, nfs_path):
                os.link(self.real_path(path), nfs_path)
        self._nfs_names.add(os.path.basename(nfs_path))

    def drop_range_locks(self, fd: int) -> None:
        if (request.opcode == Opcode.FLUSH and _caller_was_killed()) or self._releasing.is_of_killed:
            self._close_after_lease(fd)
        else:
            super().drop_range_locks(fd)

    def unlink(self, path: bytes) -> None:
        """The program may not remove a .nfsXXXX file. libfuse removes it at the last close, by its hidden name."""
        if os.path.basename(path) in self._nfs_names:
            raise OSError(errno.EBUSY, "still open")
        self._nfs_names.discard(os.path.basename(self.real_path(path)))
        self.remove(path)

    def write(self, path: bytes, data: bytes, offset: int, file: FileInfo) -> int:
        if file.flags & (os.O_DSYNC | os.O_DIRECT):
            return super().write(path, data, offset, file)
        written = 0
        try:
            while written < len(data):
                written += super().write(path, data[written:], offset + written, file)
        except OSError as error:
            self._late_errors.setdefault(file.fh, error)
        return len(data)

    def fsync(self, path: bytes, data_only: int, file: FileInfo) -> None:
        self._raise_late_error(file)
        super().fsync(path, data_only, file)

    def flush(self, path: bytes, file: FileInfo) -> None:
        """Notes who closes the file, since the release that follows the last close no longer names a caller."""
        if _caller_was_killed():
            self._handles_of_killed.add(file.fh)
        else:
            self._handles_of_killed.discard(file.fh)
        self._raise_late_error(file)
        super().flush(path, file)

    def flock(self, path: bytes, file: FileInfo, operation: int) -> None:
        """Ignores the unlock that libfuse makes before a release, since `release` decides when that lock ends."""
        if request.opcode != Opcode.RELEASE:
            locks.flock_as_range_lock(file.fh, operation)

    def release(self, path: bytes, file: FileInfo) -> None:
        is_of_killed = file.fh in self._handles_of_killed
        if is_of_killed and b"OFDLCK" in Path(f"/proc/self/fdinfo/{file.fh}").read_bytes():
            self._close_after_lease(os.dup(file.fh))
        self._handles_of_killed.discard(file.fh)
        self._late_errors.pop(file.fh, None)
        self._releasing.is_of_killed = is_of_killed
        try:
            super().release(path, file)
        finally:
            self._releasing.is_of_killed = False

    def _raise_late_error(self, file: FileInfo) -> None:
        error = self._late_errors.pop(file.fh, None)
        if error:
            raise error

    def _close_after_lease(self, fd: int) -> None:
        threading.Timer(self._lease_s, locks.close_unseen, [fd]).start()

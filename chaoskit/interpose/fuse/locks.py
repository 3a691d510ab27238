"""The daemon takes its callers' locks on the real files, so that other mounts and the directory's users see them."""

import ctypes
import errno
import fcntl
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from chaoskit.interpose.fuse.binding import is_interrupted
from chaoskit.interpose.kernel import FLOCK_STRUCT, RangeLock

_RETRY_S = 0.005


def _acquire(attempt: Callable[[], object], *, waits: bool) -> None:
    """Takes a lock. It waits by polling, since a blocking call would not notice that a signal has hit the caller."""
    while True:
        try:
            attempt()
            return
        except BlockingIOError:
            if not waits:
                raise
        if is_interrupted():
            raise OSError(errno.EINTR, "interrupted")
        time.sleep(_RETRY_S)


def flock(fd: int, operation: int) -> None:
    _acquire(lambda: fcntl.flock(fd, operation | fcntl.LOCK_NB), waits=not operation & fcntl.LOCK_NB)


class _FileOwner(NamedTuple):
    inode: int
    owner: int


class RangeLocks:
    """The POSIX range locks that the daemon holds for its callers.

    If the daemon took them as POSIX locks, they would all belong to one process and never conflict. So each owner gets
    its own descriptor for a file, and its locks are taken as OFD (open file description) locks on that.
    """

    def __init__(self, drop_locks: Callable[[int], None]) -> None:
        """`drop_locks` is handed the descriptor of an owner that has unlocked the whole file, and must close it."""
        self._owners_fds: dict[_FileOwner, int] = {}
        self._drop_locks = drop_locks

    def apply(self, fd: int, owner: int, command: int, lock_address: int) -> None:
        """Does an fcntl locking command, whose `struct flock` is at `lock_address`."""
        lock = RangeLock.unpack(ctypes.string_at(lock_address, FLOCK_STRUCT.size))
        key = _FileOwner(os.fstat(fd).st_ino, owner)
        is_unlock = lock.kind == fcntl.F_UNLCK
        if command == fcntl.F_GETLK:
            conflict = RangeLock.unpack(fcntl.fcntl(self._owners_fds.get(key, fd), fcntl.F_OFD_GETLK, lock.pack()))
            ctypes.memmove(lock_address, conflict.pack(), FLOCK_STRUCT.size)
        elif is_unlock and lock.start == 0 and lock.length == 0:
            unlocked_fd = self._owners_fds.pop(key, None)
            if unlocked_fd is not None:
                self._drop_locks(unlocked_fd)
        elif not is_unlock or key in self._owners_fds:
            owners_fd = self._fd_of(key, fd)
            _acquire(lambda: fcntl.fcntl(owners_fd, fcntl.F_OFD_SETLK, lock.pack()), waits=command == fcntl.F_SETLKW)

    def _fd_of(self, key: _FileOwner, fd: int) -> int:
        """Gives the owner's descriptor. It is opened read-write if allowed, so that it takes read and write locks."""
        if key not in self._owners_fds:
            path = f"/proc/self/fd/{fd}"
            if os.access(path, os.R_OK | os.W_OK):
                new_fd = os.open(path, os.O_RDWR)
            else:
                new_fd = os.open(path, fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE)
            if self._owners_fds.setdefault(key, new_fd) != new_fd:  # Another thread of the owner was first.
                os.close(new_fd)
        return self._owners_fds[key]

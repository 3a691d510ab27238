"""The daemon takes its callers' locks on the real files, so that other mounts and the directory's users see them."""

import ctypes
import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from chaoskit.interpose.fuse import library
from chaoskit.interpose.fuse.binding import is_interrupted
from chaoskit.interpose.kernel import FLOCK_STRUCT, RangeLock

_RETRY_S = 0.005
_NO_INODE = -1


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


def flock_as_range_lock(fd: int, operation: int) -> None:
    """Does flock as an NFS client does: see flock(2). The file must be open for reading, or for writing, to match."""
    kinds = {fcntl.LOCK_SH: fcntl.F_RDLCK, fcntl.LOCK_EX: fcntl.F_WRLCK, fcntl.LOCK_UN: fcntl.F_UNLCK}
    whole_file = RangeLock(kinds[operation & ~fcntl.LOCK_NB], os.SEEK_SET, 0, 0).pack()

    def attempt() -> None:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, whole_file)
        try:
            # A program in the real directory stands for another host, and its flock is still a local one.
            fcntl.flock(fd, operation | fcntl.LOCK_NB)
        except OSError:
            fcntl.fcntl(fd, fcntl.F_OFD_SETLK, RangeLock(fcntl.F_UNLCK, os.SEEK_SET, 0, 0).pack())
            raise

    _acquire(attempt, waits=not operation & fcntl.LOCK_NB)


def close_unseen(fd: int) -> None:
    """The program has made no close here, so no rule may fail it."""
    with library.unseen():
        os.close(fd)


def disconnect(fds: Iterable[int]) -> None:
    """Makes the descriptors lead nowhere. To close them would free numbers that another thread may be about to use."""
    nowhere = os.open(os.devnull, os.O_PATH)
    for fd in fds:
        os.dup2(nowhere, fd, inheritable=False)
    os.close(nowhere)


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
        self._handles: dict[_FileOwner, int] = {}  # Each owner has taken its first lock through this handle.
        self._drop_locks = drop_locks

    def apply(self, fd: int, owner: int, command: int, lock_address: int) -> None:
        """Does an fcntl locking command, whose `struct flock` is at `lock_address`."""
        lock = RangeLock.unpack(ctypes.string_at(lock_address, FLOCK_STRUCT.size))
        key = _FileOwner(os.fstat(fd).st_ino, owner)
        is_unlock = lock.kind == fcntl.F_UNLCK
        if command == fcntl.F_GETLK:
            conflict = RangeLock.unpack(fcntl.fcntl(self._fd_of(key, fd), fcntl.F_OFD_GETLK, lock.pack()))
            ctypes.memmove(lock_address, conflict.pack(), FLOCK_STRUCT.size)
        elif is_unlock and lock.start == 0 and lock.length == 0:
            self._drop(key)
        elif not is_unlock or key in self._owners_fds:
            owners_fd = self._fd_of(key, fd)
            _acquire(lambda: fcntl.fcntl(owners_fd, fcntl.F_OFD_SETLK, lock.pack()), waits=command == fcntl.F_SETLKW)

    def release(self, handle: int) -> None:
        """Ends the OFD locks of an open file that is gone. By itself the kernel unlocks only POSIX locks."""
        for key, through in list(self._handles.items()):
            if through == handle:
                self._drop(key)

    def retire_all(self) -> list[int]:
        """Gives the owners' descriptors, which no later lock will use. Each is closed when its handle is released."""
        retired = list(self._owners_fds.values())
        self._handles = {_FileOwner(_NO_INODE, fd): self._handles.get(key, fd) for key, fd in self._owners_fds.items()}
        self._owners_fds = {_FileOwner(_NO_INODE, fd): fd for fd in retired}
        return retired

    def _drop(self, key: _FileOwner) -> None:
        self._handles.pop(key, None)
        if (fd := self._owners_fds.pop(key, None)) is not None:
            self._drop_locks(fd)

    def _fd_of(self, key: _FileOwner, fd: int) -> int:
        """Gives the owner's descriptor. It is opened read-write if allowed, so that it takes read and write locks."""
        if key not in self._owners_fds:
            path = f"/proc/self/fd/{fd}"
            access = os.O_RDWR if os.access(path, os.R_OK | os.W_OK) else fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
            with library.unseen():
                new_fd = os.open(path, access)
            self._handles.setdefault(key, fd)
            if self._owners_fds.setdefault(key, new_fd) != new_fd:  # Another thread of the owner was first.
                close_unseen(new_fd)
        return self._owners_fds[key]

"""System calls and structures that the interposers need, and that `os` lacks, at least in conda's builds of Python."""

import ctypes
import os
import select
import signal
import struct
from typing import NamedTuple

# These three calls have the same numbers on every architecture.
_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434
_SYS_PIDFD_GETFD = 438
_SYS_TGKILL = {"x86_64": 234, "aarch64": 131}
_MFD_CLOEXEC = 1
_F_SETFL = 4
_RWF_DSYNC = 2
_FALLOC_PUNCH_HOLE_KEEP_SIZE = 3
FLOCK_STRUCT = struct.Struct("hhqqi4x")
_libc = ctypes.CDLL(None, use_errno=True)


class _IoVector(ctypes.Structure):
    _fields_ = (("base", ctypes.c_char_p), ("length", ctypes.c_size_t))


class RangeLock(NamedTuple):
    """This is `struct flock` for an OFD lock, whose pid must be 0."""

    kind: int
    whence: int
    start: int
    length: int

    @staticmethod
    def unpack(packed: bytes) -> "RangeLock":
        kind, whence, start, length, _ = FLOCK_STRUCT.unpack(packed)
        return RangeLock(kind, whence, start, length)

    def pack(self) -> bytes:
        return FLOCK_STRUCT.pack(self.kind, self.whence, self.start, self.length, 0)


def checked(result: int, call: str | None = None) -> int:
    """Passes on the result of a call to libc, or raises its errno if the call has failed."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), call)
    return result


def memory_file(*, appends: bool = False) -> int:
    """Opens a file that has no name and lives in memory."""
    fd = checked(_libc.memfd_create(b"chaoskit", _MFD_CLOEXEC), "memfd_create")
    if appends:
        checked(_libc.fcntl(fd, _F_SETFL, os.O_APPEND))
    return fd


def write_synchronously(fd: int, data: bytes, offset: int) -> int:
    """Does what `os.pwrite` would do if the file had been opened with O_DSYNC."""
    vector = _IoVector(data, len(data))
    return checked(_libc.pwritev2(fd, ctypes.byref(vector), 1, ctypes.c_int64(offset), _RWF_DSYNC))


def fallocate(fd: int, mode: int, offset: int, length: int) -> None:
    checked(_libc.fallocate(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def punch_hole(fd: int, offset: int, length: int) -> None:
    fallocate(fd, _FALLOC_PUNCH_HOLE_KEEP_SIZE, offset, length)


def signal_thread(pid: int, tid: int, number: int) -> None:
    """Sends a signal to one thread of another process. It is no error if the thread is gone."""
    _libc.syscall(_SYS_TGKILL[os.uname().machine], pid, tid, number)


def descriptor_borrowing_error() -> str:
    """Says why no copy of a process's descriptor can be had here. It is empty if one can."""
    try:
        with open(checked(_libc.syscall(_SYS_PIDFD_OPEN, os.getpid(), 0)), "rb", buffering=0) as own:
            os.close(checked(_libc.syscall(_SYS_PIDFD_GETFD, own.fileno(), own.fileno(), 0)))
    except OSError as error:
        return str(error.strerror)
    return ""


class Process:
    """A process that need not be our child. It is held by a pidfd, so a later process with its id is never hit."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._pidfd: int | None = checked(_libc.syscall(_SYS_PIDFD_OPEN, pid, 0), "pidfd_open")

    def kill(self) -> None:
        if self._pidfd is not None:
            _libc.syscall(_SYS_PIDFD_SEND_SIGNAL, self._pidfd, signal.SIGKILL, None, 0)

    def wait(self, timeout_s: float | None = None) -> None:
        """Waits until the process has ended or the time is up, and closes the pidfd. A second call returns at once."""
        pidfd = self._pidfd
        if pidfd is None:
            return
        self._pidfd = None
        poller = select.poll()
        poller.register(pidfd, select.POLLIN)
        poller.poll(None if timeout_s is None else timeout_s * 1000)
        os.close(pidfd)

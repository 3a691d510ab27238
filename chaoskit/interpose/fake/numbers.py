"""Gives each descriptor on the fake disk a number at which no real file can be reached.

pyfakefs counts its descriptors from 3, whatever is really open. Code that it does not fake, such as a C extension,
would then read or write a real file. So each number is taken in the kernel too, by a descriptor that allows nothing.
"""

import ctypes
import errno
import os
from typing import Any

from chaoskit.interpose.kernel import checked

_STANDARD_STREAMS = 3
_F_DUPFD_CLOEXEC = 1030
# The functions of `os` and `fcntl` are faked in this module too, so it calls libc.
_libc = ctypes.CDLL(None, use_errno=True)


class ReservedNumbers:
    """`add` and `remove` are hooks for the methods of pyfakefs that number its open files."""

    def __init__(self) -> None:
        self._placeholder = checked(_libc.open(os.fsencode(os.devnull), os.O_PATH | os.O_CLOEXEC))
        self._reserved: set[int] = set()

    def add(self, original: Any, filesystem: Any, file: object, new_fd: int = -1) -> int:
        is_standard = 0 <= new_fd < _STANDARD_STREAMS or len(filesystem.open_files) < _STANDARD_STREAMS
        if not is_standard and new_fd not in self._reserved:
            new_fd = self._reserve(new_fd)
        return int(original(filesystem, file, new_fd))

    def _reserve(self, wanted: int) -> int:
        fd = checked(_libc.fcntl(self._placeholder, _F_DUPFD_CLOEXEC, max(wanted, _STANDARD_STREAMS)))
        if wanted not in (-1, fd):
            _libc.close(fd)
            raise OSError(errno.EBUSY, "a real file is open with this number, so the fake disk can't use it")
        self._reserved.add(fd)
        return fd

    def remove(self, original: Any, filesystem: object, fd: int) -> None:
        original(filesystem, fd)
        if fd in self._reserved:
            self._reserved.remove(fd)
            _libc.close(fd)

    def close(self) -> None:
        for fd in (self._placeholder, *self._reserved):
            _libc.close(fd)
        self._reserved = set()

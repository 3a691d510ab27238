"""Keeps a Python function from the user's files that were open before chaoskit forked it.

The fence looks at opens, and so would never see a write through such a descriptor, or a store into such a mapping.
"""

import ctypes
import fcntl
import mmap
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from chaoskit.core.ignoring import is_ignored

_STANDARD_STREAMS = 3
_MAP_FIXED = 0x10
_libc = ctypes.CDLL(None)
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)


def protect_open_files(ignore_patterns: Sequence[str]) -> None:
    """Makes each such descriptor of this process read-only, and each such mapping private."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            is_writable = fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            if (
                fd >= _STANDARD_STREAMS
                and is_writable
                and _is_the_users(os.readlink(f"/proc/self/fd/{fd}"), ignore_patterns)
            ):
                _make_read_only(fd)
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        addresses, access, offset, _, _, *path = line.split(maxsplit=5)
        if access == "rw-s" and path and _is_the_users(path[0], ignore_patterns):
            start, end = (int(address, 16) for address in addresses.split("-"))
            with open(path[0], "rb") as file:
                protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
                _libc.mmap(start, end - start, protection, flags, file.fileno(), int(offset, 16))


def _is_the_users(path: str, ignore_patterns: Sequence[str]) -> bool:
    """A file that has lost its name is no one's, and shared memory is no data."""
    with suppress(OSError):
        is_file = path.startswith("/") and not path.startswith("/dev/") and stat.S_ISREG(os.stat(path).st_mode)
        return is_file and not is_ignored(path, ignore_patterns)
    return False


def _make_read_only(fd: int) -> None:
    link = f"/proc/self/fd/{fd}"
    read_only = os.open(link, os.O_RDONLY if os.access(link, os.R_OK) else os.O_PATH)
    with suppress(OSError):
        os.lseek(read_only, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(read_only, fd, inheritable=False)
    os.close(read_only)

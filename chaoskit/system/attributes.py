"""Reads and sets what a real file has besides its content: its owner, extended attributes, mode and time."""

import os
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import suppress

from chaoskit.core.tree import Attributes

_CLOCK_OF_FILE_TIMES = 5  # This is CLOCK_REALTIME_COARSE.
_VALUE_LENGTH = struct.Struct("<I")
_GROUP_BITS = 32
_SET_BY_POLICY = "security.selinux"


def just_before_now_ns() -> int:
    """Gives a time that the kernel will never stamp a file with again, even within the present tick of its clock."""
    return time.clock_gettime_ns(_CLOCK_OF_FILE_TIMES) - 1


def read(path: str, status: os.stat_result) -> Attributes:
    xattrs = b""
    with suppress(OSError):  # Not every file system has them, and the file's mode may hide them.
        for name in sorted(set(os.listxattr(path, follow_symlinks=False)) - {_SET_BY_POLICY}):
            value = os.getxattr(path, name, follow_symlinks=False)
            xattrs += os.fsencode(name) + b"\0" + _VALUE_LENGTH.pack(len(value)) + value
    return Attributes(status.st_mtime_ns, status.st_uid << _GROUP_BITS | status.st_gid, xattrs)


def write(path: str, attributes: Attributes, mode: int) -> None:
    """Sets them on a file that has no extended attributes yet. A directory must have all its entries by now."""
    status = os.lstat(path)
    owner = divmod(attributes.owner, 1 << _GROUP_BITS)
    # Where this fails the program could not have done it either, or the id is only how a namespace shows another.
    with suppress(OSError):
        if attributes.owner and owner != (status.st_uid, status.st_gid):
            os.chown(path, *owner, follow_symlinks=False)
    for name, value in _unpacked(attributes.xattrs):
        with suppress(OSError):
            os.setxattr(path, name, value, follow_symlinks=False)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(path, mode)
    time_ns = just_before_now_ns() if attributes.time_ns is None else attributes.time_ns
    os.utime(path, ns=(time_ns, time_ns), follow_symlinks=False)


def _unpacked(xattrs: bytes) -> Iterator[tuple[bytes, bytes]]:
    while xattrs:
        name, _, rest = xattrs.partition(b"\0")
        end = _VALUE_LENGTH.size + _VALUE_LENGTH.unpack_from(rest)[0]
        yield name, rest[_VALUE_LENGTH.size : end]
        xattrs = rest[end:]

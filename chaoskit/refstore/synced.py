"""Notes how far the log is synced, in a file of its own, so that damage to its last records is no torn tail.

The note is written after each sync, and is not synced itself, which would double the cost of a write. So it may lag
behind, or be torn, and is then of less use or none. It is never ahead, so a log that ends before it is damaged.
"""

import os
import struct
import zlib
from contextlib import suppress

from chaoskit.refstore.files import Files

NAME = "SYNCED"
_NOTE = struct.Struct("<QI")  # This is the number of a record, and the CRC-32 of that.


def _encoded(number: int) -> bytes:
    return _NOTE.pack(number, zlib.crc32(number.to_bytes(8, "little")))


class SyncedMark:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._fd: int | None = None

    def read(self) -> int:
        """Returns 0 if nothing is known, as in a directory from before there was such a file."""
        try:
            note = (self._files.root / NAME).read_bytes()
        except FileNotFoundError:
            return 0
        number = int.from_bytes(note[:8], "little")
        return number if note == _encoded(number) else 0

    def open(self) -> None:
        self._fd = os.open(self._files.root / NAME, os.O_WRONLY | os.O_CREAT, 0o666)

    def write(self, number: int) -> None:
        """The record is durable by now, so a failure here is none of its write."""
        assert self._fd is not None
        with suppress(OSError):
            os.pwrite(self._fd, _encoded(number), 0)

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            with suppress(OSError), open(fd, "wb", buffering=0):
                self._files.sync(fd, NAME)

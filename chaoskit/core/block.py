"""One version of one block of a file. It says where its bytes are, such as in a trace file, and reads them on demand.

So a run may write far more than fits in memory. A version never changes, and all the states that hold it share it,
along with its digest.
"""

import hashlib
from typing import Protocol

from msgspec import Struct

BLOCK_BYTES = 4096
ZEROS = bytes(BLOCK_BYTES)
# A block that more writes than this have made is read into memory, so that no read has to go through them all again.
_MAX_LAYERS = 16


class Sliceable(Protocol):
    """Bytes in memory, or a file that reads a slice when it is asked for one."""

    def __getitem__(self, part: slice, /) -> bytes: ...


def digest_of(number: int, data: bytes) -> int:
    """A file's digest is the sum of these, so that a change costs only its own blocks, and a hole costs nothing."""
    if data == ZEROS:
        return 0
    return int.from_bytes(hashlib.sha256(number.to_bytes(8) + data).digest())


class Block(Struct, eq=False, gc=False):
    """The `length` bytes at `start` in `source`, laid at the offset `at` over the block `under`, or over zeros."""

    source: Sliceable
    start: int = 0
    length: int = BLOCK_BYTES
    at: int = 0
    under: "Block | None" = None
    layers: int = 1
    known_digest: int | None = None

    def overwritten(self, at: int, source: Sliceable, start: int, length: int) -> "Block":
        """Returns the version that a write of a part of this block makes."""
        under = self if self.layers < _MAX_LAYERS else Block(self.read())
        return Block(source, start, length, at, under, under.layers + 1)

    def read(self) -> bytes:
        data = self.source[self.start : self.start + self.length]
        if self.length == BLOCK_BYTES:
            return data
        older = self.under.read() if self.under else ZEROS
        return older[: self.at] + data + older[self.at + self.length :]

    def __getitem__(self, part: slice) -> bytes:
        return self.read()[part]

    def digest(self, number: int) -> int:
        """`number` is the block's place in its file, which is the same in every state."""
        if self.known_digest is None:
            self.known_digest = digest_of(number, self.read())
        return self.known_digest

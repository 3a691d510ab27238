"""The bytes of one file. Every stage that holds a directory holds its files in this form.

A file is a base, which is read on demand and shared between copies, and the blocks that differ from it. So a crash
state of a large file costs only as much as has changed in it. Blocks are numbered from 0, and have BLOCK_BYTES each.
"""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from chaoskit.core.block import BLOCK_BYTES, ZEROS, Block, Sliceable, digest_of
from chaoskit.core.op import Flag, Kind, Op

# Trials in several threads may share a file that none of them writes. Taking its digest still updates its cache.
_DIGEST_LOCK = threading.Lock()


def blocks_touched(start: int, end: int, block_bytes: int = BLOCK_BYTES) -> range:
    """Returns the numbers of the blocks that hold the bytes from `start` up to, but not including, `end`."""
    if start >= end:
        return range(0)
    return range(start // block_bytes, (end - 1) // block_bytes + 1)


class Base:
    """Bytes that never change. This one is empty; a subclass reads them from somewhere."""

    def __init__(self, size: int = 0) -> None:
        self.block_count = len(blocks_touched(0, size))
        self._blocks: dict[int, Block] = {}
        self._digests: dict[int, int] = {}

    def __getitem__(self, part: slice) -> bytes:
        """Reads as if the base were followed by zeros."""
        return bytes(part.stop - part.start)

    def blocks(self) -> Iterable[tuple[int, bytes]]:
        """Yields every block that is not a hole, with its number, and padded to full size."""
        return ()

    def block(self, number: int) -> Block:
        if number not in self._blocks:
            self._blocks[number] = Block(self, number * BLOCK_BYTES)
        return self._blocks[number]

    def digest(self, block_count: int) -> int:
        """Returns the digest of the first blocks."""
        if block_count not in self._digests:
            blocks = self.blocks() if block_count else ()
            self._digests[block_count] = sum(digest_of(number, data) for number, data in blocks if number < block_count)
        return self._digests[block_count]


EMPTY_BASE = Base()
_HOLE = Block(ZEROS, known_digest=0)


@dataclass(slots=True)
class Content:
    """One file's bytes. Its blocks are always whole, and the bytes in them past `size` are zero."""

    size: int = 0
    base: Base = EMPTY_BASE
    base_blocks: int = 0  # This many blocks of the base show. It is all of them until the file is truncated.
    changed: dict[int, Block] = field(default_factory=dict)  # These blocks, by number, replace those of the base.
    # The digest is cached. For each block written since, `_outdated` holds the old version that the digest includes.
    _digest: int | None = None
    _outdated: dict[int, Block] = field(default_factory=dict)

    def copy(self) -> "Content":
        with _DIGEST_LOCK:
            return Content(
                self.size, self.base, self.base_blocks, dict(self.changed), self._digest, dict(self._outdated)
            )

    def block(self, number: int) -> Block:
        return self.changed.get(number) or self._unchanged_block(number)

    def _unchanged_block(self, number: int) -> Block:
        return self.base.block(number) if number < self.base_blocks else _HOLE

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yields every block that is not a hole, with its number, in no particular order."""
        if self.base_blocks:
            for number, data in self.base.blocks():
                if number < self.base_blocks and number not in self.changed:
                    yield number, data
        for number, block in self.changed.items():
            yield number, block.read()

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        end = self.size if length is None else min(self.size, offset + length)
        whole_blocks = b"".join(self.block(number).read() for number in blocks_touched(offset, end))
        return whole_blocks[offset % BLOCK_BYTES :][: max(0, end - offset)]

    def write(self, offset: int, data: bytes) -> None:
        self.write_from(offset, data, 0, len(data))

    def write_from(self, offset: int, source: Sliceable, start: int, length: int) -> None:
        """Writes the `length` bytes at `start` in `source`, which must never change. They are not read now."""
        size = max(self.size, offset + length) if length else self.size
        number, at = divmod(offset, BLOCK_BYTES)
        while length:
            taken = min(length, BLOCK_BYTES - at)
            if taken == BLOCK_BYTES:
                self.put(number, Block(source, start))
            else:
                self.put(number, self.block(number).overwritten(at, source, start, taken))
            start += taken
            length -= taken
            number += 1
            at = 0
        self.size = size

    def put(self, number: int, block: Block) -> None:
        """Replaces a whole block. The file grows to its end, if it was shorter."""
        if self._digest is not None and number not in self._outdated:
            self._outdated[number] = self.block(number)
        self.changed[number] = block
        if self.size < (number + 1) * BLOCK_BYTES:
            self.size = (number + 1) * BLOCK_BYTES

    def resize(self, size: int) -> None:
        """Does what ftruncate does: it drops the bytes past `size`, or adds zeros up to it."""
        if size < self.size:
            kept = len(blocks_touched(0, size))
            if kept < len(blocks_touched(0, self.size)):
                self._digest = None
                self._outdated = {}
                self.changed = {number: block for number, block in self.changed.items() if number < kept}
                self.base_blocks = min(self.base_blocks, kept)
            # Bytes that are zero already are left alone, so that the block stays shared with other states.
            if (rest := -size % BLOCK_BYTES) and self.block(kept - 1).read()[-rest:] != ZEROS[:rest]:
                self.write_from(size, ZEROS, 0, rest)
        self.size = size

    def apply(self, op: Op) -> None:
        """Carries out a truncate, an fallocate, a write or a store."""
        if op.kind is Kind.TRUNCATE:
            self.resize(op.length)
        elif op.kind is Kind.FALLOCATE:
            end = op.offset + op.length
            if op.flags & Flag.ZERO:
                self.write_from(op.offset, EMPTY_BASE, 0, max(0, min(end, self.size) - op.offset))
            if not op.flags & Flag.KEEP_SIZE:
                self.resize(max(self.size, end))
        elif op.data_bytes >= BLOCK_BYTES:
            self._apply_large_write(op)
        else:
            self.write_from(op.offset, op.buffer, op.data_start, op.data_bytes)

    def _apply_large_write(self, op: Op) -> None:
        """Takes a write of at least a block's length. Its head and its tail fill only parts of blocks."""
        head_bytes = -op.offset % BLOCK_BYTES
        end = op.offset + op.data_bytes
        tail_bytes = end % BLOCK_BYTES
        if op.whole_blocks is None:
            starts = range(op.data_start + head_bytes, op.data_start + op.data_bytes - tail_bytes, BLOCK_BYTES)
            op.whole_blocks = tuple([Block(op.buffer, start) for start in starts])
        self.write_from(op.offset, op.buffer, op.data_start, head_bytes)
        for number, block in enumerate(op.whole_blocks, (op.offset + head_bytes) // BLOCK_BYTES):
            self.put(number, block)
        self.write_from(end - tail_bytes, op.buffer, op.data_start + op.data_bytes - tail_bytes, tail_bytes)

    def digest(self) -> tuple[int, int]:
        """Returns a value that is equal for two files exactly when their bytes are equal."""
        with _DIGEST_LOCK:
            if self._digest is None:
                # All copies share the digest of the base, so only the changed blocks need to be hashed.
                self._digest = self.base.digest(self.base_blocks)
                self._outdated = {number: self._unchanged_block(number) for number in self.changed}
            for number, old in self._outdated.items():
                self._digest += self.changed[number].digest(number) - old.digest(number)
            self._outdated = {}
            return self.size, self._digest

    def starts_with(self, other: "Content") -> bool:
        if self.size < other.size:
            return False
        head = self.copy()
        head.resize(other.size)
        return head.digest() == other.digest()

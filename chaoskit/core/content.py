"""The bytes of one file, in memory. Every stage that holds a directory holds its files in this form.

A file is a base, which is read on demand and shared between copies, and the blocks that differ from it. So a crash
state of a large file costs only as much as has changed in it. Blocks are numbered from 0, and have BLOCK_BYTES each.
"""

import hashlib
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from chaoskit.core.op import BLOCK_BYTES, Flag, Kind, Op

ZERO_BLOCK = bytes(BLOCK_BYTES)
# Trials in several threads may share a file that none of them writes. Taking its digest still updates its cache.
_DIGEST_LOCK = threading.Lock()


def _block_digest(number: int, block: bytes) -> int:
    """A file's digest is the sum of these, so that a change costs only its own blocks, and a hole costs nothing."""
    if block == ZERO_BLOCK:
        return 0
    return int.from_bytes(hashlib.sha256(number.to_bytes(8) + block).digest())


def blocks_touched(start: int, end: int, block_bytes: int = BLOCK_BYTES) -> range:
    """Returns the numbers of the blocks that hold the bytes from `start` up to, but not including, `end`."""
    if start >= end:
        return range(0)
    return range(start // block_bytes, (end - 1) // block_bytes + 1)


class Base:
    """Bytes that never change. This one is empty; a subclass reads them from somewhere."""

    def block(self, number: int) -> bytes:
        return ZERO_BLOCK

    def blocks(self) -> Iterable[tuple[int, bytes]]:
        """Yields every block that is not a hole, with its number, and padded to full size."""
        return ()

    @cached_property
    def digest(self) -> int:
        return sum(_block_digest(number, block) for number, block in self.blocks())


EMPTY_BASE = Base()


@dataclass(slots=True)
class Content:
    """One file's bytes. Its blocks are always whole, and the bytes in them past `size` are zero."""

    size: int = 0
    base: Base = EMPTY_BASE
    base_blocks: int | None = None  # Once the file has been truncated, only this many blocks of the base still show.
    changed: dict[int, bytes] = field(default_factory=dict)  # These blocks, by number, replace those of the base.
    # The digest is cached. For each block written since, `_outdated` holds the old version that the digest includes.
    _digest: int | None = None
    _outdated: dict[int, bytes] = field(default_factory=dict)

    def copy(self) -> "Content":
        with _DIGEST_LOCK:
            return Content(
                self.size, self.base, self.base_blocks, dict(self.changed), self._digest, dict(self._outdated)
            )

    def shows_base_at(self, number: int) -> bool:
        """Says whether this block of the base has been spared by every truncate."""
        return self.base_blocks is None or number < self.base_blocks

    def block(self, number: int) -> bytes:
        if number in self.changed:
            return self.changed[number]
        return self.base.block(number) if self.shows_base_at(number) else ZERO_BLOCK

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yields every block that is not a hole, with its number, in no particular order."""
        if self.base_blocks != 0:
            for number, block in self.base.blocks():
                if self.shows_base_at(number) and number not in self.changed:
                    yield number, block
        yield from self.changed.items()

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        end = self.size if length is None else min(self.size, offset + length)
        whole_blocks = b"".join(self.block(number) for number in blocks_touched(offset, end))
        return whole_blocks[offset % BLOCK_BYTES :][: max(0, end - offset)]

    def write(self, offset: int, data: bytes) -> None:
        end = offset + len(data)
        for number in blocks_touched(offset, end):
            # This is where the block starts within `data`. It is negative if the write starts inside the block.
            start = number * BLOCK_BYTES - offset
            block = data[max(0, start) : start + BLOCK_BYTES]
            if len(block) < BLOCK_BYTES:
                old = self.block(number)
                kept_in_front = max(0, -start)
                block = old[:kept_in_front] + block + old[kept_in_front + len(block) :]
            if self._digest is not None and number not in self._outdated:
                self._outdated[number] = self.block(number)
            self.changed[number] = block
            self.size = max(self.size, end)

    def resize(self, size: int) -> None:
        """Does what ftruncate does: it drops the bytes past `size`, or adds zeros up to it."""
        if size < self.size:
            self._digest = None
            self._outdated = {}
            rest_of_last_block = -size % BLOCK_BYTES
            self.write(size, bytes(rest_of_last_block))
            kept = blocks_touched(0, size)
            self.changed = {number: block for number, block in self.changed.items() if number in kept}
            if self.shows_base_at(len(kept)):
                self.base_blocks = len(kept)
        self.size = size

    def apply(self, op: Op) -> None:
        """Carries out a truncate, an fallocate, a write or a store."""
        if op.kind is Kind.TRUNCATE:
            self.resize(op.length)
        elif op.kind is Kind.FALLOCATE:
            end = op.offset + op.length
            if op.flags & Flag.ZERO:
                self.write(op.offset, bytes(max(0, min(end, self.size) - op.offset)))
            if not op.flags & Flag.KEEP_SIZE:
                self.resize(max(self.size, end))
        else:
            self.write(op.offset, op.data)

    def digest(self) -> tuple[int, int]:
        """Returns a value that is equal for two files exactly when their bytes are equal."""
        with _DIGEST_LOCK:
            if self._digest is None and self.base_blocks is None:
                # All copies share the digest of the base, so only the changed blocks need to be hashed.
                self._digest = self.base.digest
                self._outdated = {number: self.base.block(number) for number in self.changed}
            elif self._digest is None:
                self._digest = sum(_block_digest(number, block) for number, block in self.blocks())
            for number, old in self._outdated.items():
                self._digest += _block_digest(number, self.changed[number]) - _block_digest(number, old)
            self._outdated = {}
            return self.size, self._digest

    def starts_with(self, other: "Content") -> bool:
        if self.size < other.size:
            return False
        head = self.copy()
        head.resize(other.size)
        return head.digest() == other.digest()

"""The arithmetic of one file's changes: which cuts, blocks and sizes an operation makes, and which a sync covers.

page_cache.py calls these functions as it follows a trace. Its docstring states the rules that they carry out. A cut is
a truncate that shrinks the file.
"""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.content import Content, blocks_touched
from chaoskit.core.op import Flag, Kind, Op
from chaoskit.crash.unsynced import Change, Part, page_end

# If a file grows by more blocks of zeros than this, its size may stop only at the first and the last of them.
_MAX_EMPTY_BOUNDARIES = 64


def changes_made_by(index: int, op: Op, content: Content, old_size: int, block_bytes: int) -> list[Change]:
    """Splits an operation on a file's content into changes. `content` is the file after the operation."""
    changes: list[Change] = []
    if content.size < old_size:
        changes.append(Change(index, Part.CUT, content.size, op))
        # The rest of the new last page is zeroed, and that reaches the disk like any write.
        start, end = content.size, min(old_size, page_end(content.size))
    elif op.flags & Flag.ZERO:
        start, end = op.offset, min(old_size, op.offset + op.length)
    else:
        start, end = op.offset, op.offset + op.data_bytes
    for block_number in blocks_touched(start, end, block_bytes):
        offset = block_number * block_bytes
        changes.append(Change(index, Part.BLOCK, offset, op, content.block(offset // BLOCK_BYTES)))
    if content.size > old_size:
        sizes = _sizes_on_the_way(old_size, content.size, op.data_bytes, block_bytes)
        changes += [Change(index, Part.SIZE, size, op) for size in sizes]
    return changes


def _sizes_on_the_way(old_size: int, new_size: int, written_bytes: int, block_bytes: int) -> list[int]:
    """Returns the sizes at which a growing file may be found: the block boundaries that it passes, and its new size."""
    boundaries = range(old_size - old_size % block_bytes + block_bytes, new_size, block_bytes)
    written_blocks = written_bytes // block_bytes
    if len(boundaries) <= written_blocks + _MAX_EMPTY_BOUNDARIES:
        return [*boundaries, new_size]
    return [boundaries[0], *boundaries[-1 - written_blocks :], new_size]


def insert_size(pending: list[Change], durable_size: int, size: int) -> None:
    """Lets the file stop at `size` too, wherever a pending change makes it grow past that."""
    previous_size = durable_size
    for at, change in enumerate(list(pending)):
        if change.part is Part.SIZE and previous_size < size < change.number:
            pending.insert(at, replace(change, number=size))
        if change.part is not Part.BLOCK:
            previous_size = change.number


def thinned(pending: Sequence[Change]) -> list[Change]:
    """Keeps, between any two cuts, only the last version of each block and the last size within each page."""
    latest: dict[tuple[int, Part, int], Change] = {}
    cuts_so_far = 0
    for change in pending:
        if change.part is Part.CUT:
            cuts_so_far += 1
        offset = change.number if change.part is Part.BLOCK else page_end(change.number)
        key = (cuts_so_far, change.part, offset)
        latest.pop(key, None)  # Entering the key anew keeps the changes in the order of the trace.
        latest[key] = change
    return list(latest.values())


def split_at_start_of(sync: Op, pending: list[Change]) -> tuple[list[Change], list[Change]]:
    """Splits a file's changes into those that the sync covers, and those that were not done when it began.

    An asynchronous write may be under way while a later one is done. Where the later one replaces it, it is covered.
    """
    if not sync.concurrent:
        return pending, []
    concurrent = set(map(id, sync.concurrent))
    covered, later = [], []
    covered_blocks: set[int] = set()
    has_covered_size = has_covered_cut = False
    for change in reversed(pending):
        is_replaced = change.number in covered_blocks if change.part is Part.BLOCK else has_covered_size
        if id(change.op) in concurrent and not is_replaced and not has_covered_cut:
            later.append(change)
            continue
        covered.append(change)
        if change.part is Part.BLOCK:
            covered_blocks.add(change.number)
        else:
            has_covered_size = True
            has_covered_cut |= change.part is Part.CUT
    return covered[::-1], later[::-1]


def range_end(op: Op) -> int:
    """Returns the offset just past the bytes that a write, an msync or an fallocate is about."""
    return op.offset + (op.data_bytes or op.length)


def is_written_back_by(sync: Op, change: Change, block_bytes: int) -> bool:
    """Says whether the change is a block that this sync of its file, or of a range of it, sends to the disk."""
    if change.part is not Part.BLOCK:
        return False
    if sync.kind not in (Kind.MSYNC, Kind.WRITE):
        return True
    return sync.offset - block_bytes < change.number < range_end(sync)


def size_after_range_sync(pending: Sequence[Change], durable_size: int, end: int) -> int:
    """Returns the size that is durable once the bytes below `end` have been synced.

    ext4 records a size for a call that grows the file, and when it allocates a block. A call that stays within
    the last allocated block, of a file that an unsynced write has made longer, does neither. A block that an earlier
    call has written to may have been allocated by write-back, while the file was still short.
    """
    first_growth = next((change.index for change in pending if change.part is Part.SIZE), math.inf)
    recorded_size = durable_size
    for change in pending:
        if change.index >= first_growth and change.op.offset < end:
            synced_end = min(end, range_end(change.op))
            if change.part is Part.SIZE or synced_end > page_end(recorded_size):
                recorded_size = max(recorded_size, synced_end)
    if recorded_size == durable_size:
        return durable_size
    sizes = (change.number for change in pending if change.part in (Part.SIZE, Part.CUT))
    return min(size for size in sizes if size >= recorded_size)

"""Chooses where to damage what a run has left. The plan stage of `check` and of `run` goes by this.

Only bytes that recovery reads are struck, and zeros count as padding. The writes that have left them are sorted by
their size, by the size of the write before, and by whether they begin the file. So headers, records and trailers each
make a sort. The first and the last write of each sort are in the floor, with their first and last bytes and some
between. Beyond the floor come a write from the middle, and many more bytes of the last.
"""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.content import Content, blocks_touched
from chaoskit.core.damage import Damage
from chaoskit.core.fault import Corruption, Fault
from chaoskit.core.footprint import Span
from chaoskit.core.pattern import escape, has_wildcard
from chaoskit.core.trace import Trace
from chaoskit.crash.corruption import block_around, earlier_bytes, file_meant_by
from chaoskit.crash.extents import Extent, Extents

Item = TypeVar("Item")

_MAX_SORTS = 8
_MAX_FILES_OF_A_FAMILY = 4
_MAX_FIELD_BYTES = 32  # A write up to this size is taken for a field, and its exact size tells its sort.
_MAX_SAMPLED_BLOCKS = 16


class _Bytes(NamedTuple):
    """Which bytes of a write are flipped."""

    from_start: Sequence[int]
    from_end: Sequence[int]
    spread: int  # So many more are spread evenly over those that are not zero.


_FEW = _Bytes((0, 4, 8, 12, 16), (1, 4), 6)
_MANY = _Bytes(range(32), range(1, 9), 24)
_ONE = _Bytes((), (), 1)


class Aimed(NamedTuple):
    path: str
    floor_class: Hashable | None  # This is None beyond the floor.


def family_of(path: str) -> str:
    """Files whose names differ only in numbers or digests are written by the same code."""
    return re.sub("[0-9a-f]*[0-9][0-9a-f]*", "*", path)


class CorruptionAim:
    def __init__(self, trace: Trace, faults: Sequence[Fault], pattern: Callable[[str], str], block_bytes: int) -> None:
        """`pattern` gives a path as an id would."""
        self.extents = Extents(trace)
        self._trace = trace
        self._faults = {fault.corruptions[0]: fault for fault in faults}
        self._pattern = pattern
        self._block_bytes = block_bytes

    def at(self, spans_by_path: Mapping[str, Sequence[Span]]) -> dict[Damage, Aimed]:
        """Takes the files to damage, each with the bytes of it that count. One without any is only removed."""
        families = defaultdict(list)
        for path in sorted(spans_by_path, key=self._last_change):
            families[family_of(path)].append(path)
        aimed: dict[Damage, Aimed] = {}
        for paths in families.values():
            chosen = _evenly(paths, _MAX_FILES_OF_A_FAMILY)
            for path in paths:
                pattern = self._pattern_for(path)
                for corruption, offset, sort in self._in_file(path, spans_by_path[path], is_thorough=path in chosen):
                    damage = Damage(self._faults[corruption], pattern, offset)
                    if damage not in aimed or aimed[damage].floor_class is None:
                        aimed[damage] = Aimed(path, None if sort is None else (corruption, family_of(path), sort))
        return aimed

    def _last_change(self, path: str) -> tuple[int, str]:
        return max(self.extents.changes_of(self._trace.final.node_at(path)), default=-1), path

    def _pattern_for(self, path: str) -> str:
        """Of several files with temporary names, a pattern means only the first."""
        pattern = self._pattern(path)
        return escape(path) if has_wildcard(pattern) and file_meant_by(pattern, self._trace.final) != path else pattern

    def _in_file(
        self, path: str, spans: Sequence[Span], *, is_thorough: bool
    ) -> Iterator[tuple[Corruption, int | None, Hashable | None]]:
        node, content = self._trace.final.node_at(path), self._trace.final.file_at(path)
        if Corruption.CUT in self._faults:
            yield Corruption.CUT, None, "gone" if is_thorough else None
            for offset in self._cuts(node, content, spans) if is_thorough else ():
                yield Corruption.CUT, offset, "short"
        struck_blocks: set[tuple[int, bytes]] = set()
        for extent, which, sort in self._chosen_writes(node, spans, is_thorough=is_thorough):
            filled = _filled_offsets(content, extent)
            if Corruption.FLIP in self._faults:
                yield from ((Corruption.FLIP, offset, sort) for offset in _offsets_to_flip(extent, filled, which))
            for offset in _evenly(filled, min(3, which.spread)):
                block = range(*block_around(offset, content.size, self._block_bytes))
                for corruption, data in self._versions_of(block, node, extent):
                    if data != content.read(block.start, len(block)) and (block.start, data) not in struck_blocks:
                        struck_blocks.add((block.start, data))
                        yield corruption, offset, sort

    def _versions_of(self, block: range, node: int, extent: Extent) -> Iterator[tuple[Corruption, bytes]]:
        if Corruption.ZERO in self._faults:
            yield Corruption.ZERO, bytes(len(block))
        if Corruption.STALE in self._faults:
            yield Corruption.STALE, earlier_bytes(self._trace, self.extents, node, extent.writer, block)

    def _cuts(self, node: int, content: Content, spans: Sequence[Span]) -> list[int]:
        """A cut between two writes leaves a file that looks whole, so one such is among them if there is any."""
        node_extents = self.extents.of(node)
        from_the_end = (_filled_offsets(content, each) for each in sorted(node_extents, key=lambda each: -each.end))
        data_end = next((filled[-1] + 1 for filled in from_the_end if filled), 1)
        end = min(data_end, max((end for _, end in spans), default=0))
        boundaries = range(0, end, self._block_bytes)
        between_writes = [each.start for each in node_extents if each.start in boundaries]
        return sorted({*boundaries[:2], *_evenly(boundaries, 3), *between_writes[-1:]})

    def _chosen_writes(
        self, node: int, spans: Sequence[Span], *, is_thorough: bool
    ) -> Iterator[tuple[Extent, _Bytes, Hashable | None]]:
        extents = [part for extent in self.extents.of(node) for part in _within(extent, spans)]
        if not is_thorough:
            yield from ((extent, _ONE, None) for extent in extents[-1:])
            return
        sorts: defaultdict[Hashable, list[Extent]] = defaultdict(list)
        previous = 0
        for extent in extents:
            size = self._size_class(extent)
            sorts[extent.start == 0, size, previous].append(extent)
            previous = size
        by_last_write = sorted(sorts, key=lambda sort: sorts[sort][-1].writer or 0)
        chosen = _evenly(by_last_write, _MAX_SORTS)
        for sort in chosen:
            yield from ((extent, _FEW, sort) for extent in dict.fromkeys([sorts[sort][-1], sorts[sort][0]]))
        for sort in by_last_write:
            yield sorts[sort][len(sorts[sort]) // 2], _FEW, None
        yield from ((sorts[sort][-1], _MANY, None) for sort in chosen)

    def _size_class(self, extent: Extent) -> int:
        if extent.writer is None:
            return 0
        size = self._trace.ops[extent.writer].data_bytes
        return size if size <= _MAX_FIELD_BYTES else -size.bit_length()


def _within(extent: Extent, spans: Sequence[Span]) -> Iterator[Extent]:
    for start, end in spans[max(0, bisect_right(spans, (extent.start, math.inf)) - 1) :]:
        if start >= extent.end:
            return
        if end > extent.start:
            yield Extent(max(start, extent.start), min(end, extent.end), extent.writer)


def _evenly(items: Sequence[Item], count: int) -> list[Item]:
    """Takes the first, the last and some between. Just one is taken from the middle."""
    if len(items) <= count:
        return list(items)
    if count == 1:
        return [items[len(items) // 2]]
    return [items[step * (len(items) - 1) // (count - 1)] for step in range(count)]


def _filled_offsets(content: Content, extent: Extent) -> list[int]:
    """Gives the offsets of the bytes that are not zero. Of a large extent, only some blocks are looked at."""
    blocks = blocks_touched(extent.start, extent.end)
    # A file that was made large in advance has its data at the start.
    early = (blocks[1 << shift] for shift in range((len(blocks) - 1).bit_length()))
    offsets: list[int] = []
    for number in sorted({*_evenly(blocks, _MAX_SAMPLED_BLOCKS), *early}):
        start = max(extent.start, number * BLOCK_BYTES)
        data = content.read(start, min(extent.end, (number + 1) * BLOCK_BYTES) - start)
        offsets += [offset for offset, byte in enumerate(data, start) if byte]
    return offsets


def _offsets_to_flip(extent: Extent, filled: Sequence[int], which: _Bytes) -> list[int]:
    """A zero counts where it is a part of a field: near the start, or just before the last byte that is not zero."""
    if not filled and extent.end - extent.start > _MAX_FIELD_BYTES:
        return []
    end = filled[-1] + 1 if filled and extent.end - filled[-1] > _MAX_FIELD_BYTES else extent.end
    at_the_ends = [*(extent.start + each for each in which.from_start), *(end - each for each in which.from_end)]
    return sorted({*(each for each in at_the_ends if extent.start <= each < end), *_evenly(filled, which.spread)})

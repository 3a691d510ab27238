"""Finds which write has left each byte of a file. Damage at rest is aimed by that, and its finding names the write."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from chaoskit.core.content import Content
from chaoskit.core.op import CHANGES_CONTENT, Flag, Kind
from chaoskit.core.trace import Trace


class Extent(NamedTuple):
    """The bytes from `start` up to, but not including, `end`."""

    start: int
    end: int
    writer: int | None  # This is the index of the operation. It is None for bytes from before the run.


class _Covered:
    """A set of bytes, kept as the sorted starts and ends of its stretches."""

    def __init__(self) -> None:
        self._bounds: list[int] = []

    def add(self, start: int, end: int) -> list[tuple[int, int]]:
        """Gives the parts of the range that were not in the set yet."""
        if start >= end:
            return []
        low, high = bisect_left(self._bounds, start), bisect_right(self._bounds, end)
        opening, closing = [start] if low % 2 == 0 else [], [end] if high % 2 == 0 else []
        gaps = [*opening, *self._bounds[low:high], *closing]
        self._bounds[low:high] = [*opening, *closing]
        return [(first, last) for first, last in zip(gaps[::2], gaps[1::2], strict=True) if first < last]


class Extents:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._changes: defaultdict[int, list[int]] = defaultdict(list)
        for index, op in enumerate(trace.ops):
            if op.changes and op.kind in CHANGES_CONTENT:
                self._changes[op.node].append(index)

    def changes_of(self, node: int) -> list[int]:
        return self._changes.get(node, [])

    def of(self, node: int) -> list[Extent]:
        """Gives what the file holds at the end of the trace, in the order of writing. Holes are left out."""
        return list(self._latest_first(node))[::-1]

    def _latest_first(self, node: int) -> Iterator[Extent]:
        covered = _Covered()
        final = self._trace.final.bodies[node]
        assert isinstance(final, Content)
        limit = final.size
        for index in reversed(self.changes_of(node)):
            op = self._trace.ops[index]
            if op.kind is Kind.TRUNCATE:
                limit = min(limit, op.length)
            elif op.flags & Flag.ZERO:
                covered.add(op.offset, op.offset + op.length)
            elif op.data_bytes:
                parts = covered.add(op.offset, min(limit, op.offset + op.data_bytes))
                yield from (Extent(start, end, index) for start, end in reversed(parts))
        if isinstance(initial := self._trace.initial.bodies.get(node), Content):
            yield from (Extent(start, end, None) for start, end in reversed(covered.add(0, min(limit, initial.size))))

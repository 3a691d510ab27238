"""Follows a trace, and knows which files and names are unsynced, without their bytes. aim.py classes points by this.

page_cache.py is exact, and builds the states. This is a sketch of it that is quick enough for millions of operations.
It decides only where to look, and never what a state holds.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.content import Content
from chaoskit.core.op import CHANGES_CONTENT, MAKES_NODE, SYNCS, Flag, Kind, Op
from chaoskit.core.tree import Tree
from chaoskit.crash.file_changes import range_end
from chaoskit.crash.persistence import PersistenceModel
from chaoskit.crash.unsynced import Change, Part
from chaoskit.crash.volumes import Volumes, done_before, is_of_a_range, reaches

# The shape tells apart one, two, and three or more unsynced things of a sort.
_MAX_COUNTED = 3


@dataclass(slots=True)
class DirtyFile:
    label: str
    first_write: Op
    spans: list[tuple[int, int]] = field(default_factory=list)  # These bytes have been written since the last sync.

    def add(self, start: int, end: int) -> None:
        if self.spans and self.spans[-1][0] <= start <= self.spans[-1][1]:
            self.spans[-1] = self.spans[-1][0], max(end, self.spans[-1][1])
        else:
            self.spans.append((start, end))

    @property
    def block_count(self) -> int:
        return sum((end - 1) // BLOCK_BYTES - start // BLOCK_BYTES + 1 for start, end in self.spans)


class Dirt:
    """Call `follow` with each operation in turn."""

    def __init__(self, initial: Tree, persistence: PersistenceModel, label: Callable[[str], str]) -> None:
        """`label` gives the paths that are to count as alike the same text."""
        self.files: dict[int, DirtyFile] = {}  # These have unsynced data, by node.
        self.metadata: list[Change] = []
        self.shape = 0  # This is equal at two moments if the same sorts of things are unsynced at both.
        self._volumes = Volumes(initial, persistence)
        self._label = label
        self._sizes = {node: body.size for node, body in initial.bodies.items() if isinstance(body, Content)}
        self._durable_sizes = dict(self._sizes)
        self._counts = Counter[Hashable]()

    def is_file(self, node: int) -> bool:
        return node in self._sizes

    def overwrites_durable_data(self, op: Op) -> bool:
        """Ask this before following the operation."""
        is_write = op.kind in (Kind.WRITE, Kind.STORE) or bool(op.flags & Flag.ZERO)
        return is_write and op.offset < self._durable_sizes.get(op.node, 0)

    def shrinks(self, op: Op) -> bool:
        """Ask this before following the operation."""
        return op.kind is Kind.TRUNCATE and op.length < self._sizes.get(op.node, 0)

    def follow(self, index: int, op: Op) -> None:
        if op.error:
            return
        if op.kind in CHANGES_CONTENT:
            self._change_content(index, op)
        elif op.changes:
            if op.kind is Kind.CREATE:
                self._sizes[op.node] = 0
            if not (op.kind in MAKES_NODE and op.flags & Flag.IMPLIED):
                self._add_metadata(Change(index, Part.NAME, 0, op))
        if op.kind in SYNCS or op.flags & Flag.SYNCED:
            self._sync(op)

    def _change_content(self, index: int, op: Op) -> None:
        size = self._sizes.get(op.node, 0)
        if self.shrinks(op):
            self._add_metadata(Change(index, Part.CUT, op.length, op))
            self._sizes[op.node] = op.length
            return
        start, end = (size, op.length) if op.kind is Kind.TRUNCATE else (op.offset, range_end(op))
        if end > size and not op.flags & Flag.KEEP_SIZE:
            self._sizes[op.node] = end
        elif op.kind is Kind.TRUNCATE or (op.kind is Kind.FALLOCATE and not op.flags & Flag.ZERO):
            return
        self._add_data(op, start, end)

    def _add_data(self, op: Op, start: int, end: int) -> None:
        if op.node not in self.files:
            self.files[op.node] = DirtyFile(self._label(op.path), op)
            self._count(self.files[op.node].label, 1)
        self.files[op.node].add(start, end)

    def _add_metadata(self, change: Change) -> None:
        self.metadata.append(change)
        self._count((change.op.kind, self._label(change.op.path)), 1)

    def _count(self, sort: Hashable, step: int) -> None:
        before = min(self._counts[sort], _MAX_COUNTED)
        self._counts[sort] += step
        for count in (before, min(self._counts[sort], _MAX_COUNTED)):
            if count:
                self.shape ^= hash((sort, count))

    def _sync(self, sync: Op) -> None:
        self._secure_metadata(sync)
        if sync.kind is Kind.SYNC:
            for node in [node for node, file in self.files.items() if reaches(sync, file.first_write)]:
                self._secure_data(node)
        elif is_of_a_range(sync):
            self._secure_range(sync)
        elif self.is_file(sync.node):
            self._secure_data(sync.node)
        for op in sync.concurrent:
            if op.kind in (Kind.WRITE, Kind.STORE) and (op.node == sync.node or sync.kind is Kind.SYNC):
                self._add_data(op, op.offset, range_end(op))

    def _secure_metadata(self, sync: Op) -> None:
        if not self.metadata:
            return
        secures = self._volumes.secures(sync, is_of_directory=not self.is_file(sync.node))
        is_of_whole_file = sync.kind in (Kind.FSYNC, Kind.FDATASYNC)
        covered = [
            change
            for change in done_before(sync, self.metadata)
            if secures(change.op) or (is_of_whole_file and change.part is Part.CUT and change.op.node == sync.node)
        ]
        if covered:
            secured = set(self._volumes.secured_along_with(covered, self.metadata))
            self.metadata = [change for change in self.metadata if change not in secured]
            for change in secured:
                self._count((change.op.kind, self._label(change.op.path)), -1)

    def _secure_data(self, node: int) -> None:
        self._durable_sizes[node] = self._sizes.get(node, 0)
        if file := self.files.pop(node, None):
            self._count(file.label, -1)

    def _secure_range(self, sync: Op) -> None:
        if file := self.files.get(sync.node):
            low, high = sync.offset, range_end(sync)
            below = [(start, min(end, low)) for start, end in file.spans if start < low]
            above = [(max(start, high), end) for start, end in file.spans if end > high]
            file.spans = below + above
            if not file.spans:
                self._secure_data(sync.node)

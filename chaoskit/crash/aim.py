"""Sorts the points of a trace into classes, and says which are suspicious. The trace alone tells, at no checker's cost.

The plan and search stages go by this. Points are in one class if they agree in all of these:

- the operation and its path, and the same for the point before. Numbers in the names of a large family are ignored;
- where in its file a write lands, and whether it spans blocks;
- the shape of what is unsynced afterwards;
- whether an acknowledgement follows. If one does, they also agree in the steps that were taken since the last one, and
  in what those have left unsynced.

So a loop of like commits gives a few classes, and the one commit that syncs the wrong file gives another.
"""

import enum
import re
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cache

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.op import LOOKS, SEEN_BY_CLIENTS, SYNCS, TWO_NAMES, Flag, Kind, Op
from chaoskit.core.trace import Trace
from chaoskit.crash.dirt import Dirt
from chaoskit.crash.models import model_named

# Names that differ only in their numbers are a family. In one of more than this many, the numbers are ignored.
_MAX_SMALL_FAMILY = 4
_TELLING_FLAGS = Flag.SYNCED | Flag.FAULTED


class Suspicion(enum.IntEnum):
    """Why a point may show a bug. The likeliest reason comes first."""

    ACKNOWLEDGED_UNSYNCED = enum.auto()  # An acknowledgement follows, while something is unsynced.
    NAMED_UNSYNCED = enum.auto()  # Unsynced data gets a name.
    REMOVED_EARLY = enum.auto()  # Something is removed, while what may replace it is unsynced.
    OVERWRITTEN = enum.auto()  # Durable data is overwritten, which may tear.
    ACKNOWLEDGED = enum.auto()  # An acknowledgement follows, and what it is for may not have been written at all.
    NONE = enum.auto()


@dataclass(frozen=True, eq=False)
class PointClass:
    suspicion: Suspicion
    # Its points belong to the start-up, or are on a file that recovery never reads, so it is tried after the others.
    is_late: bool
    key: Hashable  # This is equal for the same class in another trace of the same program.
    members: "array[int]" = field(default_factory=lambda: array("I"))  # These are the indexes of its points.

    @property
    def urgency(self) -> tuple[bool, Suspicion]:
        """The class with the lowest is tried first."""
        return self.is_late, self.suspicion

    def rank_of(self, index: int) -> int:
        """Counts the members that come before this one."""
        return bisect_left(self.members, index)


class Aim:
    def __init__(
        self,
        trace: Trace,
        acknowledged_at: Sequence[int],
        model_name: str,
        pattern: Callable[[str], str],
        unread: Set[int] = frozenset(),
    ) -> None:
        """`pattern` gives a path as an id would. `unread` has the nodes of the files that recovery never reads."""
        self.classes: list[PointClass] = []
        # An acknowledgement follows each of these points, while a change made since the last one is still unsynced.
        self.exposed_acks: set[int] = set()
        self._numbers = array("I", [0]) * len(trace.ops)
        self._numbers_by_key: dict[Hashable, int] = {}
        self._label = _labeller(trace.ops, pattern)
        self._unread = unread
        self._dirt = Dirt(trace.initial, model_named(model_name), self._label)
        self._start_up_ends = _end_of_start_up(trace.ops, acknowledged_at)
        # The next three describe the work since the last acknowledgement.
        self._commit_starts = 0
        self._steps: set[Hashable] = set()
        self._written: set[int] = set()
        self._sort_points(trace.ops, Counter(acknowledged_at))

    def class_of(self, index: int) -> PointClass:
        return self.classes[self._numbers[index]]

    def representatives(self, indexes: Iterable[int]) -> set[int]:
        """Chooses the first and the last of each class among these points. Their states differ most in size."""
        first: dict[int, int] = {}
        last: dict[int, int] = {}
        for index in sorted(indexes):
            first.setdefault(self._numbers[index], index)
            last[self._numbers[index]] = index
        return {*first.values(), *last.values()}

    def _sort_points(self, ops: Sequence[Op], acks_at: Counter[int]) -> None:
        """A point is classed when the next one comes, since whatever is acknowledged until then counts."""
        waiting: tuple[int, Hashable, Suspicion] | None = None
        previous: Hashable = None
        ack_count = 0
        for index, op in enumerate(ops):
            if op.is_point and op.kind in LOOKS:
                self._join(index, op, (op.kind, self._label(op.path), previous), Suspicion.NONE)
            elif op.is_point:
                if waiting:
                    self._close(ops, *waiting, ack_count)
                    ack_count = 0
                sort = self._sort_of(op)
                self._steps.add((previous, sort))
                waiting = index, (previous, sort), self._suspicion_at(op)
                previous = sort
            if op.changes:
                self._written.add(op.node)
            self._dirt.follow(index, op)
            ack_count += acks_at.get(index, 0)
        if waiting:
            self._close(ops, *waiting, ack_count)

    def _sort_of(self, op: Op) -> Hashable:
        place = None
        if op.kind in (Kind.WRITE, Kind.STORE):
            spans_blocks = op.offset % BLOCK_BYTES + op.length > BLOCK_BYTES
            place = op.offset == 0, self._dirt.overwrites_durable_data(op), spans_blocks
        source = self._label(op.source) if op.kind in TWO_NAMES else None
        return op.kind, self._label(op.path), source, place, op.flags & _TELLING_FLAGS, op.error

    def _suspicion_at(self, op: Op) -> Suspicion:
        dirt = self._dirt
        if op.error or op.kind in SYNCS:
            return Suspicion.NONE
        if op.kind in TWO_NAMES and (op.node in dirt.files or (dirt.files and not dirt.is_file(op.node))):
            return Suspicion.NAMED_UNSYNCED
        removes = op.kind in (Kind.UNLINK, Kind.RMDIR) or op.replaced or dirt.shrinks(op)
        if removes and (dirt.files or dirt.metadata):
            return Suspicion.REMOVED_EARLY
        return Suspicion.OVERWRITTEN if dirt.overwrites_durable_data(op) or dirt.shrinks(op) else Suspicion.NONE

    def _close(self, ops: Sequence[Op], index: int, step: Hashable, suspicion: Suspicion, ack_count: int) -> None:
        if not ack_count:
            self._join(index, ops[index], step, suspicion)
            return
        dirt = self._dirt
        exposed = [dirt.files[node] for node in self._written - self._unread if node in dirt.files]
        names_are_exposed = bool(dirt.metadata) and dirt.metadata[-1].index >= self._commit_starts
        if exposed or names_are_exposed:
            self.exposed_acks.add(index)
        if dirt.files or dirt.metadata:
            suspicion = Suspicion.ACKNOWLEDGED_UNSYNCED
        extents = sorted((file.label, file.block_count.bit_length()) for file in exposed)
        commit = frozenset(self._steps), tuple(extents), names_are_exposed, ack_count.bit_length()
        self._join(index, None, (step, commit), min(suspicion, Suspicion.ACKNOWLEDGED))
        self._commit_starts = index + 1
        self._steps = set()
        self._written = set()

    def _join(self, index: int, op: Op | None, key: Hashable, suspicion: Suspicion) -> None:
        """Puts a point into its class. Without `op`, an acknowledgement follows it, and so it is never late."""
        is_late = op is not None and (index < self._start_up_ends or op.node in self._unread)
        key = key, self._dirt.shape, suspicion
        number = self._numbers_by_key.setdefault((key, is_late), len(self.classes))
        if number == len(self.classes):
            self.classes.append(PointClass(suspicion, is_late, key))
        self.classes[number].members.append(index)
        self._numbers[index] = number


def _labeller(ops: Sequence[Op], pattern: Callable[[str], str]) -> Callable[[str], str]:
    """Makes the function that gives like paths one label: the segments of a log do, and `log1` and `log2` don't."""

    def without_numbers(path: str) -> str:
        return re.sub("[0-9]+", "0", pattern(path))

    families = defaultdict(set)
    for path in {op.path for op in ops if op.is_point}:
        families[without_numbers(path)].add(pattern(path))

    @cache
    def label(path: str) -> str:
        family = without_numbers(path)
        return family if len(families.get(family, ())) > _MAX_SMALL_FAMILY else pattern(path)

    return label


def _end_of_start_up(ops: Sequence[Op], acknowledged_at: Sequence[int]) -> int:
    """The start-up ends when a program first answers or prints, unless that is its first acknowledgement already."""
    first_ack = min(acknowledged_at, default=0)
    first_word = next((index for index in range(first_ack) if ops[index].kind in SEEN_BY_CLIENTS), first_ack)
    works_afterwards = any(ops[index].changes for index in range(first_word, first_ack))
    return first_word if works_afterwards else 0

"""Which trials to run, given the clean runs."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from chaoskit.core.fault import Fault
from chaoskit.core.naming import Naming, Points
from chaoskit.core.op import FILE_KINDS, Kind, Op
from chaoskit.core.rule import Rule
from chaoskit.core.trace import LONG_OPS

_KILL_AFTER = Fault.parse("kill:after")


def faults_at(ops: Sequence[Op], index: int, faults: Sequence[Fault]) -> Iterator[Fault]:
    """A kill before a call also stands for one after the call before it, so only the last needs both."""
    op = ops[index]
    for fault in faults:
        if op.kind is Kind.STORE and fault.name == "kill":
            if _is_followed_by_output(ops, index):  # otherwise the kill at the next call leaves this state
                yield fault
        elif fault.is_planned_at(op):
            yield fault
            if fault == Fault.parse("kill") and not any(ops[at].is_point for at in range(index + 1, len(ops))):
                yield _KILL_AFTER


def _is_followed_by_output(ops: Sequence[Op], index: int) -> bool:
    following = (ops[at] for at in range(index + 1, len(ops)))
    return next(
        (op.kind not in FILE_KINDS for op in following if op.is_point or op.kind in (Kind.PRINT, Kind.EXIT)), True
    )


def by_novelty(ops: Sequence[Op], points: Points) -> dict[int, int]:
    """The points to plan, each with how often its pattern has come by then. The last of a pattern counts as first.

    A pattern is an operation on a path, numbers aside, after another such: that tells call sites apart without a
    stack. In a long trace only the 1st, 2nd, 4th, 8th... of each pattern and its last are planned.
    """
    shape_of = cache(lambda pattern: re.sub("[0-9]+", "0", pattern))
    seen, last, ranks, previous = Counter[object](), dict[object, int](), dict[int, int](), None
    for index in points:
        shape = ops[index].kind, shape_of(points.pattern_at(index))
        seen[previous, shape] = count = seen[previous, shape] + 1
        last[previous, shape], previous = index, shape
        if len(ops) <= LONG_OPS or count.bit_count() == 1:
            ranks[index] = count
    return dict(sorted((ranks | dict.fromkeys(last.values(), 1)).items()))


class Plan:
    """A program with threads or timers may not do the same in every run: only some points are certain."""

    def __init__(self, runs: Sequence[Sequence[Op]], faults: Sequence[Fault], naming: Naming | None = None) -> None:
        self.naming = naming or Naming(runs)
        self.ranks: dict[Rule, int] = {}
        self.left_out = 0  # points of a long trace, for each fault
        planned = [self._places(ops, faults) for ops in (runs[:1] if len(runs[0]) > LONG_OPS else runs)]
        self.places = planned[0]  # in the first run
        self.rules = list(self.ranks)
        self.certain = set(self.rules).intersection(*planned)

    def _places(self, ops: Sequence[Op], faults: Sequence[Fault]) -> dict[Rule, int]:
        points, places = self.naming.points(ops), dict[Rule, int]()
        for index, rank in (chosen := by_novelty(ops, points)).items():
            for fault in faults_at(ops, index, faults):
                places.setdefault(rule := Rule(fault, (points[index],)), index)
                self.ranks.setdefault(rule, rank)
        if len(chosen) < len(points):
            others = Counter(
                (ops[at].kind, ops[at].flags, ops[at].error, min(2, ops[at].length))
                for at in points
                if at not in chosen
            )
            self.left_out = sum(
                count * fault.is_planned_at(Op(kind, flags=flags, error=error, length=length))
                for (kind, flags, error, length), count in others.items()
                for fault in faults
            )
        return places

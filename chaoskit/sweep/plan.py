"""The plan stage: turns the operations of the clean runs into schedules, one for each fault at each of its points."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache

from chaoskit.core.fault import KILL_AFTER, Action, Fault
from chaoskit.core.naming import Naming, Points
from chaoskit.core.op import FILE_KINDS, LOOKS, Kind, Op
from chaoskit.core.rule import Rule
from chaoskit.core.schedule import Schedule
from chaoskit.core.trace import LONG_OPS


@dataclass(frozen=True)
class Plan:
    """What a runner asks the trial loop to try."""

    schedules: Sequence[Schedule]
    # A program with threads or timers may not come to these points again. Then they count as untried.
    uncertain: Set[Schedule] = frozenset()
    # The report lists these as planned, and a sign-off looks for their trials.
    required: Sequence[Schedule] = ()
    left_out: int = 0  # A long trace has so many more trials, which are not planned.
    not_applicable: Mapping[str, str] = field(default_factory=dict)  # This gives the reason, by fault or by id.
    has_every_phase: bool = True
    why_empty: str = "the one trial that was asked for does not apply."


class PointPlan:
    """The schedules for some faults at the points of the clean runs, in the order of their traces."""

    def __init__(self, runs: Sequence[Sequence[Op]], faults: Sequence[Fault], naming: Naming) -> None:
        self._faults = faults
        self._naming = naming
        self.repeats: dict[Schedule, int] = {}  # This says how often the point's pattern had come by then.
        self.left_out = 0
        # Only the first of the long runs is whole.
        whole_runs = runs[:1] if len(runs[0]) > LONG_OPS else runs
        in_each_run = [self._add_run(ops) for ops in whole_runs] if faults else [{}]
        self.indexes = in_each_run[0]  # This gives the index of each schedule's operation in the first run.
        self.schedules = list(self.repeats)
        self.certain = set(self.schedules).intersection(*in_each_run)

    def _add_run(self, ops: Sequence[Op]) -> dict[Schedule, int]:
        points = self._naming.points(ops)
        chosen = pattern_repeats(ops, points)
        indexes: dict[Schedule, int] = {}
        for index, repeat in chosen.items():
            for fault in faults_at(ops, index, self._faults):
                schedule = Schedule.of(Rule(fault, (points[index],)))
                indexes.setdefault(schedule, index)
                self.repeats.setdefault(schedule, repeat)
        if len(chosen) < len(points):
            self.left_out = _count_trials((ops[index] for index in points if index not in chosen), self._faults)
        return indexes

    def novelty_tier(self, schedule: Schedule) -> int:
        """Tier 0 has the first 7 repeats of each pattern, and each later tier about 16 times as many."""
        return self.repeats.get(schedule, 1).bit_length() // 4


def faults_at(ops: Sequence[Op], index: int, faults: Sequence[Fault]) -> Iterator[Fault]:
    """Gives those of the faults that are worth trying at one operation."""
    op = ops[index]
    for fault in faults:
        if op.kind is Kind.STORE and fault.kills:
            # Unless something is printed in between, the kill at the next call leaves this same state.
            if _is_followed_by_output(ops, index):
                yield fault
        elif _is_worth_trying(fault, op):
            yield fault
            # A kill before a call also stands for one after the call before it, so only the last call needs both.
            if fault.action is Action.KILL and not any(ops[later].is_point for later in range(index + 1, len(ops))):
                yield KILL_AFTER


def _is_worth_trying(fault: Fault, op: Op) -> bool:
    """A power cut after a read leaves the same states as one before it."""
    return fault.is_planned_at(op) and not (fault.cuts_power and op.kind in LOOKS)


def _is_followed_by_output(ops: Sequence[Op], index: int) -> bool:
    for later in range(index + 1, len(ops)):
        if ops[later].is_point or ops[later].kind in (Kind.PRINT, Kind.EXIT):
            return ops[later].kind not in FILE_KINDS
    return True


def _count_trials(ops: Iterator[Op], faults: Sequence[Fault]) -> int:
    """There may be millions of operations, so the faults are asked once about each sort of them."""
    sorts = Counter((op.kind, op.flags, op.error, min(2, op.length)) for op in ops)
    return sum(
        count
        for (kind, flags, error, length), count in sorts.items()
        for fault in faults
        if _is_worth_trying(fault, Op(kind, flags=flags, error=error, length=length))
    )


def pattern_repeats(ops: Sequence[Op], points: Points) -> dict[int, int]:
    """Gives the points to plan, by index, each with how often its pattern has come by then.

    A pattern is an operation on a path, numbers aside, together with the operation before it. That tells call sites
    apart without a stack. The last of a pattern is as telling as the first, so it counts as 1 too. In a long trace only
    the 1st, 2nd, 4th, 8th... of each pattern and its last are planned.
    """
    without_numbers = cache(lambda path_pattern: re.sub("[0-9]+", "0", path_pattern))
    is_long = len(ops) > LONG_OPS
    counts = Counter[object]()
    last_index: dict[object, int] = {}
    repeats: dict[int, int] = {}
    previous = None
    for index in points:
        current = ops[index].kind, without_numbers(points.pattern_at(index))
        pattern = previous, current
        counts[pattern] += 1
        last_index[pattern] = index
        is_power_of_two = counts[pattern].bit_count() == 1
        if is_power_of_two or not is_long:
            repeats[index] = counts[pattern]
        previous = current
    return dict(sorted((repeats | dict.fromkeys(last_index.values(), 1)).items()))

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
    left_out: int = 0  # The points of a long trace are sampled. This counts the trials that the sample leaves out.
    not_applicable: Mapping[str, str] = field(default_factory=dict)  # This gives the reason, by fault or by id.
    has_every_phase: bool = True  # This is false if --phases has chosen only some.
    why_empty: str = "the one trial that was asked for does not apply."  # The report says this if it has no trial.


class PointPlan:
    """The schedules for some faults at the points of the clean runs, in the order of their traces."""

    def __init__(self, runs: Sequence[Sequence[Op]], faults: Sequence[Fault], naming: Naming) -> None:
        self._faults = faults
        self._naming = naming
        self.repeats: dict[Schedule, int] = {}  # This has the count that `pattern_repeats` gives the schedule's point.
        self.left_out = 0
        # Once a trace has turned out long, the later ones are abridged, so their points can't be counted.
        whole_runs = runs[:1] if len(runs[0]) > LONG_OPS else runs
        in_each_run = [self._add_run(ops) for ops in whole_runs] if faults else [{}]
        self.indexes = in_each_run[0]  # This gives the index of each schedule's operation in the first run.
        self.schedules = list(self.repeats)
        self.certain = set(self.schedules).intersection(*in_each_run)  # Every run has reached the points of these.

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
        """Ranks a schedule by how often its pattern has occurred: 1 to 7 times is tier 0, up to 127 tier 1, and so on.

        The lower tiers are tried first, so that a loop in the program does not use up the budget.
        """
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
            # A kill after one call leaves the same files as a kill before the next, so only the last call gets both.
            if fault.action is Action.KILL and not any(ops[later].is_point for later in range(index + 1, len(ops))):
                yield KILL_AFTER


def _is_worth_trying(fault: Fault, op: Op) -> bool:
    """A power cut after a read leaves the same states as one before it."""
    return fault.is_planned_at(op) and not (fault.cuts_power and op.kind in LOOKS)


def _is_followed_by_output(ops: Sequence[Op], index: int) -> bool:
    """Says whether the program prints, exits or ends before its next fault point."""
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
    """Gives the indexes of the points to plan, each with the number of times that its pattern has occurred so far.

    Here a pattern is more than a path pattern. It is the kind and the path of an operation and of the one before it,
    with any numbers in the paths ignored. That tells call sites apart without a stack. The last occurrence may be as
    special as the first, so it gets the count 1 too. In a long trace only the 1st, 2nd, 4th, 8th... occurrence and
    the last are planned.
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

"""The plan stage: turns the operations of the clean runs into schedules, one for each fault at each of its points."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field

from chaoskit.core.fault import KILL_AFTER, Action, Fault
from chaoskit.core.naming import Naming
from chaoskit.core.op import FILE_KINDS, LOOKS, Flag, Kind, Op
from chaoskit.core.rule import Rule
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.core.trace import LONG_OPS
from chaoskit.crash.aim import Aim

# In a long trace only this many points of a class are planned, or the second number if they are exposed to a loss.
_SAMPLE_OF_A_CLASS = 16
_SAMPLE_OF_EXPOSED_ACKS = 256
NO_POINT = "the program does nothing that it can strike."


@dataclass(frozen=True)
class Plan:
    """What a runner asks the trial loop to try."""

    schedules: Sequence[Schedule]
    # A program with threads or timers may not come to these points again. Then they count as untried.
    uncertain: Set[Schedule] = frozenset()
    # The report lists these as planned, and a sign-off looks for their trials.
    required: Sequence[Schedule] = ()
    # A pass needs a trial of each of these. Each comes with its class: see floor.py.
    floor: Mapping[Schedule, Hashable] = field(default_factory=dict)
    ack_count: int = 0
    acks: Mapping[Schedule, range] = field(default_factory=dict)  # A trial checks the state just after these.
    # The points of a long trace are sampled. This counts, by fault, the trials that the sample leaves out.
    left_out: Mapping[str, int] = field(default_factory=dict)
    workers: int = 1
    not_applicable: Mapping[str, str] = field(default_factory=dict)  # This gives the reason, by fault or by id.
    has_every_phase: bool = True  # This is false if --phases has chosen only some.
    why_empty: str = "the one trial that was asked for does not apply."  # The report says this if it has no trial.


class PointPlan:
    """The schedules for some faults at the points of the clean runs, in the order of their traces."""

    def __init__(
        self,
        runs: Sequence[Sequence[Op]],
        faults: Sequence[Fault],
        naming: Naming,
        aim: Aim,
        only: Set[int] | None = None,
        lead_up: Schedule = CLEAN,
    ) -> None:
        """`aim` has the classes of the first run. With `only`, there is one run, and these are the points to plan.

        With a `lead_up`, the runs have had those faults, and only the points after them are planned.
        """
        self._lead_up = lead_up
        self._faults = faults
        self._naming = naming
        self.left_out = Counter[str]()
        if not faults:
            in_each_run: list[dict[Schedule, int]] = [{}]
        elif only is not None:
            is_long = len(runs[0]) > LONG_OPS
            in_each_run = [
                self._schedules_at(runs[0], sorted(only & _sample_of_classes(runs[0], aim) if is_long else only))
            ]
        elif len(runs[0]) > LONG_OPS:
            # Once a trace has turned out long, the later ones are abridged, so their points can't be counted.
            ops, sample = runs[0], _sample_of_classes(runs[0], aim)
            in_each_run = [self._schedules_at(ops, sorted(sample))]
            self.left_out = _count_trials((ops[index] for index in naming.points(ops) if index not in sample), faults)
        else:
            in_each_run = [self._schedules_at(ops, list(naming.points(ops))) for ops in runs]
        self.indexes = in_each_run[0]  # This gives the index of each schedule's operation in the first run.
        self.schedules = list(dict.fromkeys(schedule for indexes in in_each_run for schedule in indexes))
        self.certain = set(self.schedules).intersection(*in_each_run)  # Every run has reached the points of these.

    def add_kill_at_the_end(self, ops: Sequence[Op]) -> None:
        """Plans the kill after the first run's last point, whatever faults were asked for."""
        points = self._naming.points(ops)
        index = max(points)
        schedule = Schedule.of(Rule(KILL_AFTER, (points[index],)))
        if schedule not in self.indexes:
            self.indexes[schedule] = index
            self.schedules = list(dict.fromkeys([*self.schedules, schedule]))
        self.certain.add(schedule)

    def _schedules_at(self, ops: Sequence[Op], chosen: Sequence[int]) -> dict[Schedule, int]:
        points = self._naming.points(ops)
        indexes: dict[Schedule, int] = {}
        faulted = (index for index, op in enumerate(ops) if op.flags & Flag.FAULTED)
        start = next(faulted, len(ops)) + 1 if self._lead_up.rules else 0
        for index in chosen:
            for fault in faults_at(ops, index, self._faults) if index >= start else ():
                indexes.setdefault(self._lead_up.then(Rule(fault, (points[index],))), index)
        return indexes


def _sample_of_classes(ops: Sequence[Op], aim: Aim) -> set[int]:
    """Spreads a sample evenly over each class. It takes each next point too: a kill there leaves this one done."""
    sample: set[int] = set()
    for point_class in aim.classes:
        members = point_class.members
        size = _SAMPLE_OF_EXPOSED_ACKS if members[0] in aim.exposed_acks else _SAMPLE_OF_A_CLASS
        sample.update(members[step * (len(members) - 1) // (size - 1)] for step in range(size))
    following = (next((at for at in range(index + 1, len(ops)) if ops[at].is_point), index) for index in sample)
    return sample | set(following)


def faults_at(ops: Sequence[Op], index: int, faults: Sequence[Fault]) -> Iterator[Fault]:
    """Gives those of the faults that are worth trying at one operation."""
    op = ops[index]
    for fault in faults:
        if op.kind is Kind.STORE and fault.kills:
            # Unless something is printed in between, the kill at the next call leaves this same state.
            if _is_followed_by_output(ops, index):
                yield fault
        elif fault.changes_the_machine:
            # It lasts, so at a later point it would only strike less.
            if fault.is_planned_at(op) and not any(fault.is_planned_at(ops[earlier]) for earlier in range(index)):
                yield fault
        elif _is_worth_trying(fault, op):
            yield fault
            # A kill after one call leaves the same files as a kill before the next, so only the last call gets both.
            if fault.action is Action.KILL and not any(ops[later].is_point for later in range(index + 1, len(ops))):
                yield KILL_AFTER


def ops_done_at_kill(ops: Sequence[Op], index: int, kill: Fault) -> int:
    """Counts the operations that have taken effect when the kill strikes at `index`.

    A store through a mapping is noticed only after it has happened, so even a kill before it leaves it done.
    """
    if kill.action is Action.KILL and ops[index].kind is not Kind.STORE:
        return index
    return next((later for later in range(index + 1, len(ops)) if not ops[later].flags & Flag.IMPLIED), len(ops))


def _is_worth_trying(fault: Fault, op: Op) -> bool:
    """A power cut after a read leaves the same states as one before it."""
    return fault.is_planned_at(op) and not (fault.cuts_power and op.kind in LOOKS)


def _is_followed_by_output(ops: Sequence[Op], index: int) -> bool:
    """Says whether the program prints, exits or ends before its next fault point."""
    for later in range(index + 1, len(ops)):
        if ops[later].is_point or ops[later].kind in (Kind.PRINT, Kind.EXIT):
            return ops[later].kind not in FILE_KINDS
    return True


def _count_trials(ops: Iterator[Op], faults: Sequence[Fault]) -> Counter[str]:
    """There may be millions of operations, so the faults are asked once about each sort of them."""
    counts = Counter[str]()
    sorts = Counter((op.kind, op.flags, op.error, min(2, op.length)) for op in ops)
    for (kind, flags, error, length), count in sorts.items():
        for fault in faults:
            if _is_worth_trying(fault, Op(kind, flags=flags, error=error, length=length)):
                counts[fault.name] += count
    return counts

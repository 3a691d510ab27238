"""The recordings that a `check` plans its trials on. Most are planned on the clean run, and some need one of their own:

- a power loss during a slow sync needs a run whose syncs are held back;
- a fault at a read or a close needs a run that records those, which would slow all other trials down;
- a fault that follows another needs a run with that other.

Each is recorded when it is first needed, and has an executor for its trials.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

from chaoskit.core.default_model import DEFAULT_MODEL
from chaoskit.core.errors import Inconclusive, ToolError
from chaoskit.core.fault import POWER_LOSS_IN_SLOW_SYNC, Fault
from chaoskit.core.naming import Naming
from chaoskit.core.op import SYNCS, Flag, Kind, Op
from chaoskit.core.pattern import some_paths
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.core.trace import Trace
from chaoskit.crash.aim import Aim
from chaoskit.sweep import held_back
from chaoskit.sweep.calibrate import Calibration
from chaoskit.sweep.execute import Executor
from chaoskit.sweep.floor import Ranking
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.plan import PointPlan
from chaoskit.sweep.search import CrashSearch
from chaoskit.sweep.verify import VerifiedRun, verify
from chaoskit.system.protocol import System


class _Key(NamedTuple):
    lead_up: Schedule = CLEAN
    looks: frozenset[Kind] = frozenset()
    holds_syncs: bool = False


@dataclass(frozen=True)
class SidePlan:
    """The trials that are planned on another recording than the clean run."""

    indexes: dict[Schedule, int]
    certain: Set[Schedule]  # Each recording has reached these points.
    ranking: Ranking
    left_out: dict[str, int]


def without_data(run: VerifiedRun) -> list[Op]:
    """A later run is kept only to plan by. The copies let go of its data, and of the states built from that."""
    return [replace(op, buffer=b"") if op.data_bytes else op for op in run.trace.ops]


def _looks_for(fault: Fault) -> frozenset[Kind]:
    return fault.looks if fault.own_looks else frozenset()


class Baselines:
    def __init__(
        self, system: System, clean: VerifiedRun, calibration: Calibration, judge: Judge, naming: Naming
    ) -> None:
        self._system = system
        self._calibration = calibration
        self._clean = clean.run
        self.main = self._executor_for(clean, judge, naming, calibration.unread)
        self._others: dict[_Key, Executor] = {}
        self._second_runs: dict[_Key, list[Op]] = {}

    def _executor_for(self, run: VerifiedRun, judge: Judge, naming: Naming, unread: Set[int] = frozenset()) -> Executor:
        model = self._system.request.model or DEFAULT_MODEL
        search = CrashSearch(judge, self._system.request, [model], naming, self._clean)
        aim = Aim(run.trace, run.history.acknowledged_at, model, naming.pattern, unread)
        return Executor(self._system, run, aim, search, self._calibration.files)

    def rename_points(self, naming: Naming) -> None:
        self.main = replace(self.main, search=replace(self.main.search, naming=naming))

    def executor_of(self, schedule: Schedule) -> Executor:
        if not schedule.rules:
            return self.main
        return self._executor_at(_Key(schedule.lead_up, _looks_for(schedule.rule.fault), schedule.holds_syncs))

    def _executor_at(self, key: _Key) -> Executor:
        if key == _Key():
            return self.main
        if key not in self._others:
            self._others[key] = self._with_syncs_held_back() if key.holds_syncs else self._beside_the_clean_run(key)
        return self._others[key]

    def _with_syncs_held_back(self) -> Executor:
        run, search = held_back.record_held_back(self._system), self.main.search
        judge = replace(self._calibration.judge_for_held_back(run), further_tests=search.plain_judge.further_tests)
        return self._executor_for(run, judge, search.naming)

    def _beside_the_clean_run(self, key: _Key) -> Executor:
        self._second_runs[key] = without_data(self._record(key))
        run = self._record(key)
        judge = (self.main.for_states_of(run.run)[0] if key.lead_up.rules else self.main).search.plain_judge
        return self._executor_for(
            run, judge, Naming([run.trace.ops, self._second_runs[key]], self.main.search.naming.wildcards)
        )

    def _record(self, key: _Key) -> VerifiedRun:
        run = self._system.run(key.lead_up, whole=True, looks=key.looks)
        if run.timed_out or run.unfired:
            what = "does not end within --timeout" if run.timed_out else "does not come to the point"
            raise Inconclusive(
                f"with {key.lead_up or 'no fault'}, the program {what}, so no further fault can be tried."
            )
        return verify(run, self._system.current_files())

    def plan_held_back(self) -> Iterator[SidePlan]:
        try:
            executor = self._executor_at(_Key(holds_syncs=True))
        except (Inconclusive, ToolError) as reason:
            self._system.notices.warn(
                f"the syncs could not be held back, so a race with one may have been missed: {reason}"
            )
            return
        ops, naming = executor.clean.trace.ops, executor.search.naming
        indexes = PointPlan(
            [ops], [POWER_LOSS_IN_SLOW_SYNC], naming, executor.aim, held_back.points_during_syncs(ops)
        ).indexes
        yield SidePlan(indexes, indexes.keys(), Ranking(ops, executor.aim, indexes), {})

    def plan(self, lead_up: Schedule, faults: Sequence[Fault]) -> Iterator[SidePlan]:
        by_looks = defaultdict(list)
        for fault in faults:
            by_looks[_looks_for(fault)].append(fault)
        for looks, alike in by_looks.items():
            key = _Key(lead_up, looks)
            executor = self._executor_at(key)
            self._warn_about(key, executor.clean)
            ops = executor.clean.trace.ops
            plan = PointPlan(
                [ops, self._second_runs[key]], alike, executor.search.naming, executor.aim, lead_up=lead_up
            )
            ranking = Ranking(ops, executor.aim, plan.indexes, plan.indexes.keys() - plan.certain)
            yield SidePlan(plan.indexes, plan.certain, ranking, dict(plan.left_out))

    def _warn_about(self, key: _Key, run: VerifiedRun) -> None:
        if key.lead_up.rules and run.history.exit_status:
            self._system.notices.warn(f"with {key.lead_up}, the program gives up, and exits {run.history.exit_status}.")
        if Kind.CLOSE in key.looks and (paths := _never_closed(run.trace)):
            self._system.notices.warn(
                f"{some_paths(paths)} is written, and then neither synced nor passed to close(). On NFS its loss "
                "could not reach the program, and chaoskit has no call to fail."
            )


def _never_closed(trace: Trace) -> list[str]:
    """A shell ends a redirection with dup2, and any program may leave a file open at its exit."""
    unflushed = set()
    for op in trace.ops:
        if op.kind is Kind.WRITE and op.is_point and not op.flags & (Flag.SYNCED | Flag.DIRECT):
            unflushed.add(op.node)
        elif op.kind is Kind.SYNC:
            unflushed.clear()
        elif op.kind in SYNCS or op.kind is Kind.CLOSE:
            unflushed.discard(op.node)
    return [path for path, node in trace.final.walk() if node in unflushed]

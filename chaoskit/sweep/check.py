"""The runner of `check`, `Check` and the fake disk: it takes a System through the stages for the trial loop.

Read `prepare`, `plan` and `execute` in that order.
"""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chaoskit.core.default_model import DEFAULT_MODEL
from chaoskit.core.errors import Inconclusive, UsageError
from chaoskit.core.fault import Fault, Need, OnDisk
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Finding, Trial
from chaoskit.core.rule import locate
from chaoskit.core.run import State
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.sweep.allowed import worth_showing
from chaoskit.sweep.calibrate import calibrate
from chaoskit.sweep.execute import Executor
from chaoskit.sweep.pipeline import Deliver, Reproduction
from chaoskit.sweep.plan import Plan, PointPlan
from chaoskit.sweep.pool import Pool
from chaoskit.sweep.progress import Progress
from chaoskit.sweep.record import naming_of, record, record_clean_runs
from chaoskit.sweep.search import CrashSearch
from chaoskit.sweep.verdict import Attempt, conclude
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.system.protocol import System
from chaoskit.workload.protocol import LINGER_S

_STATES_IN_A_RECOVERY = 40


def parse_trial_id(trial_id: str) -> Schedule:
    """Refuses an id that no `check` could have printed."""
    schedule = Schedule.parse(trial_id)
    if schedule.scenario:
        raise UsageError(f"{schedule} is a trial of `run`, and this is a `check`. Write FAULT@OP:PATH#N.")
    if len(schedule.rules) > 1:
        raise UsageError("a trial has one fault. Try several together with `chaoskit inject`.")
    schedule.rule.fault.require({Need.ATTENDANT: "`check` makes no {fault} trials. Try it with `chaoskit inject`."})
    return schedule


class CheckRunner:
    """This is a Runner: see pipeline.py for what its public methods promise."""

    def __init__(self, system: System, reproduction: Reproduction | None = None) -> None:
        self.warnings: list[str] = []
        self._system = system
        self._reproduction = reproduction
        self._faults = list(dict.fromkeys(map(Fault.parse, system.request.faults)))
        self._pool = Pool([system])
        self._runs: list[VerifiedRun] = []
        self._is_prepared = False
        # The power cuts are planned apart from the other faults, and only once. They are all simulated from the first
        # clean run, so the further runs of `replan` can't change them.
        self._power_cuts: PointPlan | None = None
        self._others: PointPlan | None = None

    @property
    def request(self) -> CheckRequest:
        return self._system.request

    def prepare(self) -> None:
        if self._is_prepared:
            return
        self._runs = record_clean_runs(self._system)
        clean = self._runs[0]
        if clean.run.left_processes:
            self.warnings = [f"the program leaves processes running. They are killed {LINGER_S:g} s after it exits."]
        judge, warnings = calibrate(self._system, self._runs)
        self.warnings += warnings
        models = [self.request.model or DEFAULT_MODEL]
        search = CrashSearch(judge, self.request, models, naming_of(self._runs), _STATES_IN_A_RECOVERY, clean)
        self._executor = Executor(self._system, clean, search)
        self._is_prepared = True

    def plan(self) -> Plan:
        if self.request.jobs > 1 and self._system.stores_own_path(self._runs[0].trace):
            self.warnings.append("the data holds its directory's path, so trials run there, one at a time.")
        else:
            self._pool = Pool(self._system.replicas(self.request.jobs))
        self._power_cuts = self._point_plan(self._runs[:1], [fault for fault in self._faults if fault.cuts_power])
        return self._plan_the_others()

    def replan(self) -> Plan:
        """Records two more clean runs, since the first ones may have agreed by chance on a name or on a timing."""
        self._runs += [record(self._system), record(self._system)]
        self._executor = replace(self._executor, search=replace(self._executor.search, naming=naming_of(self._runs)))
        return self._plan_the_others()

    def _point_plan(self, runs: Sequence[VerifiedRun], faults: Sequence[Fault]) -> PointPlan:
        return PointPlan([run.trace.ops for run in runs], faults, self._executor.search.naming)

    def _plan_the_others(self) -> Plan:
        """Plans the faults other than power cuts, and gives the whole plan, which includes the power cuts."""
        power_cuts = self._power_cuts
        assert power_cuts
        others = self._others = self._point_plan(self._runs, [fault for fault in self._faults if not fault.cuts_power])
        names = [fault.name for fault in self._faults]
        schedules = sorted(
            [*power_cuts.schedules, *others.schedules], key=lambda schedule: names.index(schedule.rule.fault.name)
        )
        uncertain = set(others.schedules) - others.certain
        any_fault = " or ".join(map(str, self._faults))
        return Plan(
            schedules,
            uncertain,
            required=[schedule for schedule in schedules if schedule not in uncertain],
            left_out=power_cuts.left_out + others.left_out,
            why_empty=f"the program does nothing that {any_fault} can strike. Try other --faults.",
        )

    def repeatable_schedules(self) -> tuple[list[Schedule], int]:
        """Gives the schedules whose point every clean run has reached, and the number of those left out."""
        self.prepare()
        plan = self._point_plan(self._runs, self._faults)
        certain = [schedule for schedule in plan.schedules if schedule in plan.certain]
        return certain, len(plan.schedules) - len(certain)

    def execute(self, schedules: Sequence[Schedule], deadline: float, progress: Progress, deliver: Deliver) -> None:
        if self._reproduction:
            (schedule,) = schedules
            deliver(conclude(self._reproduce(schedule, deadline, progress), self.request))
        else:
            for attempt in self._attempts(schedules, deadline, progress):
                deliver(conclude(attempt, self.request))

    def _attempts(self, schedules: Sequence[Schedule], deadline: float, progress: Progress) -> Iterator[Attempt]:
        """Searches all the power cuts together, and then tries each other schedule on a free replica."""
        power_cuts = [schedule for schedule in schedules if schedule.cuts_power]
        others = [schedule for schedule in schedules if not schedule.cuts_power]
        if power_cuts:
            # Crash states could fill any budget, so they get half of it if there is other work.
            halfway = (time.monotonic() + deadline) / 2
            yield from self._cut_power(power_cuts, halfway if others else deadline, progress)

        def attempt_on(system: System, work: tuple[Schedule, State | None]) -> Attempt:
            return _attempt(self._executor.on(system), *work, deadline)

        in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, self._novel_first(others))
        for _, attempt in self._pool.map(attempt_on, in_time):
            yield attempt

    def _cut_power(self, schedules: Sequence[Schedule], deadline: float, progress: Progress) -> Iterator[Attempt]:
        """Finds each point in the first clean run, and searches there. `repro` makes no plan to look it up in."""
        planned = self._power_cuts.indexes if self._power_cuts else {}
        indexes = {}
        for schedule in schedules:
            index = planned[schedule] if schedule in planned else locate(schedule.rule.steps, self._runs[0].trace.ops)
            if index is None:
                yield Attempt(schedule=schedule, fired=False)
            else:
                indexes[schedule] = index
        yield from self._executor.with_power_cuts(indexes, deadline, self._pool, progress)

    def _novel_first(self, schedules: Sequence[Schedule]) -> Iterator[tuple[Schedule, State | None]]:
        """Puts the first occurrences of each operation before its repeats, in case the budget runs out.

        A kill whose state can be derived from the clean run comes with that state. Any other schedule comes with None.
        """
        plan = self._others
        if not plan:
            yield from ((schedule, None) for schedule in schedules)
            return
        due = set(schedules)
        by_novelty = sorted((schedule for schedule in plan.schedules if schedule in due), key=plan.repeats.__getitem__)
        derivable = plan.indexes if self._executor.can_derive_kills() else {}
        for _, group in itertools.groupby(by_novelty, plan.novelty_tier):
            tier = list(group)
            kills = {each: derivable[each] for each in tier if each.rule.fault.kills and each in derivable}
            yield from self._executor.states_after_kills(kills)
            yield from ((schedule, None) for schedule in tier if schedule not in kills)

    def _reproduce(self, schedule: Schedule, deadline: float, progress: Progress) -> Attempt:
        """Tries the one schedule of `repro`, and keeps the directory that it leaves."""
        assert self._reproduction
        keep, crashes, attendant = self._reproduction.keep, self._reproduction.crashes, self._reproduction.attendant
        # If the trial is tried again after a timeout, the person has seen it already.
        self._reproduction = replace(self._reproduction, attendant=None)
        if not schedule.rule.fault.on_disk:
            usage = self._system.meter()
            return replace(self._executor.with_real_fault(schedule, keep, attendant), usage=usage())
        # A crash state is simulated, so the person is shown the point in a separate run without any fault.
        if attendant:
            self._system.run(CLEAN, hold=(schedule.rule.point, attendant))
        if not crashes:
            (attempt,) = self._attempts([schedule], deadline, progress)
            if not attempt.findings:
                return attempt
            crashes = worth_showing(attempt.findings, self.request)[0].crashes
        return self._executor.with_recorded_state(schedule, crashes, keep)

    def call_site(self, trial: Trial, finding: Finding) -> str:
        return self._executor.call_site(Schedule.parse(trial.id), finding)


def _attempt(executor: Executor, schedule: Schedule, derived_state: State | None, deadline: float) -> Attempt:
    usage = executor.system.meter()
    try:
        if derived_state:
            attempt = executor.with_derived_kill(schedule, derived_state)
        elif schedule.rule.fault.on_disk is OnDisk.SYNC_LOST:
            attempt = executor.with_lost_sync(schedule, deadline)
        else:
            attempt = executor.with_real_fault(schedule)
    except Inconclusive as reason:
        # The run has hit one of chaoskit's limits, which says nothing about the other trials.
        attempt = Attempt(schedule=schedule, fired=True, outcome=reason)
    return replace(attempt, usage=usage())

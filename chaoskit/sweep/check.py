"""The runner of `check`, `Check` and the fake disk: it takes a System through the stages for the trial loop.

Read `prepare`, `plan` and `execute` in that order.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.default_model import DEFAULT_MODEL
from chaoskit.core.errors import Inconclusive, StartAgain, ToolError, UsageError
from chaoskit.core.fault import KILL_AFTER, POWER_LOSS_IN_SLOW_SYNC, Fault, Need, OnDisk
from chaoskit.core.naming import Naming
from chaoskit.core.notices import Notices
from chaoskit.core.op import Op
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Finding, Trial
from chaoskit.core.rule import locate
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.crash.aim import Aim
from chaoskit.crash.moments import point_before
from chaoskit.sweep import held_back, trust
from chaoskit.sweep.allowed import worth_showing
from chaoskit.sweep.calibrate import calibrate
from chaoskit.sweep.execute import Executor
from chaoskit.sweep.explain_crash import Explaining
from chaoskit.sweep.floor import Ranking, acks_checked_by
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.pipeline import Deliver, Reproduction
from chaoskit.sweep.plan import NO_POINT, Plan, PointPlan
from chaoskit.sweep.pool import Pool
from chaoskit.sweep.power_cuts import PowerCuts
from chaoskit.sweep.progress import Progress
from chaoskit.sweep.record import record, record_clean_runs
from chaoskit.sweep.restarts import until_unstopped
from chaoskit.sweep.search import CrashSearch
from chaoskit.sweep.verdict import Attempt, conclude
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.system import disk
from chaoskit.system.protocol import System
from chaoskit.workload.protocol import LINGER_S

# Under a budget the power cuts and the other faults take turns, each of which lasts for this share of it.
_TURN = 0.05
_ACKS_EXAMINED_ALL = 64
# A lane works until the time that it is given (time.monotonic), and says whether it has more to do.
Lane = Callable[[float], bool]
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
        self._reproduction = reproduction
        self._faults = list(dict.fromkeys(map(Fault.parse, system.request.faults)))
        self._has_rejected = False
        self._begin_with(system)

    def _begin_with(self, system: System) -> None:
        self._system = system
        self._pool = Pool([system])
        self._ops_by_run: list[list[Op]] = []
        self._is_prepared = False
        # The power cuts are planned apart from the other faults, and only once. They are all simulated from the first
        # clean run, or from one with its syncs held back, so the further runs of `replan` can't change them.
        self._power_cuts: PointPlan | None = None
        self._held_back: Executor | None = None
        self._held_back_cuts: dict[Schedule, int] = {}
        self._others: PointPlan | None = None
        self._floor: dict[Schedule, Hashable] = {}
        self._trust: trust.Trust | None = None

    @property
    def request(self) -> CheckRequest:
        return self._system.request

    @property
    def notices(self) -> Notices:
        return self._system.notices

    def start_again(self, reason: StartAgain) -> None:
        self._begin_with(self._system.restarted(reason))
        if self._reproduction:
            disk.remove_with_copies(self._reproduction.keep)

    def prepare(self, budget: Budget) -> None:
        self._system.timeouts.budget = budget
        if self._is_prepared:
            return
        runs = record_clean_runs(self._system)
        clean = self._clean = runs[0]
        self._ops_by_run = [clean.trace.ops, *map(_without_data, runs[1:])]
        self._may_overtake_syncs = held_back.may_overtake_syncs(self._system, runs)
        if clean.run.left_processes:
            self.notices.warn(f"the program leaves processes running. They are killed {LINGER_S:g} s after it exits.")
        self._calibration = calibrate(self._system, runs)
        self._executor = self._executor_for(
            clean, self._calibration.judge, Naming(self._ops_by_run), self._calibration.unread
        )
        self._ranking = Ranking(clean.trace.ops, self._executor.aim, {})
        self._is_prepared = True

    def _executor_for(
        self, clean: VerifiedRun, judge: Judge, naming: Naming, unread: Set[int] = frozenset()
    ) -> Executor:
        model = self.request.model or DEFAULT_MODEL
        search = CrashSearch(judge, self.request, [model], naming, _STATES_IN_A_RECOVERY, clean)
        aim = Aim(clean.trace, clean.history.acknowledged_at, model, naming.pattern, unread)
        return Executor(self._system, clean, aim, search, self._calibration.files)

    def _executor_of(self, schedule: Schedule) -> Executor:
        return self._held_back_executor() if schedule.holds_syncs else self._executor

    def _held_back_executor(self) -> Executor:
        """The run with held-back syncs is made when it is first needed."""
        if not self._held_back:
            run = held_back.record_held_back(self._system)
            judge = self._calibration.judge_for_held_back(run)
            self._held_back = self._executor_for(run, judge, self._executor.search.naming)
        return self._held_back

    def plan(self) -> Plan:
        self._pool = Pool(self._system.replicas(self.request.jobs, self._clean.trace))
        power_cuts = [fault for fault in self._faults if fault.cuts_power]
        self._power_cuts = self._point_plan(self._ops_by_run[:1], [each for each in power_cuts if not each.holds_syncs])
        self._held_back_cuts = self._plan_held_back() if power_cuts and self._may_overtake_syncs else {}
        return self._plan_the_others()

    def _plan_held_back(self) -> dict[Schedule, int]:
        try:
            executor = self._held_back_executor()
        except (Inconclusive, ToolError) as reason:
            self.notices.warn(f"the syncs could not be held back, so a race with one may have been missed: {reason}")
            return {}
        ops, naming = executor.clean.trace.ops, executor.search.naming
        points = held_back.points_during_syncs(ops)
        return PointPlan([ops], [POWER_LOSS_IN_SLOW_SYNC], naming, executor.aim, points).indexes

    def replan(self) -> Plan | None:
        """Records two more clean runs, since the first ones may have agreed by chance on a name or on a timing."""
        try:
            self._ops_by_run += [_without_data(record(self._system)) for _ in range(2)]
        except BudgetSpent:
            return None
        self._executor = replace(self._executor, search=replace(self._executor.search, naming=Naming(self._ops_by_run)))
        return self._plan_the_others()

    def _point_plan(self, runs: Sequence[Sequence[Op]], faults: Sequence[Fault]) -> PointPlan:
        return PointPlan(runs, faults, self._executor.search.naming, self._executor.aim)

    def _plan_the_others(self) -> Plan:
        """Plans the faults other than power cuts, and gives the whole plan, which includes the power cuts."""
        power_cuts, clean = self._power_cuts, self._clean
        assert power_cuts
        others = self._others = self._point_plan(
            self._ops_by_run, [fault for fault in self._faults if not fault.cuts_power]
        )
        if self._calibration.loses_data_at_the_end:
            others.add_kill_at_the_end(clean.trace.ops)
        names = [*(fault.name for fault in self._faults), KILL_AFTER.name]
        schedules = sorted(
            [*power_cuts.schedules, *self._held_back_cuts, *others.schedules],
            key=lambda schedule: names.index(schedule.rule.fault.name),
        )
        uncertain = set(others.schedules) - others.certain
        indexes = power_cuts.indexes | others.indexes
        self._ranking = Ranking(clean.trace.ops, self._executor.aim, indexes, uncertain)
        self._floor = dict(self._ranking.floor)
        if self._held_back:
            self._floor |= Ranking(self._held_back.clean.trace.ops, self._held_back.aim, self._held_back_cuts).floor
        planned_names = {schedule.rule.fault.name for schedule in schedules}
        any_fault = " or ".join(map(str, self._faults))
        return Plan(
            schedules,
            uncertain,
            required=[schedule for schedule in schedules if schedule not in uncertain and not schedule.holds_syncs],
            floor=self._floor,
            ack_count=len(clean.history.acknowledged),
            acks=acks_checked_by(clean.trace.ops, clean.history.acknowledged_at, indexes),
            left_out=power_cuts.left_out + others.left_out,
            workers=len(self._pool.systems),
            not_applicable={fault.name: NO_POINT for fault in self._faults if fault.name not in planned_names},
            why_empty=f"the program does nothing that {any_fault} can strike. Try other --faults.",
        )

    def repeatable_schedules(self) -> tuple[list[Schedule], int]:
        """Gives the schedules whose point every clean run has reached, and the number of those left out."""
        return until_unstopped(self, self._repeatable_schedules, Progress().say)

    def _repeatable_schedules(self) -> tuple[list[Schedule], int]:
        self.prepare(Budget())
        plan = self._point_plan(self._ops_by_run, [fault for fault in self._faults if not fault.holds_syncs])
        certain = [schedule for schedule in plan.schedules if schedule in plan.certain]
        holds_syncs = self._may_overtake_syncs and any(fault.cuts_power for fault in self._faults)
        return [*certain, *(self._plan_held_back() if holds_syncs else ())], len(plan.schedules) - len(certain)

    def execute(self, schedules: Sequence[Schedule], budget: Budget, progress: Progress, deliver: Deliver) -> None:
        def conclude_and_deliver(attempt: Attempt) -> None:
            self._has_rejected |= bool(attempt.findings)
            deliver(conclude(attempt, self.request))

        self._system.timeouts.budget = budget
        if self._reproduction:
            (schedule,) = schedules
            conclude_and_deliver(self._reproduce(schedule, budget, progress))
        else:
            self._try(schedules, budget, progress, conclude_and_deliver)

    def _try(
        self, schedules: Sequence[Schedule], budget: Budget, progress: Progress, take: Callable[[Attempt], None]
    ) -> None:
        """Goes through the suspicious states, the rest of the floor, the tests of the checker, and then all else."""
        floor = self._floor.keys() if self._others else set(schedules)
        by_recording = (
            [each for each in schedules if each.cuts_power and each.holds_syncs is held] for held in (False, True)
        )
        searches = [
            PowerCuts(self._executor_of(cuts[0]), self._pool, self._locate(cuts, take), floor, budget, progress)
            for cuts in by_recording
            if cuts
        ]
        others = sorted((schedule for schedule in schedules if not schedule.cuts_power), key=self._ranking.rank_of)

        def rest_of(power_cuts: PowerCuts, pause_at: float) -> bool:
            has_more = power_cuts.search.try_the_rest(pause_at)
            if not has_more:
                power_cuts.deliver(take)
            return has_more

        try:
            for power_cuts in searches:
                power_cuts.search.try_suspicious()
            in_floor = self._lanes([schedule for schedule in others if schedule in floor], budget, take)
            _take_turns([*(each.search.try_floor for each in searches), *in_floor], budget)
            is_blind = not self._reproduction and self._is_blind(budget)
            if not is_blind or any(each.search.has_findings for each in searches):
                beyond = self._lanes([schedule for schedule in others if schedule not in floor], budget, take)
                _take_turns([*(partial(rest_of, each) for each in searches), *beyond], budget)
        except (KeyboardInterrupt, StartAgain):
            # A resumed run searches the other points again, so that it checks as much as an unbroken one.
            for power_cuts in searches:
                power_cuts.deliver(take, only_findings=True)
            raise
        for power_cuts in searches:
            power_cuts.deliver(take)

    def _locate(self, power_cuts: Sequence[Schedule], take: Callable[[Attempt], None]) -> dict[Schedule, int]:
        """Finds each point in its clean run. `repro` makes no plan to look it up in."""
        planned = (self._power_cuts.indexes if self._power_cuts else {}) | self._held_back_cuts
        ops = self._executor_of(power_cuts[0]).clean.trace.ops
        indexes = {}
        for schedule in power_cuts:
            index = planned[schedule] if schedule in planned else locate(schedule.rule.steps, ops)
            if index is None:
                take(Attempt(schedule=schedule, fired=False))
            else:
                indexes[schedule] = index
        return indexes

    def _lanes(self, schedules: Sequence[Schedule], budget: Budget, take: Callable[[Attempt], None]) -> list[Lane]:
        """A derived kill costs no run of the program, so those have a lane of their own."""
        known = self._others.indexes if self._others and self._executor.can_derive_kills() else {}
        derived = {each: known[each] for each in schedules if each.rule.fault.kills and each in known}

        def attempt_on(system: System, schedule: Schedule) -> Attempt | None:
            return _attempt(self._executor.on(system), schedule, derived.get(schedule), budget)

        def take_if_made(_: Schedule, attempt: Attempt | None) -> None:
            if attempt:
                take(attempt)

        def work_off(waiting: deque[Schedule], pause_at: float) -> bool:
            def in_time() -> Iterator[Schedule]:
                while waiting and not budget.is_spent and time.monotonic() < pause_at:
                    yield waiting.popleft()

            self._pool.work_off(in_time(), attempt_on, take_if_made)
            return bool(waiting)

        return [
            partial(work_off, deque(each)) for each in (derived, (each for each in schedules if each not in derived))
        ]

    def _examine_checker(self, budget: Budget) -> trust.Trust:
        if self._trust is None:
            budget.require_time()
            self._system.timeouts.budget = budget
            self._trust = trust.examine(self.request, self._calibration.judge, self._clean, self._telling_acks())
            self.notices.warn(*self._trust.warnings)
        return self._trust

    def _telling_acks(self) -> Sequence[int]:
        """Gives the numbers, from 1, of all acknowledgements. Of many, it gives the first and last of each class."""
        clean = self._clean
        positions = clean.history.acknowledged_at
        if len(positions) <= _ACKS_EXAMINED_ALL:
            return range(1, len(positions) + 1)
        numbers = {max(0, point_before(clean.trace.ops, at)): number for number, at in enumerate(positions, 1)}
        return [1, *(numbers[index] for index in self._executor.aim.representatives(numbers))]

    def _is_blind(self, budget: Budget) -> bool:
        """`doubts` reports whatever keeps this from being known."""
        with suppress(BudgetSpent, Inconclusive):
            return self._examine_checker(budget).is_blind and not self._has_rejected
        return False

    def doubts(self, trials: Sequence[Trial], budget: Budget) -> list[str]:
        has_findings = any(trial.findings for trial in trials)
        if self._reproduction and has_findings:
            return []
        found = self._examine_checker(budget)
        return [trust.BLIND] if found.is_blind and not has_findings else found.doubts

    def _reproduce(self, schedule: Schedule, budget: Budget, progress: Progress) -> Attempt:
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
        is_shrunk = self._reproduction.is_shrunk
        if not crashes:
            attempts: list[Attempt] = []
            self._try([schedule], budget, progress, attempts.append)
            if not attempts:
                raise BudgetSpent
            if not attempts[0].findings:
                return attempts[0]
            finding = worth_showing(attempts[0].findings, self.request)[0]
            crashes, is_shrunk = finding.crashes, finding.shrunk
        how = Explaining(budget, shrinks=not is_shrunk)
        return self._executor_of(schedule).with_recorded_state(schedule, crashes, keep, how)

    def call_site(self, trial: Trial, finding: Finding, budget: Budget) -> str:
        self._system.timeouts.budget = budget
        schedule = Schedule.parse(trial.id)
        return self._executor_of(schedule).call_site(schedule, finding)


def _without_data(run: VerifiedRun) -> list[Op]:
    """A later clean run is kept only to plan by. The copies let go of its data, and of the states built from that."""
    return [replace(op, buffer=b"") if op.data_bytes else op for op in run.trace.ops]


def _take_turns(lanes: list[Lane], budget: Budget) -> None:
    """Without a budget each lane simply runs to its end. With one, no lane can use it all up."""
    while lanes and not budget.is_spent:
        lanes = [
            lane for lane in lanes if lane(time.monotonic() + _TURN * budget.total_s if len(lanes) > 1 else math.inf)
        ]


def _attempt(executor: Executor, schedule: Schedule, derived_at: int | None, budget: Budget) -> Attempt | None:
    """Gives None if the budget has cut the trial off."""
    usage = executor.system.meter()
    try:
        if derived_at is not None:
            attempt = executor.with_derived_kill(schedule, derived_at)
        elif schedule.rule.fault.on_disk is OnDisk.SYNC_LOST:
            attempt = executor.with_lost_sync(schedule, budget)
        else:
            attempt = executor.with_real_fault(schedule)
    except BudgetSpent:
        return None
    except Inconclusive as reason:
        # The run has hit one of chaoskit's limits, which says nothing about the other trials.
        attempt = Attempt(schedule=schedule, fired=True, outcome=reason)
    return replace(attempt, usage=usage())

"""The runner of `check`, `Check` and the fake disk: it takes a System through the stages for the trial loop.

Read `prepare`, `plan` and `execute` in that order.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from chaoskit.core import damage
from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.default_model import DEFAULT_MODEL
from chaoskit.core.errors import Inconclusive, StartAgain, UsageError
from chaoskit.core.fault import POWER_LOSS, Need
from chaoskit.core.naming import Naming
from chaoskit.core.notices import Notices
from chaoskit.core.op import Op
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Chart, Finding, Model, Trial
from chaoskit.core.rule import Rule, locate
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.crash.moments import point_before
from chaoskit.oracle import any_order
from chaoskit.sweep import held_back, trust
from chaoskit.sweep.again import next_run_for
from chaoskit.sweep.at_rest import AtRest
from chaoskit.sweep.baselines import Baselines, without_data
from chaoskit.sweep.calibrate import calibrate
from chaoskit.sweep.charting import chart_of
from chaoskit.sweep.check_plan import CheckPlan
from chaoskit.sweep.check_repro import OneTrial
from chaoskit.sweep.chosen_faults import can_follow_another, faults_of_check
from chaoskit.sweep.execute import Executor
from chaoskit.sweep.like_paths import LikePaths, with_like_trials_apart
from chaoskit.sweep.pipeline import Deliver, Reproduction
from chaoskit.sweep.plan import Plan
from chaoskit.sweep.pool import Pool
from chaoskit.sweep.power_cuts import PowerCuts
from chaoskit.sweep.progress import Progress
from chaoskit.sweep.record import ChangedNothing, record, record_clean_runs
from chaoskit.sweep.recovery_faults import RecoveryFaults
from chaoskit.sweep.restarts import until_unstopped
from chaoskit.sweep.sequels import Sequels, attempt_in_clean_recovery, with_further_faults
from chaoskit.sweep.verdict import Attempt, conclude_with_sequences
from chaoskit.system import disk
from chaoskit.system.protocol import System
from chaoskit.workload.protocol import LINGER_S

# Under a budget the power cuts and the other faults take turns, each of which lasts for this share of it.
_TURN = 0.05
_ACKS_EXAMINED_ALL = 64
# A lane works until the time that it is given (time.monotonic), and says whether it has more to do.
Lane = Callable[[float], bool]
_STATES_IN_A_RECOVERY = 40
_GAP = 3  # For each job, so many trials come between two errors at one point.
_REFUSALS_IN_AN_ID = {
    Need.ATTENDANT: "`check` makes no {fault} trials. Try it with `chaoskit inject`.",
    Need.FILES_AT_REST: damage.STRIKES_NO_CALL,
}


def parse_trial_id(trial_id: str) -> Schedule:
    """Refuses an id that no `check` could have printed."""
    schedule = Schedule.parse(trial_id)
    if schedule.scenario:
        raise UsageError(f"{schedule} is a trial of `run`, and this is a `check`. Write FAULT@OP:PATH#N.")
    for rule in schedule.every_rule:
        rule.fault.require(_REFUSALS_IN_AN_ID)
    return schedule


class CheckRunner:
    """This is a Runner: see pipeline.py for what its public methods promise."""

    def __init__(
        self,
        system: System,
        reproduction: Reproduction | None = None,
        *,
        judges_rewrites: bool = False,
        is_one_of_many: bool = False,
    ) -> None:
        """With `judges_rewrites`, a program is tried even if it only saves what its files held already.

        Before that is believed, a second is let pass, since they may hold the time. `is_one_of_many` spares that wait.
        """
        self._is_one_of_many = is_one_of_many
        self.has_changed_nothing = False
        self._judges_rewrites = judges_rewrites
        self._reproduction = reproduction
        self._chosen = faults_of_check(system.request)
        self._has_rejected = False
        self._begin_with(system)

    def _begin_with(self, system: System) -> None:
        self._system = system
        self._pool = Pool([system])
        self._ops_by_run: list[list[Op]] = []
        self._is_prepared = False
        self._plan: CheckPlan | None = None
        self._has_struck_clean_recovery = False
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
        try:
            runs = record_clean_runs(self._system, waits_for_the_clock=not self._is_one_of_many)
        except ChangedNothing:
            self.has_changed_nothing = True
            raise
        clean = self._clean = runs[0]
        self._ops_by_run = [clean.trace.ops, *map(without_data, runs[1:])]
        self._like_paths = LikePaths(runs)
        self._may_overtake_syncs = held_back.may_overtake_syncs(self._system, runs)
        if clean.run.left_processes:
            self.notices.warn(f"the program leaves processes running. They are killed {LINGER_S:g} s after it exits.")
        calibration = self._calibration = calibrate(self._system, runs, judges_rewrites=self._judges_rewrites)
        judge, naming = calibration.judge, Naming(self._ops_by_run)
        corruptions = [fault for fault in self._chosen.faults if fault.corruptions]
        self._at_rest = AtRest(self._system, clean, judge, naming, corruptions)
        if self.request.again:
            judge = replace(judge, further_tests=(next_run_for(self._system, clean, calibration).test,))
        self._baselines = Baselines(self._system, clean, calibration, judge, naming)
        second_faults = list(filter(can_follow_another, self._chosen.faults))
        models = [self.request.model or DEFAULT_MODEL]
        self._recovery_faults = RecoveryFaults(
            self.request, second_faults, models, naming.wildcards, _STATES_IN_A_RECOVERY
        )
        self._is_prepared = True

    def plan(self) -> Plan:
        self._pool = Pool(self._system.replicas(self.request.jobs, self._clean.trace))
        self._plan = self._new_plan()
        return self._draw_up(self._plan)

    def _new_plan(self) -> CheckPlan:
        wants_damage = any(fault.corruptions for fault in self._chosen.faults)
        at_rest = self._at_rest.plan(self._calibration.footprint) if wants_damage else {}
        return CheckPlan(self._baselines, self._chosen, at_rest, may_overtake_syncs=self._may_overtake_syncs)

    def _draw_up(self, plan: CheckPlan) -> Plan:
        loses_data = self._calibration.loses_data_at_the_end
        return plan.draw_up(self._ops_by_run, len(self._pool.systems), kills_at_the_end=loses_data)

    def replan(self) -> Plan | None:
        """Records two more clean runs, since the first ones may have agreed by chance on a name or on a timing."""
        assert self._plan
        try:
            self._ops_by_run += [without_data(record(self._system)) for _ in range(2)]
        except BudgetSpent:
            return None
        self._baselines.rename_points(Naming(self._ops_by_run))
        return self._draw_up(self._plan)

    def repeatable_schedules(self) -> tuple[list[Schedule], int]:
        """Gives the schedules whose point every clean run has reached, and the number of those left out."""
        return until_unstopped(self, self._repeatable_schedules, Progress().say)

    def _repeatable_schedules(self) -> tuple[list[Schedule], int]:
        self.prepare(Budget())
        plan = self._new_plan()
        schedules = self._draw_up(plan).schedules
        # The power cuts are planned on the first run alone, and a later `run(point)` may have another.
        naming = self._baselines.main.search.naming
        first, *others = (set(naming.points(ops).values()) for ops in self._ops_by_run)
        missed = {Schedule.of(Rule(POWER_LOSS, (point,))) for point in first - first.intersection(*others)}
        certain = [schedule for schedule in schedules if schedule in plan.certain and schedule not in missed]
        return certain, len(schedules) - len(certain)

    def execute(self, schedules: Sequence[Schedule], budget: Budget, progress: Progress, deliver: Deliver) -> None:
        def conclude_and_deliver(attempt: Attempt) -> None:
            self._has_rejected |= bool(attempt.findings)
            for trial in conclude_with_sequences(attempt, self.request):
                if attempt.schedule != CLEAN or trial.findings:
                    deliver(trial)

        self._system.timeouts.budget = budget
        if self._reproduction or schedules[0].in_recovery:
            (schedule,) = schedules
            conclude_and_deliver(self._reproduce(schedule, budget, progress))
        else:
            self._try(schedules, partial(self._executor_of, budget=budget), budget, progress, conclude_and_deliver)

    def _executor_of(self, schedule: Schedule, budget: Budget) -> Executor:
        """Gives an executor that also tries what is to follow the schedule. No sequence gets longer than two."""
        executor = self._baselines.executor_of(schedule)
        if len(schedule.rules) > 1:
            return executor
        deep = self._recovery_faults if self.request.depth > 1 else None
        on_the_path = [
            each for each in self._recovery_faults.faults if each.cuts_power or (deep and not each.own_looks)
        ]
        # The power cuts after a fault that changes the machine are planned, like all its further trials.
        is_followed = bool(on_the_path) and not (schedule.rules and schedule.rule.fault.changes_the_machine)
        sequels = Sequels(on_the_path, deep, budget, self._like_paths, output_counts=self.request.verify is not None)
        return with_further_faults(executor, sequels if is_followed or deep else None, deep)

    def _try(
        self,
        schedules: Sequence[Schedule],
        executor_of: Callable[[Schedule], Executor],
        budget: Budget,
        progress: Progress,
        take: Callable[[Attempt], None],
    ) -> None:
        """Goes through the suspicious states, the rest of the floor, the tests of the checker, and then all else."""
        floor = self._plan.floor.keys() if self._plan else set(schedules)
        by_recording = defaultdict(list)
        for schedule in schedules:
            if schedule.ends_in_a_power_cut:
                by_recording[schedule.lead_up, schedule.holds_syncs].append(schedule)
        searches = [
            PowerCuts(executor_of(cuts[0]), self._pool, self._locate(cuts, take), floor, budget, progress)
            for cuts in by_recording.values()
        ]
        others = [schedule for schedule in schedules if not schedule.ends_in_a_power_cut]
        if self._plan:
            others.sort(key=self._plan.rank_of)
        lanes = partial(self._lanes, executor_of=executor_of, budget=budget, take=take)

        def rest_of(power_cuts: PowerCuts, pause_at: float) -> bool:
            has_more = power_cuts.search.try_the_rest(pause_at)
            if not has_more:
                power_cuts.deliver(take)
            return has_more

        try:
            for power_cuts in searches:
                power_cuts.search.try_suspicious()
            self._strike_clean_recovery(take)
            in_floor = lanes([schedule for schedule in others if schedule in floor])
            _take_turns([*(each.search.try_floor for each in searches), *in_floor], budget)
            is_blind = not self._reproduction and self._is_blind(budget)
            if not is_blind or any(each.search.has_findings for each in searches):
                beyond = lanes([schedule for schedule in others if schedule not in floor])
                _take_turns([*(partial(rest_of, each) for each in searches), *beyond], budget)
        except (KeyboardInterrupt, StartAgain):
            # A resumed run searches the other points again, so that it checks as much as an unbroken one.
            for power_cuts in searches:
                power_cuts.deliver(take, only_findings=True)
            raise
        for power_cuts in searches:
            power_cuts.deliver(take)

    def _strike_clean_recovery(self, take: Callable[[Attempt], None]) -> None:
        """A bug in the recovery may need no first fault at all. Its sequences then shrink to a trial of this."""
        if self._plan and self.request.depth > 1 and self.request.shard[0] == 1 and not self._has_struck_clean_recovery:
            with suppress(BudgetSpent, Inconclusive):
                take(attempt_in_clean_recovery(self._baselines.main, self._recovery_faults))
            self._has_struck_clean_recovery = True

    def _locate(self, power_cuts: Sequence[Schedule], take: Callable[[Attempt], None]) -> dict[Schedule, int]:
        """Finds each point in its recording. `repro` makes no plan to look it up in."""
        planned = self._plan.indexes if self._plan else {}
        ops = self._baselines.executor_of(power_cuts[0]).clean.trace.ops
        indexes = {}
        for schedule in power_cuts:
            index = planned[schedule] if schedule in planned else locate(schedule.rule.steps, ops)
            if index is None:
                take(Attempt(schedule=schedule, fired=False))
            else:
                indexes[schedule] = index
        return indexes

    def _lanes(
        self,
        schedules: Sequence[Schedule],
        executor_of: Callable[[Schedule], Executor],
        budget: Budget,
        take: Callable[[Attempt], None],
    ) -> list[Lane]:
        """A derived kill costs no run of the program, so those have a lane of their own."""
        known = self._plan.indexes if self._plan and self._baselines.main.can_derive_kills() else {}
        derived = {each: known[each] for each in schedules if each in known and each.rule.fault.kills}

        def attempt_on(system: System, schedule: Schedule) -> Attempt | None:
            if schedule.damage:
                return _metered(system, schedule, lambda: self._at_rest.attempt(system, schedule))
            executor = executor_of(schedule).on(system)
            return _metered(system, schedule, lambda: executor.attempt(schedule, derived.get(schedule), budget))

        def take_if_made(_: Schedule, attempt: Attempt | None) -> None:
            if attempt:
                take(attempt)

        def work_off(waiting: deque[Schedule], pause_at: float) -> bool:
            def in_time() -> Iterator[Schedule]:
                while waiting and not budget.is_spent and time.monotonic() < pause_at:
                    yield waiting.popleft()

            self._pool.work_off(in_time(), attempt_on, take_if_made)
            return bool(waiting)

        real = with_like_trials_apart([each for each in schedules if each not in derived], _GAP * self.request.jobs)
        return [partial(work_off, deque(each)) for each in (derived, real)]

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
        return [1, *(numbers[index] for index in self._baselines.main.aim.representatives(numbers))]

    def _is_blind(self, budget: Budget) -> bool:
        """`doubts` reports whatever keeps this from being known."""
        with suppress(BudgetSpent, Inconclusive):
            return self._examine_checker(budget).is_blind and not self._has_rejected
        return False

    def doubts(self, trials: Sequence[Trial], budget: Budget) -> list[str]:
        concurrency, about_order = self._calibration.concurrency, []
        if concurrency and concurrency.was_needed:
            self.notices.warn(any_order.NOTICE)
            about_order = [concurrency.any_order.doubt] if concurrency.any_order.doubt else []
        has_findings = any(trial.findings for trial in trials)
        if self._reproduction and has_findings:
            return []
        found = self._examine_checker(budget)
        return [trust.BLIND] if found.is_blind and not has_findings else [*found.doubts, *about_order]

    def _reproduce(self, schedule: Schedule, budget: Budget, progress: Progress) -> Attempt:
        def search(first: Schedule, executor: Executor) -> list[Attempt]:
            attempts: list[Attempt] = []
            self._try([first], lambda _: executor, budget, progress, attempts.append)
            return attempts

        reproduction = self._reproduction
        if reproduction:
            # If the trial is tried again after a timeout, the person has seen it already.
            self._reproduction = replace(reproduction, attendant=None)
        trial = OneTrial(
            self._system, self._baselines, self._at_rest, self._recovery_faults, reproduction, budget, search
        )
        return trial.attempt(schedule)

    def chart(self, trials: Sequence[Trial]) -> Chart | None:
        model = Model(self.request.model or DEFAULT_MODEL, self.request.block_bytes)
        return chart_of(self._clean, model, trials) if self._is_prepared else None

    def call_site(self, trial: Trial, finding: Finding, budget: Budget) -> str:
        self._system.timeouts.budget = budget
        schedule = Schedule.parse(trial.id)
        if finding.crashes[1:] and not schedule.in_recovery:
            return ""
        if schedule.ends_in_a_power_cut and schedule.lead_up.rules:
            return self._baselines.main.call_site(schedule, finding)  # This needs no recording of the lead-up.
        return self._baselines.executor_of(schedule).call_site(schedule, finding)


def _take_turns(lanes: list[Lane], budget: Budget) -> None:
    """Without a budget each lane simply runs to its end. With one, no lane can use it all up."""
    while lanes and not budget.is_spent:
        lanes = [
            lane for lane in lanes if lane(time.monotonic() + _TURN * budget.total_s if len(lanes) > 1 else math.inf)
        ]


def _metered(system: System, schedule: Schedule, make: Callable[[], Attempt]) -> Attempt | None:
    """Gives None if the budget has cut the trial off."""
    usage = system.meter()
    try:
        attempt = make()
    except BudgetSpent:
        return None
    except Inconclusive as reason:
        # The run has hit one of chaoskit's limits, which says nothing about the other trials.
        attempt = Attempt(schedule=schedule, fired=True, outcome=reason)
    return replace(attempt, usage=usage())

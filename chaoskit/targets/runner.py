"""The runner of `chaoskit run`: it surveys the target, plans the matrix, and has the case scripts make the trials.

Read `prepare`, `plan` and `execute` in that order.
"""

import math
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache

from msgspec.structs import replace

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import StartAgain, UsageError, Violation
from chaoskit.core.fault import PAUSE
from chaoskit.core.notices import Notices
from chaoskit.core.op import Kind
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Finding, Trial
from chaoskit.core.rule import Point, Rule, locate
from chaoskit.core.schedule import Scenario, ScenarioKind, Schedule, is_a_sequence
from chaoskit.sweep.pipeline import Deliver, Reproduction, TrialLoop
from chaoskit.sweep.plan import Plan
from chaoskit.sweep.progress import Progress
from chaoskit.sweep.verdict import conclude
from chaoskit.targets import rounds
from chaoskit.targets.case import Case
from chaoskit.targets.case_run import CaseRun, scratch_for
from chaoskit.targets.catalogue import catalogue
from chaoskit.targets.loader import load_target
from chaoskit.targets.matrix import Matrix
from chaoskit.targets.mutants import MutantHunt
from chaoskit.targets.scripts import run_scripts
from chaoskit.targets.setting_up import Templates
from chaoskit.targets.survey import Survey, Surveyor
from chaoskit.targets.worker_config import WorkerConfig
from chaoskit.workload.attended import Attendant, attend_once

_MIN_POWER_CUTS_IN_A_PART = 4  # Each part costs a recording of its own.
_DAMAGES_IN_A_PART = 30


class CaseRunner:
    """This is a Runner: see sweep/pipeline.py for what its public methods promise."""

    def __init__(
        self,
        request: RunRequest,
        templates: Templates,
        reproduction: Reproduction | None = None,
        known: Survey | None = None,
    ) -> None:
        """`known` is the survey of an earlier runner. Passing it saves `prepare` from recording the clean runs."""
        self.request = request
        self._templates = templates
        self._reproduction = reproduction
        self._attendant = reproduction.attendant if reproduction else None
        self.notices = Notices()
        self._survey = known
        self._surveyor = Surveyor(request, templates, known)
        self._matrix = Matrix(request)
        self._floor: Container[Schedule] = ()
        self._trials: dict[str, Trial] = {}
        is_timed = rounds.fills_the_budget(request) or request.profile == "nightly"
        self._has_time_to_explore = is_timed and self._matrix.explores and not (known or reproduction)

    def start_again(self, reason: StartAgain) -> None:
        self._surveyor.start_again(reason)
        self._survey = None

    def prepare(self, budget: Budget) -> None:
        started = time.monotonic()
        self._survey = self._survey or self._surveyor.survey(self.notices)
        self.notices.watched = [place.root for place in self._survey.confinement.places]
        self.notices.take_from(self._survey.run.trace)
        budget.trial_s = (time.monotonic() - started) / 2

    def plan(self) -> Plan:
        assert self._survey
        plan = self._matrix.plan(self._survey, self._surveyor.run_to_damage)
        self._floor = plan.floor.keys()
        return plan

    def replan(self) -> None:
        """Offers no new plan. The target declares its phases, so more clean runs would not identify them better."""

    def chart(self, trials: Sequence[Trial]) -> None:
        """A target has no one clean run. Its page has the grid of phases instead."""

    def doubts(self, trials: Sequence[Trial], budget: Budget) -> list[str]:
        """The case scripts are their own checkers, and the mutants show that they can see."""
        return []

    def execute(self, schedules: Sequence[Schedule], budget: Budget, progress: Progress, deliver: Deliver) -> None:
        def remember_and_deliver(trial: Trial) -> None:
            self._trials[trial.id] = trial
            if trial.id in held_back and trial.verdict == "pass":
                held_back[trial.id].append(trial)
            else:
                deliver(trial)

        # One round is delivered only once the exploration is over, so that a resumed run does not leave that out.
        needed_rounds = [str(each) for each in schedules if each.is_scenario(ScenarioKind.ROUND)]
        held_back: dict[str, list[Trial]] = {each: [] for each in needed_rounds[-1:] if self._has_time_to_explore}
        if self._attendant:
            self._pause_for_attendant(schedules[0], self._attendant)
            # If the trial is tried again after a timeout, the person has seen it already.
            self._attendant = None
        # At full size the load gates measure time, so they run alone. Scaled down, they only look for a stall.
        is_full_size = self.request.profile == "nightly"
        loads = [each for each in schedules if is_full_size and each.is_scenario(ScenarioKind.LOAD)]
        mutants = [each for each in schedules if each.is_scenario(ScenarioKind.MUTANT)]
        positions = {schedule: position for position, schedule in enumerate(self._matrix.order)}
        others = [each for each in schedules if each not in loads and each not in mutants]
        others.sort(key=lambda schedule: positions.get(schedule, 0))
        # Under a budget, what a pass does not need waits until the load gates and the mutants have had their turn.
        can_wait = budget.is_limited and (loads or mutants)
        last = [each for each in others if can_wait and not each.cuts_power and each not in self._floor]
        run_scripts(
            self._config(self.request, [each for each in others if each not in last], budget), remember_and_deliver
        )
        alone = replace(self.request, jobs=1, tx=self.request.tx[:1])
        run_scripts(self._config(alone, loads, budget), remember_and_deliver)
        if mutants:
            self._try_mutants(mutants, budget, deliver)
        run_scripts(self._config(self.request, last, budget), remember_and_deliver)
        for trials in held_back.values():
            self._explore_further(budget, progress, remember_and_deliver)
            for trial in trials:
                deliver(trial)

    def _explore_further(self, budget: Budget, progress: Progress, deliver: Deliver) -> None:
        def count_and_deliver(trial: Trial) -> None:
            progress.expect(1)
            progress.advance()
            deliver(trial)

        for batch, own_budget in rounds.further_batches(self.request, budget, self._trials.values()):
            run_scripts(self._config(self.request, batch, own_budget), count_and_deliver)
        self._has_time_to_explore = False

    def _config(self, request: RunRequest, schedules: Sequence[Schedule], budget: Budget) -> WorkerConfig:
        assert self._survey
        shrunk = (each for trial in self._trials.values() for each in trial.findings if each.story and each.shrunk)
        return replace(
            self._surveyor.config(),
            request=request,
            story=list(self._reproduction.acts) if self._reproduction else [],
            shrunk_groups=list({finding.group for finding in shrunk}),
            holds_syncs=self._holds_syncs,
            reached_phases=self._survey.reached_among(load_target(request).phases),
            trial_ids=[str(schedule) for schedule in schedules],
            power_cut_parts=self._power_cut_parts(schedules, len(request.tx) or request.jobs),
            damage_parts=_damage_parts(schedules),
            temporary_names=self._survey.naming.wildcards,
            deadline=time.time() + budget.left_s if budget.is_limited else None,
            keep=str(self._reproduction.keep) if self._reproduction else None,
            crashes=list(self._reproduction.crashes) if self._reproduction else [],
        )

    @property
    def _holds_syncs(self) -> bool:
        assert self._survey
        return bool(self._survey.run.trace.indexes_of(Kind.CONCURRENT))

    def _power_cut_parts(self, schedules: Sequence[Schedule], workers: int) -> list[list[str]]:
        """Points that are close in the trace share many states, so each part is one stretch of it."""
        survey = self._survey
        assert survey

        def index_of(schedule: Schedule) -> int:
            start = survey.phases_span.start if schedule.rule.phase else 0
            return locate(schedule.rule.steps, survey.ops, start) or 0

        ids = [str(each) for each in sorted((each for each in schedules if each.cuts_power), key=index_of)]
        # A recording whose syncs are held back takes seconds, which pays only for a store that is slow to recover.
        if self._holds_syncs and self.request.target in catalogue().QUICKLY_RECOVERED_TARGETS:
            workers = math.ceil(workers / 2)
        size = max(_MIN_POWER_CUTS_IN_A_PART, math.ceil(len(ids) / workers))
        return [ids[start : start + size] for start in range(0, len(ids), size)]

    def _try_mutants(self, mutants: Sequence[Schedule], budget: Budget, deliver: Deliver) -> None:
        def try_all(request: RunRequest, schedules: Sequence[Schedule]) -> Mapping[str, Trial]:
            # The mutant's findings are no findings of this sweep, so they reserve nothing of its budget.
            own_budget = Budget(budget.left_s if budget.is_limited else None)
            loop = TrialLoop(CaseRunner(request, self._templates, known=self._survey), Progress(), own_budget)
            loop.run(schedules)
            if (
                budget.is_limited
                and len(loop.trials) < len(schedules)
                and not any(each.finding for each in loop.trials.values())
            ):
                raise BudgetSpent
            return loop.trials

        @cache
        def schedules_of(*faults: str) -> Sequence[Schedule]:
            assert self._survey
            request = replace(self.request, faults=list(faults), phases=[], scenarios=[], profile="quick")
            return Matrix(request).plan(self._survey, self._surveyor.run_to_damage).schedules

        hunt = MutantHunt(self.request, schedules_of, self._trials, try_all)
        with suppress(BudgetSpent):
            for schedule in mutants:
                deliver(conclude(hunt.attempt(schedule), self.request))

    def _pause_for_attendant(self, schedule: Schedule, attendant: Attendant) -> None:
        """Pauses the store at the schedule's point, so that a person or a debugger can look at it.

        This is a separate run before the trial, because a script's timeouts would expire while the person looks.
        """
        if not schedule.rules:
            raise UsageError(f"{schedule} has no one point to stop at.")
        with self._paused(schedule) as case_run:
            attend_once(case_run.latest, case_run.current_pause(), attendant)

    def call_site(self, trial: Trial, finding: Finding, budget: Budget) -> str:
        # Only a finding with exactly one crash gets a call site. After a second fault the call to blame may be in a
        # recovery, and only the script knows how to restart the store.
        if len(finding.crashes) != 1 or is_a_sequence(trial.id) or Scenario.kind_of(trial.id) is ScenarioKind.OWN:
            return ""
        pause = Schedule.of(Rule(PAUSE, (Point.parse(finding.blamed),)))
        with suppress(Violation), self._paused(pause, stacks=True) as case_run:
            return case_run.latest.call_site(case_run.current_pause())
        return ""

    @contextmanager
    def _paused(self, schedule: Schedule, *, stacks: bool = False) -> Iterator[CaseRun]:
        """Does the work up to the schedule's point, in this process, and keeps the store paused there."""
        config = replace(self._surveyor.config(), stacks=stacks)
        with (
            scratch_for(self.request) as scratch,
            CaseRun(scratch, [schedule], config) as case_run,
            catalogue().held(Case(case_run)),
        ):
            yield case_run


def _damage_parts(schedules: Sequence[Schedule]) -> list[list[str]]:
    ids = [str(schedule) for schedule in schedules if schedule.damage]
    return [ids[start : start + _DAMAGES_IN_A_PART] for start in range(0, len(ids), _DAMAGES_IN_A_PART)]

"""The one trial loop. `check`, `run`, `suite`, `repro`, `Check` and the fake disk all go through `sweep`.

It asks a runner for a plan, has the runner try the schedules of this shard, and draws up the report. Shards, resuming,
the budget, hangs and untried points are dealt with here, so that every runner treats them alike.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import Inconclusive, StartAgain
from chaoskit.core.grouping import grouped_findings
from chaoskit.core.notices import Notices
from chaoskit.core.request import Request
from chaoskit.core.result import Chart, Crash, Finding, Report, Trial, overall
from chaoskit.core.schedule import Schedule, first_of, is_a_round, is_a_sequence
from chaoskit.core.story import Act
from chaoskit.sweep import verdict
from chaoskit.sweep.fewest_faults import SingleFaults
from chaoskit.sweep.plan import Plan
from chaoskit.sweep.progress import Progress
from chaoskit.sweep.restarts import Restartable, until_unstopped
from chaoskit.sweep.tally import Tally
from chaoskit.sweep.versions import versions
from chaoskit.workload.attended import Attendant

Deliver = Callable[[Trial], None]
_MAX_REPLANS = 2
_SPENT_EARLY = "the budget ended during the setup, the clean runs or calibration, before any trial. Raise --budget."
_SPENT_LATE = "the budget ended before the checker was shown damaged states, which a pass needs. Raise --budget."
_INTERRUPTED = "it was interrupted."


@dataclass(frozen=True)
class Reproduction:
    """What `repro` wants of a runner, besides the verdict."""

    keep: Path  # The damaged directory is copied here.
    crashes: Sequence[Crash] = ()  # If a report describes the failing crash state, only that state is judged.
    attendant: Attendant | None = None  # With --hold or --gdb, this takes over while the program is paused.
    is_shrunk: bool = False  # That state is the smallest and earliest already.
    acts: Sequence[Act] = ()  # If a report has the shrunk form of a round, that is played.


class Interrupted(KeyboardInterrupt):
    """Ctrl-C has ended a sweep. `report` has what there was by then."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self.report = report


class Runner(Restartable, Protocol):
    """Makes the trials of one request: CheckRunner in this process, and CaseRunner in pytest's."""

    @property
    def request(self) -> Request: ...

    @property
    def notices(self) -> Notices: ...

    def prepare(self, budget: Budget) -> None:
        """Records the clean runs and learns from them, once. Raises Inconclusive if no trial can be based on them."""

    def plan(self) -> Plan: ...

    def replan(self) -> Plan | None:
        """Plans from more clean runs, since a point was not reached again. Gives None if that could not help."""

    def execute(self, schedules: Sequence[Schedule], budget: Budget, progress: Progress, deliver: Deliver) -> None:
        """Calls `deliver` with each schedule's trial, the floor first. None starts once the budget is spent."""

    def doubts(self, trials: Sequence[Trial], budget: Budget) -> list[str]:
        """Gives the reasons why no number of passing trials would prove anything, such as a blind checker."""

    def chart(self, trials: Sequence[Trial]) -> Chart | None:
        """Gives what a page needs to draw the clean run, with the faults of these trials' findings."""

    def call_site(self, trial: Trial, finding: Finding, budget: Budget) -> str:
        """Says where the program's code makes the call that is to blame, if that can be told."""


def sweep(runner: Runner, progress: Progress, only: Schedule | None = None, budget: Budget | None = None) -> Report:
    """Tries the schedules that the runner plans. With `only`, it tries just that one, and ignores the shard.

    A caller that has worked for the sweep already passes the `budget` whose clock it has started.
    """
    budget = budget or Budget(None if only else runner.request.budget_s)
    shard = (1, 1) if only else runner.request.shard
    loop = TrialLoop(runner, progress, budget)
    plan = Plan([])
    reasons: list[str] = []
    spent = ""

    def report_on(tally: Tally, trials: list[Trial], warnings: Sequence[str] = ()) -> Report:
        return Report(
            verdict=overall(trials, reasons),
            request=runner.request,
            trials=trials,
            reasons=reasons,
            warnings=[*runner.notices.warnings, *_deaths_among(trials), *warnings],
            watched=runner.notices.watched,
            ignored=runner.notices.ignored,
            untried=tally.untried.total(),
            not_applicable={**plan.not_applicable, **{trial.id: trial.reason for trial in tally.not_applicable}},
            extent=tally.extent() if plan.schedules and not only else None,
            chart=runner.chart(trials) if plan.schedules and not only else None,
            planned=[str(schedule) for schedule in plan.required],
            wall_s=round(budget.elapsed_s, 2),
            versions=versions(),
        )

    def try_all() -> list[str]:
        """After a restart, the trials that are finished stay. None of them has touched the place that is new."""
        nonlocal plan
        runner.prepare(budget)
        progress.prepared(runner.notices)
        plan = Plan([only]) if only else runner.plan()
        loop.run(_in_shard(plan, shard))
        for _ in range(0 if only else _MAX_REPLANS):
            better_plan = runner.replan() if loop.has_missed_a_point(plan) and not budget.is_spent else None
            if not better_plan:
                break
            plan = better_plan
            loop.run(_in_shard(plan, shard))
        budget.release()
        return runner.doubts(list(loop.trials.values()), budget) if plan.schedules else []

    try:
        try:
            reasons += until_unstopped(runner, try_all, progress.say)
        except Inconclusive as reason:
            reasons.append(str(reason))
        except BudgetSpent:
            spent = _SPENT_LATE if loop.trials else _SPENT_EARLY
        tally = Tally(plan, _in_shard(plan, shard), loop.trials)
        if plan.floor if spent else not reasons:
            reasons += tally.reasons_for_doubt(budget, is_partial=shard != (1, 1))
        if spent and not reasons:
            reasons.append(spent)
        return report_on(tally, *_with_call_sites(tally.trials, runner, budget))
    except KeyboardInterrupt:
        tally = Tally(plan, _in_shard(plan, shard), loop.trials)
        reasons[:] = [_INTERRUPTED]
        raise Interrupted(report_on(tally, tally.trials)) from None


class TrialLoop:
    """Hands schedules to the runner, tries those that time out again, and collects the final trials in `trials`."""

    def __init__(self, runner: Runner, progress: Progress, budget: Budget) -> None:
        self.trials: dict[str, Trial] = {}
        self._runner = runner
        self._progress = progress
        self._budget = budget

    def has_missed_a_point(self, plan: Plan) -> bool:
        """Says whether a fault has not fired although every clean run came to its point."""
        certain = (str(schedule) for schedule in plan.schedules if schedule not in plan.uncertain)
        return any(trial_id in self.trials and not self.trials[trial_id].fired for trial_id in certain)

    def run(self, schedules: Sequence[Schedule]) -> None:
        by_id = {str(schedule): schedule for schedule in schedules}
        earlier = self._progress.earlier_trials()
        self.trials |= {
            each: trial
            for each, trial in earlier.items()
            if each in by_id or first_of(each) in by_id or is_a_round(each)
        }
        timeouts: list[Trial] = []

        def deliver(trial: Trial) -> None:
            if trial.id in by_id and verdict.has_timed_out(trial):
                timeouts.append(trial)
                self._budget.reserve(trial.usage.wall_s if trial.usage else 0)
            else:
                self._settle(trial)

        self._execute([by_id[trial_id] for trial_id in by_id if trial_id not in self.trials], self._budget, deliver)

        # A timeout is a hang only if it recurs, since the machine may have been busy. If any time is left at all, the
        # first trial that timed out is given all that it needs, so that a budget does not hide a hang.
        self._budget.release()
        again: dict[str, Trial] = {}

        def take_second_try(trial: Trial) -> None:
            if trial.id in by_id:
                again[trial.id] = trial
            else:
                self._settle(trial)

        suspects = [by_id[trial.id] for trial in timeouts]
        first_budget = Budget() if self._budget.fits(0) else self._budget
        for batch, budget in ((suspects[:1], first_budget), (suspects[1:], self._budget)):
            self._execute(batch, budget, take_second_try)
        for first in timeouts:
            self._settle(verdict.after_second_try(first, again.get(first.id)))

    def _execute(self, schedules: Sequence[Schedule], budget: Budget, deliver: Deliver) -> None:
        due_ids = set(map(str, schedules))

        def count_and_deliver(trial: Trial) -> None:
            deliver(trial)
            if trial.id in due_ids:
                self._progress.advance()

        if schedules:
            self._progress.expect(len(schedules))
            self._runner.execute(schedules, budget, self._progress, count_and_deliver)

    def _settle(self, trial: Trial) -> None:
        self.trials[trial.id] = trial
        self._progress.record(trial)
        is_news = not is_a_sequence(trial.id) or SingleFaults(self.trials.values()).rest_of(trial)
        if trial.verdict == "violation" and is_news:
            self._budget.reserve(self._budget.trial_s)  # This is for its call site.
            for finding in trial.findings:
                self._progress.found(trial.id, finding.kind, finding.detail)


def _deaths_among(trials: Sequence[Trial]) -> Iterator[str]:
    """A program that dies of its own bug on an error's path may well have left its data safe."""
    for signal in dict.fromkeys(trial.died_of for trial in trials if trial.died_of):
        first, *others = (trial.died_in or trial.id for trial in trials if trial.died_of == signal)
        more = f" and {len(others)} more" if others else ""
        yield f"the program dies of {signal} after {first}{more}. It should report the error instead."


def _in_shard(plan: Plan, shard: tuple[int, int]) -> list[Schedule]:
    """Gives the schedules of one shard. A hash of the id assigns them, so every machine splits a plan alike.

    The power cuts all go to the same shard, since they share one recording.
    """
    number, count = shard

    def is_ours(schedule: Schedule) -> bool:
        key = schedule.rule.fault.name if schedule.cuts_power else str(schedule)
        return zlib.crc32(key.encode(errors="replace")) % count == number - 1

    return [schedule for schedule in plan.schedules if is_ours(schedule)]


def _with_call_sites(trials: list[Trial], runner: Runner, budget: Budget) -> tuple[list[Trial], list[str]]:
    """Adds the call sites, and warns if it can't. Each costs a run, so only the finding shown for a group gets one."""
    by_id = {trial.id: trial for trial in trials}
    warnings = []
    for (trial, finding), *_ in grouped_findings(trials):
        if finding.blamed and not budget.fits(budget.trial_s):
            warnings = ["the budget left no time to find where in the code each finding is. `repro` does that."]
        elif finding.blamed:
            with suppress(Inconclusive, BudgetSpent, StartAgain):
                site = runner.call_site(trial, finding, budget)
                by_id[trial.id] = verdict.with_call_site(by_id[trial.id], finding, site)
    return list(by_id.values()), warnings

"""The one trial loop. `check`, `run`, `suite`, `repro`, `Check` and the fake disk all go through `sweep`.

It asks a runner for a plan, has the runner try the schedules of this shard, and draws up the report. Shards, resuming,
the budget, hangs and untried points are dealt with here, so that every runner treats them alike.
"""

import math
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from chaoskit.core.errors import Inconclusive
from chaoskit.core.request import Request
from chaoskit.core.result import Crash, Finding, Report, Trial, grouped_findings, overall
from chaoskit.core.schedule import Schedule
from chaoskit.sweep import verdict
from chaoskit.sweep.plan import Plan
from chaoskit.sweep.progress import Progress
from chaoskit.sweep.versions import versions
from chaoskit.workload.attended import Attendant

Deliver = Callable[[Trial], None]
_MAX_REPLANS = 2


@dataclass(frozen=True)
class Reproduction:
    """What `repro` wants of a runner, besides the verdict."""

    keep: Path  # The damaged directory is copied here.
    crashes: Sequence[Crash] = ()  # If a report describes the failing crash state, only that state is judged.
    attendant: Attendant | None = None  # With --hold or --gdb, this takes over while the program is paused.


class Runner(Protocol):
    """Makes the trials of one request: CheckRunner in this process, and CaseRunner in pytest's."""

    @property
    def request(self) -> Request: ...

    @property
    def warnings(self) -> Sequence[str]: ...

    def prepare(self) -> None:
        """Records the clean runs and learns from them, once. Raises Inconclusive if no trial can be based on them."""

    def plan(self) -> Plan: ...

    def replan(self) -> Plan | None:
        """Plans from more clean runs, since a point was not reached again. Gives None if that could not help."""

    def execute(self, schedules: Sequence[Schedule], deadline: float, progress: Progress, deliver: Deliver) -> None:
        """Calls `deliver` with each schedule's trial, in any order. None starts after `deadline` (time.monotonic)."""

    def call_site(self, trial: Trial, finding: Finding) -> str:
        """Says where the program's code makes the call that is to blame, if that can be told."""


def sweep(runner: Runner, progress: Progress, only: Schedule | None = None) -> Report:
    """Tries the schedules that the runner plans. With `only`, it tries just that one, and ignores shard and budget."""
    request = runner.request
    started = time.monotonic()
    deadline = started + request.budget_s if request.budget_s and not only else math.inf
    shard = (1, 1) if only else request.shard
    loop = TrialLoop(runner, progress, deadline)
    plan = Plan([])
    reasons: list[str] = []
    try:
        runner.prepare()
        plan = Plan([only]) if only else runner.plan()
        loop.run(_in_shard(plan, shard))
        for _ in range(0 if only else _MAX_REPLANS):
            better_plan = runner.replan() if loop.has_missed_a_point(plan) and loop.has_time() else None
            if not better_plan:
                break
            plan = better_plan
            loop.run(_in_shard(plan, shard))
    except Inconclusive as reason:
        reasons.append(str(reason))

    tally = _tally(plan, _in_shard(plan, shard), loop.trials)
    reasons = reasons or _reasons_for_doubt(tally, plan, is_partial=shard != (1, 1), has_budget=deadline < math.inf)
    trials = _with_call_sites(tally.trials, runner)
    return Report(
        verdict=overall(trials, reasons),
        request=request,
        trials=trials,
        reasons=reasons,
        warnings=list(runner.warnings),
        untried=tally.untried,
        not_applicable={**plan.not_applicable, **{trial.id: trial.reason for trial in tally.not_applicable}},
        planned=[str(schedule) for schedule in plan.required],
        wall_s=round(time.monotonic() - started, 2),
        versions=versions(),
    )


class TrialLoop:
    """Hands schedules to the runner, tries those that time out again, and collects the final trials in `trials`."""

    def __init__(self, runner: Runner, progress: Progress, deadline: float = math.inf) -> None:
        self.trials: dict[str, Trial] = {}
        self._runner = runner
        self._progress = progress
        self._deadline = deadline

    def has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def has_missed_a_point(self, plan: Plan) -> bool:
        """Says whether a fault has not fired although every clean run came to its point."""
        certain = (str(schedule) for schedule in plan.schedules if schedule not in plan.uncertain)
        return any(trial_id in self.trials and not self.trials[trial_id].fired for trial_id in certain)

    def run(self, schedules: Sequence[Schedule]) -> None:
        by_id = {str(schedule): schedule for schedule in schedules}
        earlier = self._progress.earlier_trials()
        self.trials |= {trial_id: earlier[trial_id] for trial_id in by_id if trial_id in earlier}
        timeouts: list[Trial] = []

        def deliver(trial: Trial) -> None:
            if verdict.has_timed_out(trial):
                timeouts.append(trial)
            else:
                self._settle(trial)

        self._execute([by_id[trial_id] for trial_id in by_id if trial_id not in self.trials], self._deadline, deliver)

        # A timeout is a hang only if it recurs, since the machine may have been busy. The first trial that timed out is
        # tried again even after the deadline, so that a budget can't hide a hang.
        again: dict[str, Trial] = {}
        suspects = [by_id[trial.id] for trial in timeouts]
        for batch, deadline in ((suspects[:1], math.inf), (suspects[1:], self._deadline)):
            self._execute(batch, deadline, lambda trial: again.update({trial.id: trial}))
        for first in timeouts:
            self._settle(verdict.after_second_try(first, again.get(first.id)))

    def _execute(self, schedules: Sequence[Schedule], deadline: float, deliver: Deliver) -> None:
        def count_and_deliver(trial: Trial) -> None:
            deliver(trial)
            self._progress.advance()

        if schedules:
            self._progress.expect(len(schedules))
            self._runner.execute(schedules, deadline, self._progress, count_and_deliver)

    def _settle(self, trial: Trial) -> None:
        self.trials[trial.id] = trial
        self._progress.record(trial)


def _in_shard(plan: Plan, shard: tuple[int, int]) -> list[Schedule]:
    """Gives the schedules of one shard. A hash of the id assigns them, so every machine splits a plan alike.

    The power cuts all go to the same shard, since they share one recording.
    """
    number, count = shard

    def is_ours(schedule: Schedule) -> bool:
        key = schedule.rule.fault.name if schedule.cuts_power else str(schedule)
        return zlib.crc32(key.encode(errors="replace")) % count == number - 1

    return [schedule for schedule in plan.schedules if is_ours(schedule)]


@dataclass(frozen=True)
class _Tally:
    """The results of one shard, sorted for the report."""

    trials: list[Trial]
    not_applicable: list[Trial]
    without_result: list[str]
    untried: int


def _tally(plan: Plan, due: Sequence[Schedule], results: dict[str, Trial]) -> _Tally:
    trials, not_applicable, without_result = [], [], []
    for schedule in due:
        trial = results.get(str(schedule))
        if trial is None:
            without_result.append(str(schedule))
        elif trial.not_applicable:
            not_applicable.append(trial)
        elif not (trial.unreached and schedule in plan.uncertain):
            trials.append(trial)
    untried = len(due) - len(trials) - len(not_applicable) + plan.left_out
    # A new plan may name a point differently. What was found under the old name still stands.
    due_ids = set(map(str, due))
    trials += [trial for trial in results.values() if trial.id not in due_ids and trial.verdict == "violation"]
    return _Tally(trials, not_applicable, without_result, untried)


def _reasons_for_doubt(tally: _Tally, plan: Plan, *, is_partial: bool, has_budget: bool) -> list[str]:
    """Gives the reasons why the run is no pass, even if each of its trials is."""
    reasons = []
    if plan.has_every_phase and not is_partial:
        # A fault that applies at no phase may mean that the target has misspelt a pattern, so the run is no pass.
        applied = {trial.fault for trial in tally.trials}
        idle = {
            trial.fault: trial.reason for trial in tally.not_applicable if trial.fault and trial.fault not in applied
        }
        for fault, why in idle.items():
            reasons.append(f"{fault} applied at no phase: {why} Check the target's `wal` and `lock`.")
    if tally.without_result and not has_budget:
        # This is said even beside a violation, since a waiver may excuse that one.
        has_hung = any(finding.kind == "hang" and finding.crashes for each in tally.trials for finding in each.findings)
        why = " The search stops after a few recoveries that hang. Mend that, or raise --timeout." if has_hung else ""
        reasons.append(f"{tally.without_result[0]} was planned, and no trial of it was made.{why}")
    elif not tally.trials and tally.without_result:
        reasons.append("nothing was checked: no trial ran before the budget was spent. Raise --budget.")
    elif not tally.trials and tally.untried:
        reasons.append("nothing was checked: no run came to any of the planned points again.")
    elif not tally.trials:
        reasons.append(f"nothing was checked: {plan.why_empty}")
    return reasons


def _with_call_sites(trials: list[Trial], runner: Runner) -> list[Trial]:
    """Adds the call sites. Each costs a run of the program, so only the finding shown for a group gets one."""
    by_id = {trial.id: trial for trial in trials}
    for (trial, finding), *_ in grouped_findings(trials):
        if finding.blamed:
            with suppress(Inconclusive):
                by_id[trial.id] = verdict.with_call_site(by_id[trial.id], finding, runner.call_site(trial, finding))
    return list(by_id.values())

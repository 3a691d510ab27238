"""`chaoskit repro`: finds the run that an id is from, and takes that one schedule through the pipeline again."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from chaoskit.core.budget import Budget
from chaoskit.core.errors import UsageError
from chaoskit.core.pattern import some_paths
from chaoskit.core.request import CheckRequest, Request, RunRequest
from chaoskit.core.result import Finding, Report, overall
from chaoskit.core.schedule import Scenario, Schedule, names_a_phase
from chaoskit.interpose.interposers import fit_for
from chaoskit.project import records, stored
from chaoskit.project.git import Checkout
from chaoskit.project.recorded_sweep import runner_for
from chaoskit.project.relocating import Relocation
from chaoskit.project.requests import require_sense, run_request
from chaoskit.sweep import check
from chaoskit.sweep.pipeline import Reproduction, sweep
from chaoskit.sweep.progress import Progress
from chaoskit.targets import matrix
from chaoskit.workload.attended import Attendant


def earlier_run(trial_id: str, source: Path | None, name: str | None, mutant: str | None) -> Report | None:
    """Finds the report that the trial's id comes from. None means that the id is to be tried on the default target.

    `source` is the file given with --from, and `name` is the check or target given with --of.
    """
    if name and not source:
        return _interrupted_with(trial_id, name) or _last_run_of(name)
    report = None if source else _interrupted_with(trial_id)
    if not report and not source and not records.finished():
        return None
    report = report or (stored.load(source) if source else _last_run_with(trial_id))
    if isinstance(report.request, RunRequest):
        return report if mutant in (None, report.request.mutant) else None
    if source and mutant:
        raise UsageError("--mutant is for the bundled cases, and this report is from `check`.")
    is_for_the_cases = mutant or Scenario.kind_of(trial_id) or names_a_phase(trial_id)
    return None if is_for_the_cases and not source else report


def _interrupted_with(trial_id: str, name: str | None = None) -> Report | None:
    """An interrupted run prints its findings too. It is taken if it is newer than all others, and has this trial."""
    newest_finished = max((path.name for path in records.finished()), default="")
    for run, path in records.interrupted():
        if (
            path.name > newest_finished
            and name in (None, run.request.name)
            and any(trial.id == trial_id for trial in run.trials)
        ):
            return run
    return None


def _last_run_with(trial_id: str) -> Report:
    """Gives the last run. If that is a suite's and lacks the trial, another check or target of it may have that."""
    newest_first = map(stored.load, reversed(records.finished()))
    last = next(newest_first)
    seen = set()
    for report in itertools.chain([last], newest_first):
        if not report.request.suite or report.request.label in seen:
            break
        if any(trial.id == trial_id for trial in report.trials):
            return report
        seen.add(report.request.label)
    return last


def _last_run_of(name: str) -> Report:
    for path in reversed(records.finished()):
        report = stored.load(path)
        if report.request.name == name:
            return report
    raise UsageError(f"no run of {name!r} is recorded here. Run `chaoskit suite`.")


def request_of(earlier: Report | None, mutant: str | None) -> tuple[Request, Relocation | None]:
    """Gives the earlier run's request, for the code of the checkout where the user stands."""
    if not earlier:
        return run_request({"mutant": mutant}), None
    relocation = Relocation.of(earlier, Checkout.here())
    return relocation.request_for(earlier.request) if relocation else earlier.request, relocation


@dataclass(frozen=True)
class Repro:
    request: Request
    schedule: Schedule
    finding: Finding | None  # The earlier run had this finding at the point.
    relocation: Relocation | None = None

    @staticmethod
    def of(
        request: Request, relocation: Relocation | None, earlier: Report | None, trial_id: str, finding_number: int
    ) -> "Repro":
        """Looks up the trial and its finding. This runs a user's target file, so get any consent before calling it."""
        if isinstance(request, CheckRequest):
            require_sense(request)
            schedule = check.parse_trial_id(trial_id)
        else:
            schedule = matrix.parse_trial_id(request, trial_id)
        failed = (trial for trial in (earlier.trials if earlier else []) if trial.verdict == "violation")
        findings = next((trial.findings for trial in failed if trial.id == str(schedule)), [])
        if finding_number > max(1, len(findings)):
            raise UsageError(f"that run has no finding {finding_number} at {schedule}.")
        return Repro(request, schedule, findings[finding_number - 1] if findings else None, relocation)

    def run(self, keep: Path, attendant: Attendant | None, progress: Progress, budget_s: float | None = None) -> Report:
        budget = Budget(budget_s)
        reproduction = Reproduction(keep, attendant=attendant)
        if self.finding:
            reproduction = Reproduction(keep, self.finding.crashes, attendant, self.finding.shrunk, self.finding.acts)
        with runner_for(self._request_for_here(attendant), reproduction) as runner:
            report = sweep(runner, progress, self.schedule, budget)
        if not self.relocation and isinstance(self.request, CheckRequest):
            report.warnings.append(f"none of the program is here, so this is of the code in {self.request.origin}.")
        if self.relocation and (foreign := self.relocation.left_behind(list(runner.notices.opened))):
            reasons = [
                f"the program has used {some_paths(foreign)}, and not this checkout's. Install or build it here."
            ]
            return replace(report, verdict=overall(report.trials, reasons), reasons=reasons)
        if report.verdict == "pass" and self.finding:
            reasons = ["the failure does not recur. It has been fixed, or it depends on timing."]
            return replace(report, verdict=overall(report.trials, reasons), reasons=reasons)
        return report

    def _request_for_here(self, attendant: Attendant | None) -> Request:
        request = replace(self.request, budget_s=None, shard=(1, 1))
        if attendant and attendant.uses_debugger:
            request = replace(request, interposer=fit_for("debugger", request.interposer))
        return replace(request, tx=[]) if isinstance(request, RunRequest) else request

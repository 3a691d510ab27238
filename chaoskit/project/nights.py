"""Writes the text of `chaoskit report`: what has changed between recent runs, and which nights were clean.

This comes after the pipeline, and reads the reports of many runs. A night is a date in UTC. It is clean if every check
and target of the nightly profile ran, every run passed, and the logs show no incident. Only the runs of `suite` count,
and not those of its quick profile.
"""

import datetime
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate

from chaoskit.core.request import RunRequest
from chaoskit.core.result import Report
from chaoskit.core.timeline import printable
from chaoskit.project.baseline import Baseline
from chaoskit.project.config import Project
from chaoskit.project.incidents import Tally
from chaoskit.project.known import excuses_for, waiver_note
from chaoskit.project.records import InterruptedRun
from chaoskit.project.trends import Trend, changes
from chaoskit.report.findings import plural

_MAX_SHOWN = 15


@dataclass(frozen=True)
class _Night:
    date: datetime.date
    runs: Sequence[Report]
    # These checks and targets of the nightly profile did not run.
    absent_labels: Sequence[str]
    incidents: Counter[str]
    # A log line without a time may be from any night, so it keeps them all from being clean.
    has_undated_lines: bool

    @property
    def is_clean(self) -> bool:
        if not self.runs or self.absent_labels or self.incidents or self.has_undated_lines:
            return False
        return all(run.verdict == "pass" and run.seal for run in self.runs)

    def row(self) -> list[object]:
        return [self.date, self._runs_cell(), _listed(self.incidents) or "-", "yes" if self.is_clean else "no"]

    def _runs_cell(self) -> str:
        if not self.runs:
            return "NO RUN"
        endings = Counter(_ending_of(run) for run in self.runs)
        parts = [f"{count} {ending}" for ending, count in endings.items()]
        parts += [f"no run of {label}" for label in self.absent_labels]
        return ", ".join(parts)


@dataclass
class Window:
    """The last `days` nights up to `today`, with their runs, oldest first, and their incidents."""

    runs: Sequence[Report]
    incidents: Tally
    project: Project
    baseline: Baseline
    today: datetime.date
    days: int

    def render(self) -> tuple[str, bool]:
        """Gives the text, and says whether every night was clean."""
        runs_by_label: dict[str, list[Report]] = {}
        for run in self.runs:
            runs_by_label.setdefault(run.request.label, []).append(run)
        blocks = [self._changes_text(label, runs) for label, runs in runs_by_label.items()]

        nights = [self._night(self.today - datetime.timedelta(days=back)) for back in reversed(range(self.days))]
        blocks.append(tabulate([night.row() for night in nights], ["night (UTC)", "runs", "incidents", "clean"]))
        if self.incidents.undated_lines:
            lines = plural(self.incidents.undated_lines, "undated line")
            found = _listed(self.incidents.by_night.get(None, Counter())) or "none"
            blocks.append(f"{lines}, so no night is clean. Incidents in them: {found}")

        clean = [night for night in nights if night.is_clean]
        without_run = [night for night in nights if not night.runs]
        blocks.append(f"{len(clean)} of {plural(self.days, 'night')} clean; {len(without_run)} without a run")
        return printable("\n\n".join(blocks)), len(clean) == self.days

    def _changes_text(self, label: str, runs: Sequence[Report]) -> str:
        last = runs[-1]
        when = f"{last.started:%Y-%m-%d %H:%M} UTC"
        lines = [f"{label}: {plural(len(runs), 'run')}; the last, at {when}: {_ending_of(last)}"]
        for trend, trial_ids in changes(runs).items():
            lines += self._trend_lines(last, trend, trial_ids)
        return "\n".join(lines)

    def _trend_lines(self, last: Report, trend: Trend, trial_ids: Sequence[str]) -> list[str]:
        """Lists the first few trials and counts the rest. A failure that is waived or accepted is always listed."""
        excuses = excuses_for(last, self.project, self.baseline, self.today)
        known = {trial.id: excuses.by_finding[trial.id, 0].text for trial in last.trials if excuses.covers(trial)}
        lines = []
        for position, trial_id in enumerate(trial_ids):
            waived = "" if trend is Trend.FIXED else waiver_note(self.project, last.request.label, trial_id, self.today)
            note = known.get(trial_id, waived)
            if position < _MAX_SHOWN or note:
                lines.append(f"  {trend:16}{trial_id}  {note}".rstrip())
        unlisted = len(trial_ids) - len(lines)
        if unlisted:
            lines.append(f"  {trend:16}and {unlisted} more")
        return lines

    def _night(self, date: datetime.date) -> _Night:
        runs = [run for run in self.runs if run.started.date() == date and self._is_of_the_suite(run)]
        labels = {run.request.label for run in runs}
        return _Night(
            date,
            runs,
            absent_labels=[label for label in self.project.labels("nightly") if label not in labels],
            incidents=self.incidents.by_night.get(date, Counter()),
            has_undated_lines=self.incidents.undated_lines > 0,
        )

    def _is_of_the_suite(self, run: Report) -> bool:
        """Without checks and targets, `run --profile nightly` stands for the suite. A mutant is meant to fail."""
        request = run.request
        is_of_a_suite = request.suite not in ("", "quick")
        if not isinstance(request, RunRequest):
            return is_of_a_suite
        stands_in = request.profile == "nightly" and not self.project.labels("nightly")
        return (is_of_a_suite or stands_in) and not request.mutant


def _ending_of(run: Report) -> str:
    """Says in a word or two how the run ended."""
    ending = "interrupted" if isinstance(run, InterruptedRun) else run.verdict if run.seal else "edited"
    is_diagnostic = any(trial.diagnostic for trial in run.trials)
    return f"{ending} (diagnostic)" if is_diagnostic else ending


def _listed(incidents: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in incidents.items())

"""Night after night: what has changed between runs, and which nights were clean."""

import datetime
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tabulate import tabulate

from chaoskit.core.request import RunRequest
from chaoskit.core.result import Report, Verdict
from chaoskit.core.timeline import printable
from chaoskit.project.config import Project
from chaoskit.project.incidents import Tally
from chaoskit.report.findings import plural

_MAX_SHOWN = 15


def changes(runs: Sequence[Report]) -> dict[str, list[str]]:
    """Of one subject's runs, oldest first. A failure is fixed only by a trial that passes."""
    histories: dict[str, list[tuple[Report, Verdict]]] = {}
    for run in runs:
        for trial in (trial for trial in run.trials if trial.verdict != "inconclusive"):
            histories.setdefault(trial.id, []).append((run, trial.verdict))
    groups: dict[str, list[str]] = {name: [] for name in ("new", "still failing", "flaky", "not tried again", "fixed")}
    for id, history in histories.items():
        flips = [(before, after) for (before, old), (after, new) in itertools.pairwise(history) if old != new]
        fails, is_current = history[-1][1] == "violation", history[-1][0] is runs[-1]
        has_just_flipped = bool(flips) and flips[-1][1] is runs[-1]
        if len(flips) > 1 or any(_is_same_code(*flip) for flip in flips):
            groups["flaky"].append(id)
        elif fails:
            groups[
                "not tried again"
                if not is_current
                else "new"
                if has_just_flipped or not history[1:]
                else "still failing"
            ].append(id)
        elif has_just_flipped:
            groups["fixed"].append(id)
    return groups


def _is_same_code(first: Report, second: Report) -> bool:
    mine, theirs = first.provenance, second.provenance
    is_known = bool(mine.commit) and not (mine.dirty or theirs.dirty)
    same_trials = (first.request.seed, first.request.states) == (second.request.seed, second.request.states)
    return is_known and same_trials and (mine.commit, mine.build) == (theirs.commit, theirs.build)


def unwaived(report: Report, project: Project, today: datetime.date) -> list[str]:
    failing = (trial.id for trial in report.trials if trial.verdict == "violation")
    return [id for id in failing if not project.waiver_of(report.request.label, id, today)]


def waiver_note(project: Project, subject: str, id: str, today: datetime.date) -> str:
    if waiver := project.waiver_of(subject, id, today):
        return f"waived until {waiver.expires}: {waiver.reason}"
    return next((f"its waiver expired on {w.expires}: {w.reason}" for w in project.waivers if w.names(subject, id)), "")


@dataclass
class Window:
    runs: Sequence[Report]  # oldest first
    incidents: Tally
    project: Project
    today: datetime.date
    days: int

    def _subject_lines(self, subject: str, runs: Sequence[Report]) -> list[str]:
        last = f"the last, at {runs[-1].started:%Y-%m-%d %H:%M} UTC: {_word(runs[-1])}"
        lines = [f"{subject}: {plural(len(runs), 'run')}; {last}"]
        for name, ids in changes(runs).items():
            notes = {id: waiver_note(self.project, subject, id, self.today) * (name != "fixed") for id in ids}
            shown = [id for number, id in enumerate(ids) if number < _MAX_SHOWN or notes[id]]
            lines += [f"  {name:16}{id}  {notes[id]}".rstrip() for id in shown]
            lines += [f"  {name:16}and {len(ids) - len(shown)} more"] * (len(ids) > len(shown))
        return lines

    def _night(self, date: datetime.date) -> tuple[str, str, bool]:
        runs = [run for run in self.runs if run.started.date() == date and not _is_mutant(run)]
        absent = [name for name in self.project.labels("nightly") if name not in {r.request.label for r in runs}]
        words = Counter(_word(run) for run in runs)
        said = ", ".join([*(f"{count} {word}" for word, count in words.items()), *(f"no run of {n}" for n in absent)])
        found = self.incidents.by_night.get(date, Counter())
        is_clean = (
            bool(runs)
            and not (absent or found or self.incidents.undated_lines)
            and all(r.verdict == "pass" for r in runs)
        )
        return said if runs else "NO RUN", ", ".join(f"{name} {count}" for name, count in found.items()), is_clean

    def render(self) -> tuple[str, bool]:
        """The text, and whether every night was clean."""
        subjects: dict[str, list[Report]] = {}
        for run in self.runs:
            subjects.setdefault(run.request.label, []).append(run)
        blocks = ["\n".join(self._subject_lines(subject, runs)) for subject, runs in subjects.items()]
        dates = [self.today - datetime.timedelta(back) for back in reversed(range(self.days))]
        nights = {date: self._night(date) for date in dates}
        rows = [[date, runs, found or "-", "yes" if clean else "no"] for date, (runs, found, clean) in nights.items()]
        blocks.append(tabulate(rows, ["night (UTC)", "runs", "incidents", "clean"]))
        if undated := self.incidents.undated_lines:
            found = ", ".join(f"{name} {count}" for name, count in self.incidents.by_night.get(None, {}).items())
            blocks.append(
                f"{plural(undated, 'undated line')}, so no night is clean. Incidents in them: {found or 'none'}"
            )
        clean, ran = sum(night[2] for night in nights.values()), sum(night[0] != "NO RUN" for night in nights.values())
        blocks.append(f"{clean} of {plural(self.days, 'night')} clean; {self.days - ran} without a run")
        return printable("\n\n".join(blocks)), clean == self.days


def _is_mutant(run: Report) -> bool:
    return isinstance(run.request, RunRequest) and bool(run.request.mutant)


def _word(run: Report) -> str:
    return ("interrupted" if "it was interrupted." in run.reasons else run.verdict) + " (diagnostic)" * any(
        trial.diagnostic for trial in run.trials
    )

"""Arranges the trials in a grid, with a row for each phase and a column for each fault.

This is part of the report stage. The terminal, Markdown and HTML each draw this grid.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from chaoskit.core.fault import row_of
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Report, Trial, Verdict
from chaoskit.core.schedule import fault_name_in, is_a_round, names_a_phase
from chaoskit.report.excuses import Excuses

# A table shows each verdict as this word.
WORDS = {"pass": "pass", "violation": "FAIL", "inconclusive": "?", "known": "known"}
_WORST_FIRST = ("violation", "inconclusive", "known", "pass")


@dataclass(frozen=True)
class Cell:
    """The trials of one fault in one row. A phase has at most one, and the row without a phase may have many."""

    trials: Sequence[Trial]
    excuses: Excuses
    untried: int = 0  # So many trials were planned here, and were not made.

    @property
    def status(self) -> str:
        """The worst status among the trials. An empty cell is "untried" if something was planned there."""
        statuses = set(map(self.excuses.status_of, self.trials))
        return next((each for each in _WORST_FIRST if each in statuses), "untried" if self.untried else "n/a")

    def __str__(self) -> str:
        if not self.trials or self.trials[0].phase:
            return WORDS.get(self.status, self.status)
        count = list(map(self.excuses.status_of, self.trials)).count(self.status)
        return f"{WORDS[self.status]} {count}/{len(self.trials)}{f', {self.untried} untried' if self.untried else ''}"


def count_of(verdict: Verdict, trials: Iterable[Trial]) -> int:
    return [trial.verdict for trial in trials].count(verdict)


def recovery_times_ms(trials: Iterable[Trial]) -> list[float]:
    return [trial.recovery_s * 1000 for trial in trials if trial.recovery_s is not None]


def by_fault(report: Report) -> dict[str, list[Trial]]:
    """Gives the trials of each column, by the column's fault. A fault that was asked for has one in any case."""
    planned = filter(None, map(fault_name_in, report.planned))
    untried = report.extent.untried if report.extent else ()
    idle = (name for name in (*untried, *report.not_applicable) if row_of(name))
    columns: dict[str, list[Trial]] = {fault: [] for fault in (*planned, *idle)}
    for trial in report.trials:
        if trial.fault:
            columns.setdefault(trial.fault, []).append(trial)
    return columns


def without_fault(report: Report) -> list[Trial]:
    """Gives the scenarios, load gates and mutants, which have no place in the grid. Rounds are only counted."""
    return [trial for trial in report.trials if not trial.fault and not is_a_round(trial.id)]


def rows(report: Report, excuses: Excuses) -> dict[str, list[Cell]]:
    """Gives the cells of each row, by the row's heading. They are in the order of `by_fault`."""
    columns = by_fault(report)
    made = {trial.id for trial in report.trials} | report.not_applicable.keys()
    missing = [trial_id for trial_id in report.planned if fault_name_in(trial_id) and trial_id not in made]
    due = Counter((fault_name_in(trial_id), _phase_in(trial_id)) for trial_id in missing)
    if isinstance(report.request, CheckRequest) and report.extent:
        due |= Counter({(fault, None): count for fault, count in report.extent.untried.items()})
    planned_phases = (_phase_in(trial_id) for trial_id in report.planned if fault_name_in(trial_id))
    phases = dict.fromkeys([*planned_phases, *(trial.phase for trial in report.trials if trial.fault)])
    heading_without_phase = "other operations" if len(phases) > 1 else "all operations"
    cells = {}
    for phase in phases:
        cells[phase or heading_without_phase] = [
            Cell([trial for trial in trials if trial.phase == phase], excuses, due[fault, phase])
            for fault, trials in columns.items()
        ]
    return cells


def _phase_in(trial_id: str) -> str | None:
    return trial_id.partition("@")[2] if names_a_phase(trial_id) else None

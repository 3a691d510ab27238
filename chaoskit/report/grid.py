"""Arranges the trials in a grid, with a row for each phase and a column for each fault.

This is part of the report stage. The terminal, Markdown and HTML each draw this grid.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from chaoskit.core.fault import row_of
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Report, Trial, Verdict
from chaoskit.core.schedule import fault_name_in, is_a_round, names_a_phase

# A table shows each verdict as this word.
WORDS = {"pass": "pass", "violation": "FAIL", "inconclusive": "?"}
_WORST_FIRST: tuple[Verdict, ...] = ("violation", "inconclusive", "pass")


@dataclass(frozen=True)
class Cell:
    """The trials of one fault in one row. A phase has at most one, and the row without a phase may have many."""

    trials: Sequence[Trial]
    is_due: bool = False  # Some trial was planned here, and was not made.

    @property
    def verdict(self) -> Verdict | None:
        """The worst verdict among the trials, or None if the cell is empty."""
        verdicts = {trial.verdict for trial in self.trials}
        return next((verdict for verdict in _WORST_FIRST if verdict in verdicts), None)

    def __str__(self) -> str:
        verdict = self.verdict
        if verdict is None:
            return "untried" if self.is_due else "n/a"
        if self.trials[0].phase:
            return WORDS[verdict]
        return f"{WORDS[verdict]} {count_of(verdict, self.trials)}/{len(self.trials)}"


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


def rows(report: Report) -> dict[str, list[Cell]]:
    """Gives the cells of each row, by the row's heading. They are in the order of `by_fault`."""
    columns = by_fault(report)
    made = {trial.id for trial in report.trials} | report.not_applicable.keys()
    missing = [trial_id for trial_id in report.planned if fault_name_in(trial_id) and trial_id not in made]
    due = {(fault_name_in(trial_id), _phase_in(trial_id)) for trial_id in missing}
    if isinstance(report.request, CheckRequest) and report.extent:
        due |= {(fault, None) for fault in report.extent.untried}
    planned_phases = (_phase_in(trial_id) for trial_id in report.planned if fault_name_in(trial_id))
    phases = dict.fromkeys([*planned_phases, *(trial.phase for trial in report.trials if trial.fault)])
    heading_without_phase = "other operations" if len(phases) > 1 else "all operations"
    cells = {}
    for phase in phases:
        cells[phase or heading_without_phase] = [
            Cell([trial for trial in trials if trial.phase == phase], (fault, phase) in due)
            for fault, trials in columns.items()
        ]
    return cells


def _phase_in(trial_id: str) -> str | None:
    return trial_id.partition("@")[2] if names_a_phase(trial_id) else None

"""Lays out the drawing of a check as files against time. The template page.html turns it into SVG."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from chaoskit.core.result import STEPS_AFTER_A_FAULT, STEPS_BEFORE_A_FAULT, Chart, ChartStep, Finding

_MAX_ROWS = 12
_SYNCS = ("fsync", "fdatasync", "msync", "sync")


@dataclass(frozen=True)
class Row:
    """A file, or the names in a directory. Each span of columns has its first, and the one just past its last."""

    name: str
    unsynced: list[tuple[int, int]]


@dataclass(frozen=True)
class Drawing:
    steps: Sequence[ChartStep]  # Each has a column.
    rows: Sequence[Row]
    left_out: int  # So many further files have no row.
    fault_after: int | None = None  # The fault strikes after so many columns.
    fault: str = ""
    lost: frozenset[int] = frozenset()  # The steps with these numbers did not reach the disk.

    def row_of(self, step: ChartStep) -> int | None:
        return next((position for position, row in enumerate(self.rows) if row.name == step.row), None)

    @staticmethod
    def is_sync(step: ChartStep) -> bool:
        return step.op in _SYNCS


def of_the_start(chart: Chart) -> Drawing:
    steps = [step for position, step in enumerate(chart.steps, 1) if step.number <= position]
    return _drawing(steps[: STEPS_BEFORE_A_FAULT + STEPS_AFTER_A_FAULT])


def of_finding(chart: Chart, trial_id: str, finding: Finding) -> Drawing | None:
    if trial_id not in chart.faults:
        return None
    last = chart.faults[trial_id]
    before = [step for step in chart.steps if last - STEPS_BEFORE_A_FAULT < step.number <= last]
    after = [step for step in chart.steps if last < step.number <= last + STEPS_AFTER_A_FAULT]
    lost = frozenset(step.number for step in finding.timeline if step.lost and step.number and step.number <= last)
    drawing = _drawing([*before, *after], last)
    return Drawing(drawing.steps, drawing.rows, drawing.left_out, len(before), trial_id.partition("@")[0], lost)


def _drawing(steps: Sequence[ChartStep], focus: int = 0) -> Drawing:
    """Of many files, those that are changed nearest to the step `focus` get the rows."""
    nearest_first = sorted(steps, key=lambda step: abs(step.number - focus))
    names = [*(step.row for step in nearest_first), *(name for step in nearest_first for name in step.unsynced)]
    distinct = [name for name in dict.fromkeys(names) if name]
    rows = [Row(name, _spans([name in step.unsynced for step in steps])) for name in sorted(distinct[:_MAX_ROWS])]
    return Drawing(steps, rows, len(distinct[_MAX_ROWS:]))


def _spans(flags: Sequence[bool]) -> list[tuple[int, int]]:
    runs = (list(run) for is_set, run in itertools.groupby(range(len(flags)), flags.__getitem__) if is_set)
    return [(run[0], run[-1] + 1) for run in runs]

"""The report stage for a terminal: it renders a Report as plain text."""

import statistics
from collections.abc import Sequence
from functools import partial

from tabulate import tabulate

from chaoskit.core.result import Report, Trial, Verdict
from chaoskit.core.schedule import Scenario, ScenarioKind, names_a_phase
from chaoskit.core.timeline import printable
from chaoskit.report import grid
from chaoskit.report.excuses import Excuses
from chaoskit.report.findings import Again, finding_lines, repro_line, timeline_lines
from chaoskit.report.layout import UNLIMITED, table_in_parts
from chaoskit.report.summary import remarks, verdict_lines

_VERDICT_COLUMNS: tuple[Verdict, ...] = ("pass", "violation", "inconclusive")


def render(
    report: Report,
    *,
    table: bool = True,
    again: Again | None = None,
    excuses: Excuses | None = None,
    width: int = UNLIMITED,
) -> str:
    """Renders the report. `table` asks for the table of faults, and `again` replaces the `chaoskit repro` lines.

    Tables, headings and timelines are laid out for the `width`. The caller fits the sentences to it.
    """
    again, excuses = again or partial(repro_line, report), excuses or Excuses.none(report)
    blocks = ["\n".join(timeline_lines(trial.timeline, width)) for trial in report.trials if trial.timeline]
    if table:
        has_phases = any(trial.phase for trial in report.trials) or any(map(names_a_phase, report.planned))
        blocks.append(_table_by_phase(report, excuses, width) if has_phases else _table_by_fault(report))
    blocks.append(_scenarios_and_mutants(report, width))
    blocks += [
        "\n".join(finding_lines(each.members, again, each.excuse, width)) for each in excuses.findings_of(report)
    ]
    blocks.append("\n".join([*remarks(report), *excuses.remarks]))
    blocks.append("\n".join(verdict_lines(report, excuses, width)))
    return printable("\n\n".join(block for block in blocks if block))


def _table_by_fault(report: Report) -> str:
    untried = report.extent.untried if report.extent else {}
    rows: list[list[object]] = []
    for fault, trials in grid.by_fault(report).items():
        counts = [grid.count_of(verdict, trials) for verdict in _VERDICT_COLUMNS]
        last_column = [untried.get(fault, 0)] if untried else []
        rows.append([fault, "n/a"] if fault in report.not_applicable else [fault, len(trials), *counts, *last_column])
    headers = ["fault", "trials", *_VERDICT_COLUMNS, *(["untried"] if untried else [])]
    padded = [row + [""] * (len(headers) - len(row)) for row in rows]
    return tabulate(padded, headers, colalign=["left", *["right"] * (len(headers) - 1)]) if rows else ""


def _table_by_phase(report: Report, excuses: Excuses, width: int) -> str:
    columns = grid.by_fault(report)
    rows = [[phase, *map(str, cells)] for phase, cells in grid.rows(report, excuses).items()]
    rows.append(["recovery ms, median/max", *map(_median_and_max_recovery, columns.values())])
    return table_in_parts(rows, ["phase", *columns], width)


def _median_and_max_recovery(trials: Sequence[Trial]) -> str:
    times_ms = grid.recovery_times_ms(trials)
    return f"{statistics.median(times_ms):.0f}/{max(times_ms):.0f}" if times_ms else "-"


def _scenarios_and_mutants(report: Report, width: int) -> str:
    """Lists the scenarios and load gates, with what they have measured. The mutants are only counted."""
    scenarios = [trial for trial in grid.without_fault(report) if not _is_mutant(trial)]
    mutants = [trial for trial in report.trials if _is_mutant(trial)]
    lines = []
    if scenarios:
        rows = [_scenario_row(trial) for trial in scenarios]
        headers = ["scenario", "", "recovery ms", "invariant"]
        whole = tabulate(rows, headers, disable_numparse=True)
        # A failure states its invariant, and `chaoskit list` has them all.
        without_invariants = tabulate([row[:-1] for row in rows], headers[:-1], disable_numparse=True)
        lines.append(whole if max(map(len, whole.splitlines())) <= width else without_invariants)
    lines += [_measures(trial) for trial in scenarios if trial.measures]
    if mutants:
        lines.append(f"mutants caught: {grid.count_of('pass', mutants)} of {len(mutants)}")
    return "\n".join(lines)


def _is_mutant(trial: Trial) -> bool:
    return Scenario.kind_of(trial.id) is ScenarioKind.MUTANT


def _scenario_row(trial: Trial) -> list[object]:
    recovery_ms = "-" if trial.recovery_s is None else round(trial.recovery_s * 1000)
    return [trial.id, grid.WORDS[trial.verdict], recovery_ms, trial.invariant]


def _measures(trial: Trial) -> str:
    heading = f"{trial.id} (diagnostic)" if trial.diagnostic else trial.id
    figures = ", ".join(f"{name}={value}" for name, value in trial.measures.items())
    return f"{heading}: {figures}"

"""The report stage for a browser: it renders a Report as one page, with no script and nothing to fetch.

The layout is in the template page.html. This module works out what the template shows.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib import resources

import jinja2

from chaoskit.core import evidence
from chaoskit.core.result import Report, Trial
from chaoskit.core.timeline import printable
from chaoskit.report import drawing, grid
from chaoskit.report.excuses import Excuses
from chaoskit.report.findings import advice_for, repro_line, title_of
from chaoskit.report.summary import remarks, verdict_line

_SIGNS = {"pass": "\N{CHECK MARK}", "violation": "\N{BALLOT X}", "inconclusive": "", "known": ""}
# This bounds the trials that a cell's panel lists, and the dots in a row of the chart of recovery times.
_MAX_LISTED = 500
_SHOWN_LOG_BYTES = 4000
# A logarithmic axis has no zero, so a shorter time is drawn as this one.
_SHORTEST_DRAWN_MS = 0.1


def render(report: Report, excuses: Excuses | None = None) -> str:
    excuses = excuses or Excuses.none(report)
    return _template().render(
        report=report,
        excuses=excuses,
        verdict=verdict_line(report, excuses),
        faults=grid.by_fault(report),
        rows=grid.rows(report, excuses),
        scenarios=grid.without_fault(report),
        trial_numbers={trial.id: number for number, trial in enumerate(report.trials)},
        findings=excuses.findings_of(report),
        advice_for=advice_for,
        drawing=drawing,
        remarks=[*remarks(report), *excuses.remarks],
        recoveries=_recovery_times_ms(report),
        axis_around=_TimeAxis.around,
        again=partial(repro_line, report, source="report.json"),
        title_of=title_of,
        passes_last=_passes_last,
        logs=_logs,
        SIGNS=_SIGNS,
        WORDS=grid.WORDS,
        MAX_LISTED=_MAX_LISTED,
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_without_control_characters,
    )
    return environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))


def _without_control_characters(value: object) -> object:
    """Makes each string that the template prints safe to show.

    A macro's result is a subclass of str that is marked as HTML. It is left alone, or it would be escaped again.
    """
    return printable(value) if type(value) is str else value


@dataclass(frozen=True)
class _TimeAxis:
    """A logarithmic axis of milliseconds, from one power of ten to another."""

    lowest_power: int
    highest_power: int

    @staticmethod
    def around(times_ms: Sequence[float]) -> "_TimeAxis":
        powers = [math.floor(_power_of(time_ms)) for time_ms in times_ms]
        return _TimeAxis(min(powers), max(powers) + 1)

    def at(self, time_ms: float) -> float:
        """Gives the position of a time, from 0 at the start of the axis to 1 at its end."""
        length = self.highest_power - self.lowest_power
        return round((_power_of(time_ms) - self.lowest_power) / length, 4)

    @property
    def ticks(self) -> list[float]:
        return [10**power for power in range(self.lowest_power, self.highest_power + 1)]


def _power_of(time_ms: float) -> float:
    return math.log10(max(time_ms, _SHORTEST_DRAWN_MS))


def _recovery_times_ms(report: Report) -> dict[str, list[float]]:
    """Gives the rows of the chart: one for each fault and one for the scenarios, where they have any times."""
    trials_by_row = grid.by_fault(report) | {"scenarios": grid.without_fault(report)}
    times_by_row = {row: grid.recovery_times_ms(trials) for row, trials in trials_by_row.items()}
    return {row: times_ms for row, times_ms in times_by_row.items() if times_ms}


def _passes_last(trials: Sequence[Trial]) -> list[Trial]:
    passed = [trial for trial in trials if trial.verdict == "pass"]
    others = [trial for trial in trials if trial.verdict != "pass"]
    return others + passed


def _logs(trial: Trial) -> dict[str, str]:
    """Gives the end of each output stream that the trial has kept, by its heading."""
    logs = {}
    for name in trial.evidence.keys() & {"stdout", "stderr"}:
        kept = trial.evidence[name]
        data = evidence.unpack(kept)
        is_cut = kept.cut or len(data) > _SHOWN_LOG_BYTES
        heading = f"{name} (cut)" if is_cut else name
        logs[heading] = data[-_SHOWN_LOG_BYTES:].decode(errors="backslashreplace").expandtabs()
    return logs

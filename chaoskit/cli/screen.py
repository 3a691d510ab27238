"""Prints text for a person: within 80 columns, and on a terminal in colour."""

import os
import re
from collections.abc import Collection
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from chaoskit.core.result import Report
    from chaoskit.report.excuses import Excuses
    from chaoskit.report.findings import Again

_DEFAULT_WIDTH = 80
_MIN_WIDTH = 40
# Each is at the start of a line, or a cell of a table. What a program has printed is indented, and escaped already.
_COLOURS = {
    "red": r"^(VIOLATION|REFUSED)\b|(?:^|(?<=  ))FAIL\b",
    "green": r"^(PASS|SIGNED OFF|fixed(?=:))\b|^  fix:",
    "yellow": r"^(INCONCLUSIVE|NOT RUN|WAIVED|ACCEPTED|warning(?=:))\b|^  hint:",
    "cyan": r"^  (cause|where|again):",
}


def width() -> int:
    """The width is the same in a terminal and in a log, unless $COLUMNS asks for another."""
    columns = os.environ.get("COLUMNS", "")
    return max(int(columns), _MIN_WIDTH) if re.fullmatch("[1-9][0-9]{0,5}", columns) else _DEFAULT_WIDTH


def fitted(text: str, ids: Collection[str] = ()) -> str:
    from chaoskit.report import layout

    return layout.fitted(text, width(), ids)


def show(text: str, ids: Collection[str] = ()) -> None:
    """click leaves the colours out if the output is no terminal."""
    text = fitted(text, ids)
    if not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        for colour, pattern in _COLOURS.items():
            text = re.sub(pattern, click.style(r"\g<0>", fg=colour, bold=True), text, flags=re.MULTILINE)
    click.echo(text)


def show_report(
    report: "Report", *, table: bool = True, again: "Again | None" = None, excuses: "Excuses | None" = None
) -> None:
    from chaoskit.report import terminal

    text = terminal.render(report, table=table, again=again, excuses=excuses, width=width())
    show(text, [each for trial in report.trials for each in (trial.id, trial.died_in) if " " in each])

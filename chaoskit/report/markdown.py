"""The report stage for a CI summary: it renders a Report as Markdown. The sign-off uses `text` and `table` too."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

from tabulate import tabulate

from chaoskit.core.result import Report
from chaoskit.core.timeline import printable
from chaoskit.report import grid
from chaoskit.report.excuses import Excuses
from chaoskit.report.findings import finding_lines, repro_line
from chaoskit.report.summary import remarks, verdict_line

# This matches each character that Markdown or GitHub would act on, and the colon that makes a URL a link.
_MARKUP = re.compile(r"[\\`*_\[\]<>&|#@~$!]|:(?=//)")


def render(report: Report, excuses: Excuses | None = None) -> str:
    excuses = excuses or Excuses.none(report)
    blocks = [f"## chaoskit: {text(report.request.label)}", f"**{text(verdict_line(report, excuses))}**"]
    if phase_rows := [[phase, *cells] for phase, cells in grid.rows(report, excuses).items()]:
        blocks.append(table(phase_rows, ["phase", *grid.by_fault(report)]))
    if scenarios := grid.without_fault(report):
        scenario_rows = [[trial.id, grid.WORDS[excuses.status_of(trial)], trial.invariant] for trial in scenarios]
        blocks.append(table(scenario_rows, ["scenario", "verdict", "invariant"]))
    for shown in excuses.findings_of(report):
        blocks.append(_code_block(finding_lines(shown.members, partial(repro_line, report), shown.excuse)))
    if remark_lines := [*remarks(report), *excuses.remarks]:
        blocks.append(_code_block(remark_lines))
    return "\n\n".join(blocks) + "\n"


def text(value: object) -> str:
    """Gives `value` as one line that shows as plain text.

    Markup is replaced by HTML entities, because a backslash does not stop a link or a mention.
    """
    line = printable(str(value)).replace("\n", " ")
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", line)


def table(rows: Iterable[Sequence[object]], headers: Sequence[str]) -> str:
    escaped_rows = [[text(cell) for cell in row] for row in rows]
    return tabulate(escaped_rows, [text(header) for header in headers], "github", disable_numparse=True)


def _code_block(lines: Sequence[str]) -> str:
    """Fences the lines. The fence is longer than any run of backticks in them, so that no output can close it."""
    body = printable("\n".join(lines))
    longest_run = max((len(run) for run in re.findall("`+", body)), default=0)
    fence = "`" * max(3, longest_run + 1)
    return f"{fence}text\n{body}\n{fence}"

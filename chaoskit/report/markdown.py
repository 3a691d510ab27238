"""The report as Markdown, for a CI summary."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

from tabulate import tabulate

from chaoskit.core.result import Report, grouped_findings
from chaoskit.core.timeline import printable
from chaoskit.report import grid
from chaoskit.report.findings import finding_lines, repro_line
from chaoskit.report.terminal import remarks, verdict_line


def text(value: object) -> str:
    """Entities, since a backslash does not stop a link or a mention."""
    return re.sub(r"[\\`*_\[\]<>&|#@~$!]|:(?=//)", lambda found: f"&#{ord(found[0])};", printable(str(value))).replace(
        "\n", " "
    )


def table(rows: Iterable[Sequence[object]], headers: Sequence[str]) -> str:
    return tabulate([list(map(text, row)) for row in rows], list(map(text, headers)), "github", disable_numparse=True)


def _fenced(lines: Sequence[str]) -> str:
    body = printable("\n".join(lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return f"{fence}text\n{body}\n{fence}"


def render(report: Report) -> str:
    blocks = [f"## chaoskit: {text(report.request.label)}", f"**{text(verdict_line(report))}**"]
    if rows := grid.rows(report):
        blocks.append(table([[phase, *cells] for phase, cells in rows.items()], ["phase", *grid.by_fault(report)]))
    if others := [[t.id, grid.WORDS[t.verdict], t.invariant] for t in report.trials if not t.fault]:
        blocks.append(table(others, ["scenario", "verdict", "invariant"]))
    blocks += [_fenced(finding_lines(group, partial(repro_line, report))) for group in grouped_findings(report.trials)]
    return "\n\n".join(blocks + [_fenced(lines) for lines in [remarks(report)] if lines]) + "\n"

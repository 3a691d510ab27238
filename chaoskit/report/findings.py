"""Violations as people read them: one finding for each cause."""

import shlex
import textwrap
from collections.abc import Callable, Sequence

from chaoskit.core.request import RunRequest
from chaoskit.core.result import CAUSES, TITLES, Finding, Report, Step, Trial

Again = Callable[[Trial, Finding], str]  # says how to reproduce a finding
_ID_COLUMN = 60


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def title_of(finding: Finding) -> str:
    return TITLES.get(finding.kind, finding.kind)


def timeline_lines(steps: Sequence[Step]) -> list[str]:
    width = min(44, max((len(step.operand) for step in steps if step.note), default=0))
    lines = []
    for step in steps:
        if step.number is None:
            lines.append("  ..." if step.op == "..." else f"  -- {step.op} --")
        else:
            note = f"  <- {step.note}" if step.note else ""
            lines.append(f"{step.number:4}  {step.op:10} {step.operand:{width}}{note}".rstrip())
    return lines


def repro_line(report: Report, trial: Trial, finding: Finding | None, source: str = "") -> str:
    """In a suite the last run may be another's, so the line names the check or target."""
    words = ["chaoskit", "repro"]
    if source or report.request.name:
        words += ["--from", source] if source else ["--of", report.request.name]
    elif isinstance(report.request, RunRequest) and report.request.mutant:
        words += ["--mutant", report.request.mutant]
    if finding and finding is not trial.finding:
        words += ["--finding", str(trial.findings.index(finding) + 1)]
    return shlex.join([*words, trial.id])


def _twins(group: Sequence[tuple[Trial, Finding]]) -> str:
    trials = sum(not finding.crashes for _, finding in group[1:])
    states = sum(finding.states for _, finding in group) - bool(group[0][1].crashes)
    counts = [plural(count, f"more {noun}") for count, noun in ((trials, "trial"), (states, "state")) if count > 0]
    return f"  ({' and '.join(counts)} fail{'s' * (trials + states == 1)} for the same reason)" if counts else ""


def finding_lines(group: Sequence[tuple[Trial, Finding]], again: Again) -> list[str]:
    trial, finding = group[0]
    lines = [f"{'VIOLATION  ' + title_of(finding):{_ID_COLUMN - 2}}  {trial.id}"]
    lines += [f"  it must hold that {trial.invariant}"] * bool(trial.invariant)
    lines += timeline_lines(finding.timeline)
    lines += [*textwrap.indent(finding.detail, "  ").splitlines(), _twins(group)]
    labelled = {
        "cause:": finding.cause in CAUSES and f"{CAUSES[finding.cause]} ({finding.cause})",
        "where:": finding.site,
        "fix:": finding.fix,
        "hint:": finding.hint,
        "again:": again(trial, finding),
    }
    return [line for line in lines if line] + [f"  {label:8}{text}" for label, text in labelled.items() if text]

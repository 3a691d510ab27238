"""Puts a finding into lines of text, with its timeline and the command that reproduces it.

This is part of the report stage. All formats share it.
"""

import shlex
import textwrap
from collections.abc import Callable, Sequence

from chaoskit.core.kinds import CAUSES, TITLES
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Finding, Report, Step, Trial
from chaoskit.core.timeline import GAP
from chaoskit.targets.catalogue import descriptions

# A function of this type says how to reproduce a finding.
Again = Callable[[Trial, Finding], str]
# These findings have one cause. The first is the example that is shown.
FindingGroup = Sequence[tuple[Trial, Finding]]

_HEADING_WIDTH = 58
_MAX_OPERAND_WIDTH = 44


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def title_of(finding: Finding) -> str:
    return title_of_kind(finding.kind)


def title_of_kind(kind: str) -> str:
    """Names the kind of a finding for people. A kind that a user has made up is its own title."""
    return TITLES.get(kind) or descriptions().KINDS.get(kind, kind)


def timeline_lines(steps: Sequence[Step]) -> list[str]:
    """Gives a line for each step. The notes line up, unless an operand is very long."""
    widest_noted_operand = max((len(step.operand) for step in steps if step.note), default=0)
    operand_width = min(widest_noted_operand, _MAX_OPERAND_WIDTH)
    return [_step_line(step, operand_width) for step in steps]


def _step_line(step: Step, operand_width: int) -> str:
    if step.number is None:
        return f"  {GAP}" if step.op == GAP else f"  -- {step.op} --"
    line = f"{step.number:4}  {step.op:10} {step.operand:{operand_width}}"
    if step.note:
        line += f"  <- {step.note}"
    return line.rstrip()


def repro_line(report: Report, trial: Trial, finding: Finding | None, source: str = "") -> str:
    """Gives the command that makes the trial again, from the report file `source` if one is named."""
    request = report.request
    words = ["chaoskit", "repro"]
    if source:
        words += ["--from", source]
    elif request.name:
        # A suite records several runs, so the last one may be that of another check or target.
        words += ["--of", request.name]
    elif isinstance(request, RunRequest) and request.mutant:
        words += ["--mutant", request.mutant]
    if finding and finding is not trial.finding:
        words += ["--finding", str(trial.findings.index(finding) + 1)]
    return shlex.join([*words, trial.id])


def finding_lines(group: FindingGroup, again: Again) -> list[str]:
    """Shows the group's first finding in full, and counts the others."""
    trial, finding = group[0]
    heading = f"VIOLATION  {title_of(finding)}"
    lines = [f"{heading:{_HEADING_WIDTH}}  {trial.id}"]
    if trial.invariant:
        lines.append(f"  it must hold that {trial.invariant}")
    lines += [f"    {line}" for line in finding.story] or timeline_lines(finding.timeline)
    lines += [line for line in textwrap.indent(finding.detail, "  ").splitlines() if line]
    lines += _count_of_others(group)
    if finding.story and not finding.shrunk:
        lines.append("  (This story is not shrunk. `repro` goes on with that.)")
    if finding.story and finding.timeline:
        lines += ["  In file operations:", *timeline_lines(finding.timeline)]
    advice = {
        "cause:": f"{CAUSES[finding.cause]} ({finding.cause})" if finding.cause in CAUSES else "",
        "where:": finding.site,
        "fix:": finding.fix,
        "hint:": finding.hint,
        "again:": again(trial, finding),
    }
    return lines + [f"  {label:8}{text}" for label, text in advice.items() if text]


def _count_of_others(group: FindingGroup) -> list[str]:
    """Gives a line that says how much else fails for the same reason, or no line if nothing does.

    A finding in crash states counts as that many states. Any other finding counts as one trial.
    """
    shown, *others = (finding for _, finding in group)
    more_trials = len([finding for finding in others if not finding.crashes])
    more_states = sum(finding.states for finding in (shown, *others))
    if shown.crashes:
        more_states -= 1
    counts = []
    if more_trials > 0:
        counts.append(plural(more_trials, "more trial"))
    if more_states > 0:
        counts.append(plural(more_states, "more state"))
    if not counts:
        return []
    verb = "fails" if more_trials + more_states == 1 else "fail"
    return [f"  ({' and '.join(counts)} {verb} {'in the same way' if shown.story else 'for the same reason'})"]

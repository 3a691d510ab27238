"""Puts a finding into lines of text, with its timeline and the command that reproduces it.

This is part of the report stage. All formats share it.
"""

import shlex
import textwrap
from collections.abc import Callable, Sequence

from chaoskit.core.kinds import CAUSES, TITLES
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Finding, Report, Step, Trial
from chaoskit.core.schedule import is_a_sequence
from chaoskit.core.timeline import GAP
from chaoskit.report.excuses import Excuse
from chaoskit.report.layout import UNLIMITED
from chaoskit.targets.catalogue import descriptions

# A function of this type says how to reproduce a finding.
Again = Callable[[Trial, Finding], str]
# These findings have one cause. The first is the example that is shown.
FindingGroup = Sequence[tuple[Trial, Finding]]

_HEADING_WIDTH = 58
_OPERAND_COLUMN = 17
_MAX_OPERAND_WIDTH = 44
_MAX_SHOWN_FILES = 5


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


def title_of(finding: Finding) -> str:
    return title_of_kind(finding.kind)


def title_of_kind(kind: str) -> str:
    """Names the kind of a finding for people. A kind that a user has made up is its own title."""
    return TITLES.get(kind) or descriptions().KINDS.get(kind, kind)


def timeline_lines(steps: Sequence[Step], width: int = UNLIMITED) -> list[str]:
    """Gives the lines of the steps. The notes line up, unless an operand is long. One that does not fit goes below."""
    widest_noted_operand = max((len(step.operand) for step in steps if step.note), default=0)
    operand_width = min(widest_noted_operand, _MAX_OPERAND_WIDTH)
    return [line for step in steps for line in _step_lines(step, operand_width, width)]


def _step_lines(step: Step, operand_width: int, width: int) -> list[str]:
    if step.number is None:
        return [f"  {GAP}" if step.op == GAP else f"  -- {step.op} --"]
    line = f"{step.number:4}  {step.op:10} {step.operand}".rstrip()
    if not step.note:
        return [line]
    noted = (f"{each}  <- {step.note}" for each in (line.ljust(_OPERAND_COLUMN + operand_width), line))
    return next(([each] for each in noted if len(each) <= width), [line, f"{'':{_OPERAND_COLUMN}}<- {step.note}"])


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


def finding_lines(group: FindingGroup, again: Again, excuse: Excuse | None = None, width: int = UNLIMITED) -> list[str]:
    """Shows the group's first finding in full, and counts the others."""
    trial, finding = group[0]
    lines = _heading(f"{excuse.how.upper() if excuse else 'VIOLATION'}  {title_of(finding)}", trial.id, width)
    if trial.invariant:
        lines.append(f"  it must hold that {trial.invariant}")
    lines += [f"    {line}" for line in finding.story] or timeline_lines(finding.timeline, width)
    lines += [line for line in textwrap.indent(finding.detail, "  ").splitlines() if line]
    lines += _count_of_others(group)
    if finding.story and not finding.shrunk:
        lines.append("  (This story is not shrunk. `repro` goes on with that.)")
    if finding.story and finding.timeline:
        lines += ["  In file operations:", *timeline_lines(finding.timeline, width)]
    advice = [*advice_for(group), ("known", excuse.text if excuse else ""), ("again", again(trial, finding))]
    return lines + [f"  {label + ':':8}{text}" for label, text in advice if text]


def _heading(title: str, trial_id: str, width: int) -> list[str]:
    room = width - len(trial_id) - 2
    return [f"{title:{min(_HEADING_WIDTH, room)}}  {trial_id}"] if len(title) <= room else [title, f"  {trial_id}"]


def advice_for(group: FindingGroup) -> list[tuple[str, str]]:
    """Gives what is known of the mistake, each part with its label. A part that is not known is empty."""
    _, finding = group[0]
    # chaoskit 0.1.0 has stored untested advice as the fix of a real fault. Its findings have no fingerprint.
    is_untested = bool(finding.fix) and not (finding.fingerprint or finding.crashes or finding.story)
    files = list(dict.fromkeys(name for _, each in group for name in each.files))
    more = [f"and {len(files) - _MAX_SHOWN_FILES} more"] if len(files) > _MAX_SHOWN_FILES else []
    other_kinds = dict.fromkeys(title_of(each) for _, each in group if each.kind != finding.kind)
    return [
        ("cause", f"{CAUSES[finding.cause]} ({finding.cause})" if finding.cause in CAUSES else "unknown"),
        ("files", ", ".join([*files[:_MAX_SHOWN_FILES], *more]) if len(files) > 1 else ""),
        ("also", "; ".join(other_kinds)),
        ("where", finding.site),
        *(("fix", fix) for fix in _fixes_for(group) if not is_untested),
        ("hint", finding.fix if is_untested else finding.hint),
    ]


def _fixes_for(group: FindingGroup) -> list[str]:
    """A further file has a fix of its own. Its numbers hold only if it is from the same run as the example."""
    (example_trial, example), *others = group
    fixes, covered = [example.fix], set(example.files)
    for trial, finding in others if example.fix and example_trial.is_power_cut else ():
        is_of_the_same_run = trial.fault == example_trial.fault and not is_a_sequence(trial.id)
        if (
            finding.fix
            and finding.cause == example.cause
            and is_of_the_same_run
            and not covered.issuperset(finding.files)
        ):
            fixes.append(finding.fix)
            covered.update(finding.files)
    return list(dict.fromkeys(fixes))[:_MAX_SHOWN_FILES]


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

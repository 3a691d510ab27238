"""Says what holds for a run as a whole: its verdict, and what limits that verdict.

This is part of the report stage. The terminal, Markdown and HTML all print these lines.
"""

from collections import Counter, defaultdict
from typing import get_args

from tabulate import tabulate

from chaoskit.core.pattern import escape, some_paths
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Coverage, DamageResult, Report
from chaoskit.core.schedule import is_a_round
from chaoskit.core.timeline import printable
from chaoskit.report.excuses import Excuses
from chaoskit.report.findings import plural
from chaoskit.report.grid import count_of
from chaoskit.report.layout import UNLIMITED

_MAX_REASONS = 5
_MAX_DAMAGED_FILES = 30
_OBSERVED_RESULTS = ("detected", "harmless", "served")
_VERIFIED_RESULTS = ("accepted", "rejected")
_BAD_RESULTS = ("served", "crashed", "rejected")


def verdict_line(report: Report, excuses: Excuses | None = None) -> str:
    return verdict_lines(report, excuses or Excuses.none(report), UNLIMITED)[0]


def verdict_lines(report: Report, excuses: Excuses, width: int) -> list[str]:
    """The last line always begins with the verdict. What does not fit into it stands just above."""
    parts = [*_trial_counts(report, excuses), *_extent(report)]
    for count in range(len(parts), 0, -1):
        last = f"{excuses.verdict.upper()}: {'; '.join(parts[:count])} ({report.wall_s:.1f} s)"
        if len(last) <= width:
            break
    return [f"{'; '.join(parts[count:])}.", last] if parts[count:] else [last]


def _trial_counts(report: Report, excuses: Excuses) -> list[str]:
    trials = report.trials
    if not trials:
        return ["no trial ran"]
    parts = [f"{count_of('pass', trials)} of {plural(len(trials), 'trial')} passed"]
    if failed := count_of("violation", trials):
        findings = excuses.findings_of(report)
        parts.append(f"{failed} failed, in {plural(len(findings), 'finding')}")
        if known := Counter(each.excuse.how for each in findings if each.excuse):
            parts.append(", ".join(f"{plural(count, 'finding')} {how}" for how, count in known.items()))
    if inconclusive := count_of("inconclusive", trials):
        parts.append(f"{inconclusive} inconclusive")
    if allowed := count_of("pass", (trial for trial in trials if trial.finding)):
        parts.append(f"{allowed} passed only by --allow")
    return parts


def _extent(report: Report) -> list[str]:
    """Says how much was checked, and what was left out."""
    parts = []
    if states := _crash_states(report):
        share = "which is all" if states.complete else "not all"
        parts.append(f"{plural(states.checked, 'crash state')} checked, {share}")
    shard, shard_count = report.request.shard
    if shard_count > 1:
        parts.append(f"only shard {shard}/{shard_count}")
    if report.untried:
        parts.append(f"{plural(report.untried, 'point')} untried")
    if any(trial.diagnostic for trial in report.trials):
        parts.append("diagnostic, with the load gates scaled down")
    return parts


def _crash_states(report: Report) -> Coverage | None:
    coverages = [trial.states for trial in report.trials if trial.states]
    return sum(coverages, Coverage(complete=not report.untried)) if coverages else None


def remarks(report: Report) -> list[str]:
    """Lists what came of damage, what did not apply, what was inconclusive, the warnings, and what was covered."""
    warnings = [f"warning: {warning}" for warning in report.warnings]
    return [
        *damage_lines(report),
        *exploration_lines(report),
        *_not_applicable(report),
        *inconclusive_lines(report),
        *warnings,
        *watched_lines(report),
        *ignored_lines(report),
        *coverage_lines(report),
    ]


def damage_lines(report: Report) -> list[str]:
    """Says for each file what has come of damaging it at rest."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for trial in report.trials:
        if trial.damaged:
            counts[trial.damaged.path][trial.damaged.result] += 1
    seen = {result for by_result in counts.values() for result in by_result}
    usual = _VERIFIED_RESULTS if seen.intersection(_VERIFIED_RESULTS) else _OBSERVED_RESULTS
    columns = [result for result in get_args(DamageResult) if result in usual or result in seen]
    worst_first = sorted(counts, key=lambda path: (-sum(counts[path][each] for each in _BAD_RESULTS), path))
    rows = [[escape(path), *(counts[path][result] for result in columns)] for path in worst_first[:_MAX_DAMAGED_FILES]]
    if others := worst_first[_MAX_DAMAGED_FILES:]:
        rows.append(
            [plural(len(others), "more file"), *(sum(counts[path][each] for path in others) for each in columns)]
        )
    return [*tabulate(rows, ["damaged file", *columns], disable_numparse=[0]).splitlines(), ""] if rows else []


def exploration_lines(report: Report) -> list[str]:
    rounds = [trial for trial in report.trials if is_a_round(trial.id)]
    if not rounds:
        return []
    figures = ("operation", "fault", "restart")
    totals = [plural(sum(int(trial.measures.get(f"{each}s", 0)) for trial in rounds), each) for each in figures]
    totals.append(plural(sum(trial.states.checked for trial in rounds if trial.states), "crash state"))
    return [f"explored: {count_of('pass', rounds)} of {plural(len(rounds), 'round')} passed; {', '.join(totals)}."]


def watched_lines(report: Report) -> list[str]:
    paths = ", ".join(map(escape, report.watched))
    return [f"watched: {paths}, in a private copy. Each counts as its own disk."] if paths else []


def ignored_lines(report: Report) -> list[str]:
    if not isinstance(report.request, CheckRequest) or not report.request.ignore:
        return []
    changed = some_paths(report.ignored) or "no file that the program changes"
    return [f"ignored: {changed} (--ignore {printable(' '.join(report.request.ignore))})."]


def coverage_lines(report: Report) -> list[str]:
    """Says which kills were derived, and then in one line how much was tried and what was left."""
    lines = []
    if derived := sum(trial.derived for trial in report.trials):
        lines.append(
            f"derived: {plural(derived, 'kill')} from the clean run, with no SIGKILL. --real-kills sends each."
        )
    # Scenarios and rounds have no classes, and say themselves what they have covered.
    if (extent := report.extent) and (extent.classes or extent.untried or isinstance(report.request, CheckRequest)):
        states = _crash_states(report)
        covered = [f"{extent.classes_tried} of {extent.classes} {'class' if extent.classes == 1 else 'classes'} tried"]
        if extent.acks:
            covered.append(f"{extent.acks_checked} of {plural(extent.acks, 'acknowledgement')} checked")
        left = [f"{count} {fault}" for fault, count in extent.untried.items()]
        if left:
            left = [f"{', '.join(left)} untried"]
        if states:
            covered.append(plural(states.checked, "crash state"))
            if any(trial.states and not trial.states.complete for trial in report.trials):
                left.append("further crash states")
        sequences = sum(trial.sequences for trial in report.trials)
        if sequences or report.request.depth > 1:
            covered.append(plural(sequences, "sequence"))
        lines.append(f"coverage: {', '.join(covered)}; left: {', and '.join(left) or 'nothing'}.")
    return lines


def _not_applicable(report: Report) -> list[str]:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in report.not_applicable.items():
        names_by_reason.setdefault(reason, []).append(name)
    return [f"n/a  {', '.join(names)}: {reason}" for reason, names in names_by_reason.items()]


def inconclusive_lines(report: Report) -> list[str]:
    """Gives the reasons of the run as a whole, and then those of its trials, each reason once."""
    ids_by_reason: dict[str, list[str]] = {}
    for trial in report.trials:
        if trial.verdict == "inconclusive":
            ids_by_reason.setdefault(trial.reason, []).append(trial.id)
    texts = list(report.reasons)
    for reason, (first, *others) in list(ids_by_reason.items())[:_MAX_REASONS]:
        trials = f"{first} and {len(others)} more" if others else first
        texts.append(f"{trials}: {reason}")
    if len(ids_by_reason) > _MAX_REASONS:
        texts.append(f"for {plural(len(ids_by_reason) - _MAX_REASONS, 'more reason')}, which --json lists")
    return ["INCONCLUSIVE  " + text.replace("\n", "\n  ") for text in texts]

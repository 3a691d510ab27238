"""Says what holds for a run as a whole: its verdict, and what limits that verdict.

This is part of the report stage. The terminal, Markdown and HTML all print these lines.
"""

from chaoskit.core.result import Coverage, Report, grouped_findings
from chaoskit.report.findings import plural
from chaoskit.report.grid import count_of

_MAX_REASONS = 5


def verdict_line(report: Report) -> str:
    parts = [*_trial_counts(report), *_extent(report)]
    return f"{report.verdict.upper()}: {'; '.join(parts)} ({report.wall_s:.1f} s)"


def _trial_counts(report: Report) -> list[str]:
    trials = report.trials
    if not trials:
        return ["no trial ran"]
    parts = [f"{count_of('pass', trials)} of {plural(len(trials), 'trial')} passed"]
    if failed := count_of("violation", trials):
        parts.append(f"{failed} failed, in {plural(len(grouped_findings(trials)), 'finding')}")
    if inconclusive := count_of("inconclusive", trials):
        parts.append(f"{inconclusive} inconclusive")
    if allowed := count_of("pass", (trial for trial in trials if trial.finding)):
        parts.append(f"{allowed} passed only by --allow")
    return parts


def _extent(report: Report) -> list[str]:
    """Says how much was checked, and what was left out."""
    parts = []
    if coverages := [trial.states for trial in report.trials if trial.states]:
        states = sum(coverages, Coverage(complete=not report.untried))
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


def remarks(report: Report) -> list[str]:
    """Lists what did not apply, what was inconclusive, and the warnings."""
    warnings = [f"warning: {warning}" for warning in report.warnings]
    return [*_not_applicable(report), *_inconclusive(report), *warnings]


def _not_applicable(report: Report) -> list[str]:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in report.not_applicable.items():
        names_by_reason.setdefault(reason, []).append(name)
    return [f"n/a  {', '.join(names)}: {reason}" for reason, names in names_by_reason.items()]


def _inconclusive(report: Report) -> list[str]:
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

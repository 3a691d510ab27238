"""Shrinks failing sequences to the fewest faults, once their trials are made.

A sequence is tried only if its first fault alone does no harm. So it remains to see whether its last fault alone shows
the same. The sweep has tried that too, and if so, the sequence adds nothing and is left out.
"""

from collections.abc import Iterable

from chaoskit.core.grouping import group_of
from chaoskit.core.result import Finding, Trial
from chaoskit.core.schedule import is_a_sequence, last_of
from chaoskit.sweep import verdict


class SingleFaults:
    """What the trials with one fault have found."""

    def __init__(self, trials: Iterable[Trial]) -> None:
        failed = [trial for trial in trials if trial.verdict == "violation" and not is_a_sequence(trial.id)]
        self._groups = {(group_of(trial, finding), finding.kind) for trial in failed for finding in trial.findings}
        self._kinds = {(trial.id, finding.kind, finding.cause) for trial in failed for finding in trial.findings}

    def rest_of(self, trial: Trial) -> Trial | None:
        """Gives a sequence's trial without the findings that one fault shows too, or None if that leaves none."""
        if not is_a_sequence(trial.id):
            return trial
        return verdict.without_findings(trial, [each for each in trial.findings if self._shows(trial, each)])

    def _shows(self, trial: Trial, finding: Finding) -> bool:
        has_the_cause = bool(finding.cause) and (group_of(trial, finding), finding.kind) in self._groups
        return has_the_cause or (last_of(trial.id), finding.kind, finding.cause) in self._kinds

"""Gives a finding a name that survives unrelated changes to the program. The baseline of known findings uses it.

A fingerprint is made of the kind, the cause and the file, with no number of a point or a step in it. So a finding
keeps it when a write is added before it, and a worse state or another mistake at the same point gets another.
"""

import hashlib
import json

from chaoskit.core.grouping import lacks_file_sync
from chaoskit.core.result import Finding, Trial
from chaoskit.core.schedule import is_a_round

_DIGITS = 12


def fingerprints_in(trial: Trial, finding: Finding) -> dict[str, str]:
    """Gives one for each file that the mistake is made with, and that file. The first is the finding's own."""
    # To acknowledge before a sync is another mistake than to rename before it, but the rest differ by luck alone.
    is_a_reordering = lacks_file_sync(finding) and finding.cause != "ack-before-sync"
    cause = "writes-reordered" if is_a_reordering else finding.cause
    subjects = finding.files or [finding.group_key]
    return {_digest(finding.kind, cause, subject, _scope_of(trial, finding)): subject for subject in subjects}


def _scope_of(trial: Trial, finding: Finding) -> str:
    """A case script names no cause and no file, so its finding is known by its scenario or its phase."""
    if trial.invariant:
        return "" if is_a_round(trial.id) else trial.id
    return "" if finding.cause or finding.files else trial.phase or ""


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:_DIGITS]

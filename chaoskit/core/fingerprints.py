"""Gives a finding a name that survives unrelated changes to the program. The baseline of known findings uses it.

A fingerprint is made of the kind, the cause and the file, with no number of a point or a step in it. So a finding
keeps it when a write is added before it, and a worse state or another mistake at the same point gets another.
"""

import hashlib
import json

from chaoskit.core.grouping import lacks_file_sync
from chaoskit.core.result import Finding
from chaoskit.core.schedule import is_a_round

_DIGITS = 12


def fingerprints_of(finding: Finding, scenario: str = "") -> dict[str, str]:
    """Gives one for each file that the mistake is made with, and that file. The first is the finding's own."""
    # To acknowledge before a sync is another mistake than to rename before it, but the rest differ by luck alone.
    is_a_reordering = lacks_file_sync(finding) and finding.cause != "ack-before-sync"
    cause = "writes-reordered" if is_a_reordering else finding.cause
    subjects = finding.files or [finding.group_key]
    return {_digest(finding.kind, cause, subject, scenario): subject for subject in subjects}


def scenario_of(trial_id: str, invariant: str) -> str:
    """Each scenario asserts something of its own. The rounds of exploration differ only in their seeds."""
    return trial_id if invariant and not is_a_round(trial_id) else ""


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:_DIGITS]

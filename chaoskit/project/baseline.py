"""The file of accepted findings, which `suite --accept` writes and a project commits.

It has an entry for each fingerprint. The kind, the cause and the file are there for whoever reviews a change to it.
"""

import datetime
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from chaoskit.core.errors import UsageError
from chaoskit.core.fingerprints import fingerprints_in
from chaoskit.core.result import Report
from chaoskit.project import records, stored

BASELINE_FILE = Path("chaoskit-baseline.json")
VERSION = 1
_MAX_BYTES = 16 << 20
_DECIDING_OPTIONS = (
    *("model", "block_bytes", "depth", "reads", "again", "phases", "scenarios"),
    *("verify", "observe", "ack", "promise", "per_file", "allow", "ignore"),
)


class Entry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    of: str  # This is the name of a check or target.
    fingerprint: Annotated[str, Meta(pattern=r"^[0-9a-f]{12}\Z")]
    kind: str = ""
    cause: str = ""
    file: str = ""
    seen_at: str = ""  # This trial has shown the finding when it was accepted. Its number may have changed since.
    settings: str = ""  # This is a digest of the options that decide what that run could find.
    reason: Annotated[str, Meta(pattern=r"\S")]
    accepted: datetime.date


class Baseline(Struct, frozen=True, forbid_unknown_fields=True):
    version: int
    findings: list[Entry]

    def of(self, label: str) -> dict[str, Entry]:
        return {entry.fingerprint: entry for entry in self.findings if entry.of == label}


def load() -> Baseline:
    """Reads the file in the working directory, or gives an empty baseline if there is none."""
    if not BASELINE_FILE.exists():
        return Baseline(VERSION, [])
    try:
        if BASELINE_FILE.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES >> 20} MiB")
        record = json.loads(BASELINE_FILE.read_bytes())
        version = record.get("version") if isinstance(record, dict) else None
        if isinstance(version, int) and version != VERSION:
            raise ValueError(f"it has version {version}, and this chaoskit reads {VERSION}")
        return msgspec.convert(record, Baseline)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{BASELINE_FILE}: {getattr(error, 'strerror', error)}.") from None


def replace_file(old: Baseline, new: Baseline) -> str:
    """Writes the new baseline, and says what has changed. It is sorted, so that two people's changes merge."""
    before, after = ({(entry.of, entry.fingerprint) for entry in each.findings} for each in (old, new))
    added, removed = after - before, before - after
    if set(old.findings) == set(new.findings):
        return f"There is nothing new to accept, so {BASELINE_FILE} is not written."
    in_order = Baseline(VERSION, sorted(new.findings, key=lambda entry: (entry.of, entry.file, entry.fingerprint)))
    records.write_atomically(BASELINE_FILE, json.dumps(msgspec.to_builtins(in_order), indent=2) + "\n", mode=0o644)
    return f"{BASELINE_FILE}: {len(added)} accepted, and {len(removed)} fixed and taken out. Commit this file."


def settings_of(report: Report) -> str:
    return stored.digest([getattr(report.request, name, None) for name in _DECIDING_OPTIONS])[:12]


def entries_for(report: Report, reason: str, today: datetime.date) -> Iterator[Entry]:
    """A state that the budget has left unexplained gets no entry, since any other such state would match that."""
    seen = set()
    for trial in (trial for trial in report.trials if trial.verdict == "violation"):
        for finding in trial.findings:
            if finding.crashes and not finding.cause and finding.hint:
                continue
            for fingerprint, file in fingerprints_in(trial, finding).items():
                if fingerprint not in seen:
                    seen.add(fingerprint)
                    yield Entry(
                        of=report.request.label,
                        fingerprint=fingerprint,
                        kind=finding.kind,
                        cause=finding.cause,
                        file=file,
                        seen_at=trial.id,
                        settings=settings_of(report),
                        reason=reason,
                        accepted=today,
                    )

"""Writes reports and sign-offs as JSON, and reads them back. This comes after the pipeline, and keeps its result.

A stored document ends in a seal, which is a digest of all the rest. The seal shows an edit. It is no signature.

A seal is checked against the JSON as it was read, and never against a struct that is encoded again. A struct may have
gained fields since the file was written, and the file would then look edited.
"""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from chaoskit.core.errors import UsageError
from chaoskit.core.result import SCHEMA, Finding, Report, Step, Trial

MAX_REPORT_BYTES = 256 << 20
Document = TypeVar("Document")


def digest(value: object) -> str:
    """Gives the SHA-256 digest of a JSON value. The order of its keys does not matter."""
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def sealed(document: msgspec.Struct) -> dict[str, Any]:
    """Gives the JSON value of a document that is about to be written, with a new seal."""
    record: dict[str, Any] = msgspec.to_builtins(document)
    record.pop("seal", None)
    return record | {"seal": digest(record)}


def encode(document: msgspec.Struct) -> str:
    # Unlike msgspec's encoder, the standard library's can write a command's arguments that are not UTF-8.
    return json.dumps(sealed(document), indent=1) + "\n"


def load(path: Path) -> Report:
    """Reads a report. Its `seal` is empty if the file has been edited."""
    report = read(path, Report, "report")
    return replace(report, trials=[migrated(trial) for trial in report.trials])


def require_intact(report: Report) -> None:
    """Refuses an edited report as the source of a new one, because the new one's seal would hide the edit."""
    if not report.seal:
        raise UsageError("the report has been edited since chaoskit wrote it, so no new one is made from it.")


def read(path: Path, kind: type[Document], what: str) -> Document:
    """Reads a document, which errors call `what`. Its `seal` is empty if the file has been edited."""
    try:
        record = _read_record(path)
        seal = record.pop("seal", None)
        record["seal"] = seal if seal == digest(record) else ""
        return msgspec.convert(record, kind)
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {error.strerror}.") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"cannot read the {what} {path}: {error}.") from None


def _read_record(path: Path) -> dict[str, Any]:
    """Raises ValueError unless the file holds a JSON object of the schema that this chaoskit reads."""
    record = json.loads(_read_bounded(path))
    if not isinstance(record, dict) or "schema" not in record:
        raise ValueError("it has no schema. Give a file that chaoskit has written")
    if record["schema"] != SCHEMA:
        raise ValueError(f"it has schema {record['schema']!r}, and this chaoskit reads {SCHEMA}. Upgrade chaoskit")
    return record


def _read_bounded(path: Path) -> bytes:
    too_large = ValueError(f"it is larger than {MAX_REPORT_BYTES >> 20} MiB")
    with path.open("rb") as file:
        if path.stat().st_size > MAX_REPORT_BYTES:
            raise too_large
        # A pipe or a device tells no size, so the read has a limit too.
        data = file.read(MAX_REPORT_BYTES + 1)
    if len(data) > MAX_REPORT_BYTES:
        raise too_large
    return data


# Migration. chaoskit 0.1.0 stored no `Step.lost`, and marked a lost step only by beginning its note with one of these
# texts. They describe files that exist, so they must not follow any later change to the wording of notes.
_LOST_NOTES_OF_0_1_0 = ("not on disk", "only partly on disk")


def migrated(trial: Trial) -> Trial:
    """Sets `lost` in the steps of a trial that chaoskit 0.1.0 has stored in a report or a journal."""
    return replace(
        trial,
        finding=_migrated_finding(trial.finding) if trial.finding else None,
        more_findings=[_migrated_finding(finding) for finding in trial.more_findings],
        timeline=_migrated_steps(trial.timeline) if trial.timeline is not None else None,
        context=_migrated_steps(trial.context),
    )


def _migrated_finding(finding: Finding) -> Finding:
    return replace(finding, timeline=_migrated_steps(finding.timeline))


def _migrated_steps(steps: Sequence[Step]) -> list[Step]:
    return [replace(step, lost=True) if step.note.startswith(_LOST_NOTES_OF_0_1_0) else step for step in steps]

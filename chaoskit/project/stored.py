"""The JSON form of a report. Its seal is a digest of the rest, which shows an edit; it is no signature."""

import hashlib
import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from chaoskit.core.errors import UsageError
from chaoskit.core.result import SCHEMA, Report

MAX_REPORT_BYTES = 256 << 20
Document = TypeVar("Document")


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def sealed(document: msgspec.Struct) -> dict[str, Any]:
    record: dict[str, Any] = msgspec.to_builtins(document)
    record.pop("seal", None)
    return record | {"seal": digest(record)}


def encode(document: msgspec.Struct) -> str:
    """The standard library's encoder, which keeps arguments that are not UTF-8."""
    return json.dumps(sealed(document), indent=1) + "\n"


def read(path: Path, kind: type[Document], what: str) -> Document:
    """Its `seal` is empty if it has been edited."""
    try:
        with path.open("rb") as file:
            if (
                path.stat().st_size > MAX_REPORT_BYTES
                or len(text := file.read(MAX_REPORT_BYTES + 1)) > MAX_REPORT_BYTES
            ):
                raise UsageError(f"it is larger than {MAX_REPORT_BYTES >> 20} MiB")
        record = json.loads(text)
        if not isinstance(record, dict) or "schema" not in record:
            raise UsageError("it has no schema. Give a file that chaoskit has written")
        if record["schema"] != SCHEMA:
            raise UsageError(f"it has schema {record['schema']!r}, and this chaoskit reads {SCHEMA}. Upgrade chaoskit")
        seal = record.pop("seal", None)
        return msgspec.convert(record | {"seal": seal if seal == digest(record) else ""}, kind)
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"cannot read the {what} {path}: {getattr(error, 'strerror', error)}.") from None


def load(path: Path) -> Report:
    return read(path, Report, "report")

"""The runs under .chaoskit/: a report for each that has ended, and a journal for each that has not."""

import fcntl
import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from chaoskit.core.errors import UsageError
from chaoskit.core.request import RunRequest
from chaoskit.core.result import SCHEMA, Report, Trial
from chaoskit.project import stored

HOME = Path(".chaoskit")
RUNS = HOME / "runs"
MAX_RUNS, MAX_BYTES = 2000, 1 << 30


def _sync(directory: Path) -> None:
    fd = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _publish(path: Path, text: str) -> None:
    fd, temporary = tempfile.mkstemp(suffix=".tmp", prefix=".", dir=path.parent)
    try:
        with open(fd, "w") as file:
            file.write(text)
            file.flush()
            os.fsync(fd)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
    _sync(path.parent)


def make_home() -> Path:
    if not (HOME / ".gitignore").exists() or not RUNS.is_dir():
        RUNS.mkdir(parents=True, exist_ok=True)
        _sync(HOME.parent)
        _publish(HOME / ".gitignore", "*\n")
    return HOME


def _stem(report: Report) -> str:
    """Names sort by time, and end in what was run, so that quick runs do not push out the nightly ones."""
    profile = report.request.profile if isinstance(report.request, RunRequest) else ""
    kind = stored.digest([report.request.label, profile, report.request.suite])[:8]
    return f"{report.started:%Y%m%dT%H%M%S.%f}-{report.request.shard[0]}-{kind}"


def _all(suffix: str = "(json|journal)") -> list[Path]:
    return sorted(path for path in RUNS.glob("*") if re.fullmatch(rf"[0-9T.-]+-[0-9a-f]{{8}}\.{suffix}", path.name))


def finished() -> list[Path]:
    return _all("json")


def last() -> Path:
    if not (paths := finished()):
        raise UsageError("no run is recorded in this directory. Name a report that was written with --json.")
    return paths[-1]


def newest_of(subjects: Sequence[str]) -> list[Path]:
    """Each subject's last run in the nightly suite, with all its shards. Without subjects, the last run."""
    newest = stored.load(last()).request
    chosen: dict[tuple[str, int], Path] = {}
    counts: dict[str, int] = {}
    for path in reversed(finished()):
        request = stored.load(path).request
        is_wanted = (
            request.label in subjects and request.suite == "nightly" if subjects else request.label == newest.label
        )
        if is_wanted and counts.setdefault(request.label, request.shard[1]) == request.shard[1]:
            chosen.setdefault((request.label, request.shard[0]), path)
        if len(counts) >= max(1, len(subjects)) and len(chosen) == sum(counts.values()):
            break
    return list(chosen.values()) or [last()]


def save(report: Report, keep_runs: int) -> None:
    make_home()
    _publish(RUNS / f"{_stem(report)}.json", stored.encode(report))
    (RUNS / f"{_stem(report)}.journal").unlink(missing_ok=True)
    counts: dict[str, int] = {}
    total_bytes = 0
    for number, path in enumerate(reversed(_all())):
        with suppress(FileNotFoundError):  # another run is pruning too
            counts[path.stem[-8:]] = count = counts.get(path.stem[-8:], 0) + 1
            total_bytes += path.stat().st_size
            if number and (count > keep_runs or number >= MAX_RUNS or total_bytes > MAX_BYTES):
                path.unlink()


class Journal:
    """A line for the run, and one for each trial. Its writer holds a lock on it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    @staticmethod
    def begin(report: Report) -> "Journal":
        make_home()
        journal = Journal((RUNS / f"{_stem(report)}.journal").open("ab", buffering=0))
        journal.add(report)
        return journal

    def add(self, entry: Report | Trial) -> None:
        self._file.write(b"\n" + json.dumps(msgspec.to_builtins(entry)).encode())  # so a torn line stays alone

    def discard(self) -> None:
        Path(self._file.name).unlink(missing_ok=True)

    def close(self) -> None:
        self._file.close()


def interrupted() -> Iterator[tuple[Report, Path]]:
    """The newest first, each with the trials that it has finished. Those that still run are left out."""
    for path in reversed(_all("journal")):
        with suppress(OSError, ValueError, IndexError, msgspec.ValidationError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            head, *lines = file.read(stored.MAX_REPORT_BYTES).split(b"\n")[1:]
            report = msgspec.convert(json.loads(head), Report)
            for line in lines:
                with suppress(ValueError, msgspec.ValidationError):
                    report.trials.append(msgspec.convert(json.loads(line), Trial))
            fcntl.flock(file, fcntl.LOCK_UN)
            report.reasons.append("it was interrupted.")
            if report.schema == SCHEMA and not path.with_suffix(".json").exists():
                yield report, path

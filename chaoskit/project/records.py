"""Keeps the runs of this directory under .chaoskit/runs/, for `repro`, `--resume`, `report` and `signoff`.

While the pipeline works, a run has a journal, which gains a line with each trial. When the run ends, its report takes
the journal's place. So a journal that no process holds is that of an interrupted run.
"""

import datetime
import fcntl
import json
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from chaoskit.core.errors import UsageError
from chaoskit.core.request import RunRequest
from chaoskit.core.result import SCHEMA, Provenance, Report, Trial
from chaoskit.project import stored

HOME = Path(".chaoskit")
RUNS = HOME / "runs"
# Old runs are removed beyond these limits, whatever chaoskit.toml asks to keep.
MAX_RUNS = 2000
MAX_BYTES = 1 << 30

_REPORT = ".json"
_JOURNAL = ".journal"
_SERIES_DIGITS = 8
_STEM = re.compile(rf"[0-9T.-]+-[0-9a-f]{{{_SERIES_DIGITS}}}")


def make_home() -> Path:
    """Makes .chaoskit/ if it is not there, and keeps it out of git."""
    if not (HOME / ".gitignore").exists() or not RUNS.is_dir():
        RUNS.mkdir(parents=True, exist_ok=True)
        _sync_directory(HOME.parent)
        write_atomically(HOME / ".gitignore", "*\n")
    return HOME


def _path_of(report: Report, suffix: str) -> Path:
    """A file is named TIME-SHARD-SERIES, so the names sort by time.

    A series is the runs of one check or target in one profile. Each series is pruned by itself, so that many quick runs
    do not push out the nightly ones.
    """
    request = report.request
    profile = request.profile if isinstance(request, RunRequest) else ""
    series = stored.digest([request.label, profile, request.suite])[:_SERIES_DIGITS]
    # A merged report has the time of its first shard, whose record a sign-off may name.
    shard = 0 if report.shard_count > 1 else request.shard[0]
    return RUNS / f"{report.started:%Y%m%dT%H%M%S.%f}-{shard}-{series}{suffix}"


def _series_of(path: Path) -> str:
    return path.stem[-_SERIES_DIGITS:]


def _oldest_first(*suffixes: str) -> list[Path]:
    """Lists the files that chaoskit has named. Any other file in the directory is neither read nor removed."""
    return sorted(path for path in RUNS.glob("*") if path.suffix in suffixes and _STEM.fullmatch(path.stem))


def finished() -> list[Path]:
    """Lists the recorded reports, oldest first."""
    return _oldest_first(_REPORT)


def finished_since(first_day: datetime.date, warn: Callable[[str], None]) -> list[Report]:
    """A record that can't be read is passed over with a warning, so that it does not hide the others."""
    reports = []
    for path in finished():
        # A record's name begins with its date.
        if path.name >= f"{first_day:%Y%m%d}":
            try:
                reports.append(stored.load(path))
            except UsageError as error:
                warn(str(error))
    return reports


def last() -> Path:
    paths = finished()
    if not paths:
        raise UsageError("no run is recorded in this directory. Name a report that was written with --json.")
    return paths[-1]


def newest_of(labels: Sequence[str]) -> list[Path]:
    """Gives the reports to sign off: each label's last run in the nightly suite, with all its shards.

    Without labels, it gives the last run of any kind with its shards. If no label has a nightly run, it gives their
    last runs in any suite, or else the last report.
    """
    if not labels:
        return _newest_of({stored.load(last()).request.label}, lambda _: True)
    nightly = _newest_of(set(labels), lambda suite: suite == "nightly")
    return nightly or _newest_of(set(labels), bool) or [last()]


def _newest_of(wanted: set[str], is_wanted_suite: Callable[[str], bool]) -> list[Path]:
    newest: dict[tuple[str, int], Path] = {}
    shard_counts: dict[str, int] = {}
    for path in reversed(finished()):
        request = stored.load(path).request
        if request.label not in wanted or not is_wanted_suite(request.suite):
            continue
        shard, shard_count = request.shard
        # A label's newest report says how many shards to look for. One that was split otherwise is of an older run.
        shard_counts.setdefault(request.label, shard_count)
        if shard_count == shard_counts[request.label]:
            newest.setdefault((request.label, shard), path)
        if shard_counts.keys() == wanted and len(newest) == sum(shard_counts.values()):
            break
    return list(newest.values())


def save(report: Report, keep_runs: int) -> None:
    """Records the report in place of its journal, and keeps the newest `keep_runs` files of each series."""
    make_home()
    path = _path_of(report, _REPORT)
    # A report that an earlier chaoskit recorded would get another seal if it were written again with today's fields,
    # and a sign-off that holds the first seal would then call it edited.
    if not _is_already_saved(path, report):
        write_atomically(path, stored.encode(report))
    _path_of(report, _JOURNAL).unlink(missing_ok=True)
    _prune(keep_runs)


def _is_already_saved(path: Path, report: Report) -> bool:
    try:
        return stored.load(path) == report
    except UsageError:
        return False


def _prune(keep_runs: int) -> None:
    """Removes the files that are beyond a limit. The newest one always stays."""
    seen_by_series: Counter[str] = Counter()
    total_bytes = 0
    for newer_files, path in enumerate(reversed(_oldest_first(_REPORT, _JOURNAL))):
        series = _series_of(path)
        seen_by_series[series] += 1
        # Another run may be pruning at the same time.
        with suppress(FileNotFoundError):
            total_bytes += path.stat().st_size
            is_beyond_limit = seen_by_series[series] > keep_runs or newer_files >= MAX_RUNS or total_bytes > MAX_BYTES
            if is_beyond_limit and newer_files > 0:
                path.unlink()


def write_atomically(path: Path, text: str, mode: int | None = None) -> None:
    """After a crash the file is either whole or as it was before. Once this returns, it is on disk."""
    fd, temporary = tempfile.mkstemp(suffix=".tmp", prefix=".", dir=path.parent)
    try:
        with open(fd, "w") as file:
            file.write(text)
            file.flush()
            if mode is not None:
                os.fchmod(fd, mode)
            os.fsync(fd)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
    _sync_directory(path.parent)


def _sync_directory(directory: Path) -> None:
    fd = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


class Journal:
    """The journal of a run that is under way: a line of JSON for the run, one for its files, and one for each trial.

    The writer holds a lock on the file, which tells readers that the run is still alive.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    @staticmethod
    def begin(report: Report) -> "Journal":
        make_home()
        journal = Journal(_path_of(report, _JOURNAL).open("ab", buffering=0))
        journal.add(report)
        return journal

    def add(self, entry: Report | Provenance | Trial) -> None:
        # The newline comes first, so that an entry that a crash has torn cannot spoil the one after it.
        self._file.write(b"\n" + json.dumps(msgspec.to_builtins(entry)).encode())

    def discard(self) -> None:
        Path(self._file.name).unlink(missing_ok=True)

    def close(self) -> None:
        self._file.close()


class InterruptedRun(Report):
    """A report that was read from a journal. It holds only the trials that had finished."""


def interrupted() -> Iterator[tuple[InterruptedRun, Path]]:
    """Yields each interrupted run with its journal, newest first."""
    for path in reversed(_oldest_first(_JOURNAL)):
        try:
            run = _read_journal(path)
        except (OSError, ValueError, msgspec.ValidationError):
            # The run is still alive, or its journal is gone or has no whole first line.
            continue
        # A run may have died after it saved its report and before it removed its journal.
        has_finished = path.with_suffix(_REPORT).exists()
        if run.schema == SCHEMA and not has_finished:
            yield run, path


def _read_journal(path: Path) -> InterruptedRun:
    """Raises OSError if the journal's writer still holds its lock."""
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        _, run_line, *trial_lines = file.read(stored.MAX_REPORT_BYTES).split(b"\n")
    run = msgspec.convert(json.loads(run_line), InterruptedRun)
    trials = list(run.trials)
    for line in trial_lines:
        # A torn line is skipped, so `--resume` makes that trial again.
        with suppress(ValueError, msgspec.ValidationError):
            entry = msgspec.convert(json.loads(line), dict[str, object])
            if "files" in entry:
                files = run.provenance.files | msgspec.convert(entry, Provenance).files
                run = replace(run, provenance=replace(run.provenance, files=files))
            else:
                trials.append(msgspec.convert(entry, Trial))
    return replace(
        run, trials=[stored.migrated(trial) for trial in trials], reasons=[*run.reasons, "it was interrupted."]
    )

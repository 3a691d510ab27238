"""Counts incidents in a store's timestamped logs."""

import datetime
import glob
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from chaoskit.core.errors import UsageError
from chaoskit.project.config import Incident, Logs


@dataclass
class Tally:
    by_night: dict[datetime.date | None, Counter[str]] = field(default_factory=dict)  # None: in undated lines
    undated_lines: int = 0


def _time_of(line: str, logs: Logs) -> datetime.datetime | None:
    """A time without a zone is local."""
    if found := re.search(logs.time_pattern, line):
        with suppress(ValueError, OverflowError):
            parse = datetime.datetime
            time = parse.strptime(found[0], logs.time_format) if logs.time_format else parse.fromisoformat(found[0])
            return time.astimezone(datetime.UTC)
    return None


def _lines(patterns: Sequence[str]) -> Iterator[str]:
    matches = {pattern: glob.glob(glob.escape(pattern)) or glob.glob(pattern) for pattern in patterns}
    for pattern in (pattern for pattern, paths in matches.items() if not paths):
        raise UsageError(f"no log matches {pattern!r}.")
    for path in sorted({path for paths in matches.values() for path in paths}):
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as log:
                yield from (line for line in log if line.strip())
        except OSError as error:
            raise UsageError(f"cannot read the log {path}: {error.strerror}.") from None


def _is_one(incident: Incident, line: str) -> bool:
    if not (found := re.search(incident.pattern, line)) or incident.over is None:
        return bool(found)
    try:
        return float(found[1] or "") > incident.over
    except ValueError:
        return True


def count(logs: Logs, patterns: Sequence[str]) -> Tally:
    tally = Tally()
    times: dict[str, list[datetime.datetime]] = {name: [] for name in logs.incidents}
    for line in _lines(patterns):
        time = _time_of(line, logs)
        tally.undated_lines += time is None
        for name in (name for name, incident in logs.incidents.items() if _is_one(incident, line)):
            times[name].append(time) if time else tally.by_night.setdefault(None, Counter()).update([name])
    for name, found in times.items():
        within_s, ordered = logs.incidents[name].within, sorted(found)
        for previous, time in zip([None, *ordered], ordered, strict=False):
            if within_s is None or (previous and (time - previous).total_seconds() <= within_s):
                tally.by_night.setdefault(time.date(), Counter())[name] += 1
    return tally

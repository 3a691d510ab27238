"""Counts the incidents of each night in a store's own logs. chaoskit.toml says which lines are incidents.

This stands apart from the pipeline: `chaoskit report` shows the counts beside the runs of the same nights.
"""

import datetime
import glob
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from chaoskit.core.errors import UsageError
from chaoskit.project.config import Incident, Logs


@dataclass
class Tally:
    # A night is a date in UTC. The incidents in lines without a time are counted under None.
    by_night: dict[datetime.date | None, Counter[str]] = field(default_factory=dict)
    undated_lines: int = 0

    def add(self, night: datetime.date | None, incident_name: str) -> None:
        self.by_night.setdefault(night, Counter())[incident_name] += 1


def count(logs: Logs, patterns: Sequence[str]) -> Tally:
    """Counts the incidents in the files that the patterns name."""
    tally = Tally()
    times: dict[str, list[datetime.datetime]] = {name: [] for name in logs.incidents}
    for line in _lines(patterns):
        time = _time_of(line, logs)
        names = [name for name, incident in logs.incidents.items() if _line_matches(line, incident)]
        if time is None:
            tally.undated_lines += 1
            for name in names:
                tally.add(None, name)
        else:
            for name in names:
                times[name].append(time)
    for name, incident in logs.incidents.items():
        for time in _times_that_count(incident, times[name]):
            tally.add(time.date(), name)
    return tally


def _lines(patterns: Sequence[str]) -> Iterator[str]:
    """Yields each line of the logs that is not blank."""
    for path in _paths(patterns):
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as log:
                yield from (line for line in log if line.strip())
        except OSError as error:
            raise UsageError(f"cannot read the log {path}: {error.strerror}.") from None


def _paths(patterns: Sequence[str]) -> list[str]:
    paths = set()
    for pattern in patterns:
        # A file's name may hold "[" or "*", so a pattern is first tried as a plain name.
        matches = glob.glob(glob.escape(pattern)) or glob.glob(pattern)
        if not matches:
            raise UsageError(f"no log matches {pattern!r}.")
        paths.update(matches)
    return sorted(paths)


def _time_of(line: str, logs: Logs) -> datetime.datetime | None:
    """Gives the line's time in UTC, or None if it has none that parses. A time without a zone is taken as local."""
    found = re.search(logs.time_pattern, line)
    if not found:
        return None
    try:
        if logs.time_format:
            time = datetime.datetime.strptime(found[0], logs.time_format)
        else:
            time = datetime.datetime.fromisoformat(found[0])
        return time.astimezone(datetime.UTC)
    except (ValueError, OverflowError):
        return None


def _line_matches(line: str, incident: Incident) -> bool:
    found = re.search(incident.pattern, line)
    if not found:
        return False
    if incident.over is None:
        return True
    try:
        return float(found[1] or "") > incident.over
    except ValueError:
        # A figure that cannot be read may be over the limit, so it must not leave the night clean.
        return True


def _times_that_count(incident: Incident, times: Sequence[datetime.datetime]) -> list[datetime.datetime]:
    """With `within`, a line is an incident only if it follows another such line within that many seconds."""
    ordered = sorted(times)
    within_s = incident.within
    if within_s is None:
        return ordered
    return [time for previous, time in itertools.pairwise(ordered) if (time - previous).total_seconds() <= within_s]

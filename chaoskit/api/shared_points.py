"""Gives every xdist worker the same points for a `fault_points` test, as xdist requires.

A program with threads reaches other points in each run. So only the first worker asks it, and leaves the answer in a
directory that the controller has made.
"""

import fcntl
import hashlib
import json
from collections.abc import Callable
from pathlib import Path


def shared(directory: str | None, test_id: str, find: Callable[[], list[str]]) -> list[str]:
    """A worker on another machine does not have the directory, and finds its own points."""
    if directory is None or not Path(directory).is_dir():
        return find()
    name = hashlib.sha256(test_id.encode(errors="replace")).hexdigest()
    with Path(directory, name).open("a+") as file:
        # A process that `find` forks shares this lock, so it must be given up by hand.
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            file.seek(0)
            if text := file.read():
                return list(json.loads(text))
            points = find()
            file.write(json.dumps(points))
            file.flush()
            return points
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)

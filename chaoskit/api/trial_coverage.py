"""Lets coverage.py count the lines that run in trials, if it is measuring this process.

A function runs in a fork, which ends without saving anything and may write no file of the user's. So the fork measures
into memory, and appends what it has seen to a nameless file that this process reads.
"""

import glob
import json
import os
import posix  # pyfakefs replaces `os` in every module, and the file must be a real one.
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from chaoskit.interpose.kernel import memory_file

if TYPE_CHECKING:
    from coverage import Coverage


class _Relay:
    def __init__(self, users: "Coverage") -> None:
        import coverage

        self.users = users
        self._fd = memory_file(appends=True)
        self._read_bytes = 0
        self._has_arcs = bool(users.get_option("run:branch"))
        # With a `source`, each fork would search all of it for files that have not run. Those are known here already.
        has_source = any(users.get_option(f"run:{name}") for name in ("source", "source_pkgs"))
        self._sources = _data_of(users).measured_files() if has_source else None
        directories = {os.path.dirname(os.path.abspath(path)) for path in self._sources or ()}
        self._in_fork = coverage.Coverage(
            data_file=None,
            config_file=False,
            branch=self._has_arcs,
            include=[f"{glob.escape(each)}/*" for each in directories] or _option(users, "include"),
            omit=_option(users, "omit"),
            concurrency=[each for each in _option(users, "concurrency") or () if each != "multiprocessing"] or None,
        )
        self._in_fork.set_option("run:relative_files", users.get_option("run:relative_files"))
        self._in_fork.set_option("run:disable_warnings", ["no-data-collected", "already-imported"])
        # The first start loads what coverage.py needs, and notes the working directory, which a fork changes.
        self._in_fork.start()
        self._in_fork.stop()

    @contextmanager
    def measuring(self) -> Iterator[None]:
        self._in_fork.start()
        try:
            yield
        finally:
            self._in_fork.stop()
            data = self._in_fork.get_data()
            seen = {path: (data.arcs if self._has_arcs else data.lines)(path) for path in data.measured_files()}
            posix.write(self._fd, json.dumps(seen, sort_keys=True).encode() + b"\n")

    def collect(self) -> None:
        unread = posix.pread(self._fd, posix.fstat(self._fd).st_size, self._read_bytes)
        self._read_bytes += len(unread)
        data = _data_of(self.users)
        for line in set(unread.splitlines()):
            seen = {path: each for path, each in json.loads(line).items() if self._is_measured(path)}
            if self._has_arcs:
                data.add_arcs({path: [(start, end) for start, end in arcs] for path, arcs in seen.items()})
            else:
                data.add_lines(seen)

    def _is_measured(self, path: str) -> bool:
        return self._sources is None or path in self._sources


def _option(users: "Coverage", name: str) -> Any:
    return users.get_option(f"run:{name}") or None


def _data_of(users: "Coverage") -> Any:
    """Its warnings are about a finished run, such as that a module was never imported."""
    with warnings.catch_warnings(action="ignore"):
        return users.get_data()


_relay: _Relay | None = None


def prepare() -> list[str]:
    """Call this before the forks are made. It gives globs for the data files that a measured command may write."""
    global _relay
    users = sys.modules["coverage"].Coverage.current() if hasattr(sys.modules.get("coverage"), "Coverage") else None
    if users is None:
        _relay = None
        return []
    if _relay is None or _relay.users is not users:
        _relay = _Relay(users)
    data_file = _option(users, "data_file")
    return [f"{os.path.realpath(data_file)}.*"] if data_file else []


@contextmanager
def measuring() -> Iterator[None]:
    """Surrounds a function in its fork."""
    if _relay is None:
        yield
        return
    with _relay.measuring():
        yield


def collect() -> None:
    """Adds to the user's data what the forks have seen since the last call."""
    if _relay:
        _relay.collect()

"""Makes a recording on the fake disk inconclusive if the code does I/O that pyfakefs can't see, so it never passes."""

import functools
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from chaoskit.core.errors import Inconclusive
from chaoskit.core.op import Kind, Op
from chaoskit.interpose.fake.recorder import Recorder

# The keys are audit events of Python's.
_UNSEEN_EVENTS = {
    "sqlite3.connect": "sqlite3, which does its I/O in C",
    "mmap.__new__": "mmap",
    "subprocess.Popen": "another process",
    "os.system": "another process",
    "os.fork": "another process",
    "os.posix_spawn": "another process",
    "os.exec": "another process",
}
# With one of these as its first argument, an event is about a database or a mapping that has no file.
_IN_MEMORY_ARGUMENTS = (":memory:", -1)
_IN_MEMORY_URI = re.compile(r"file:(:memory:|.*[?&]mode=memory)")
# pyfakefs raises none of these, so each comes from a function that it has not replaced, such as io.FileIO.
_REAL_CHANGES = {
    f"os.{name}"
    for name in ("chmod", "chown", "link", "mkdir", "remove", "rename", "rmdir", "symlink", "truncate", "utime")
}
_active_recorders: list[Recorder] = []


def record_unseen(recorder: Recorder, what: str) -> Inconclusive:
    """Notes unseen I/O in the trace, in case the code under test swallows the error. Returns that error to raise."""
    description = f"{what} on the fake disk (use a real one: check.run or chaoskit.inject)"
    recorder.record(Op(Kind.UNKNOWN, description))
    return Inconclusive(f"chaoskit can't follow {description}.")


@contextmanager
def refusing_unseen(recorder: Recorder) -> Iterator[None]:
    """Within the block, a call that would reach the real disk raises Inconclusive."""
    _install_audit_hook()
    _active_recorders.append(recorder)
    try:
        yield
    finally:
        _active_recorders.pop()


@functools.cache
def _install_audit_hook() -> None:
    """An audit hook can't be removed, so there is one for the life of the process."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[object, ...]) -> None:
    if not _active_recorders:
        return
    if event in _UNSEEN_EVENTS and not (arguments and _is_in_memory(arguments[0])):
        raise record_unseen(_active_recorders[-1], _UNSEEN_EVENTS[event])
    if _changes_a_real_file(event, arguments):
        raise record_unseen(_active_recorders[-1], "a call that goes past pyfakefs to a real file")


def _is_in_memory(argument: object) -> bool:
    return argument in _IN_MEMORY_ARGUMENTS or (isinstance(argument, str) and bool(_IN_MEMORY_URI.match(argument)))


def _changes_a_real_file(event: str, arguments: tuple[object, ...]) -> bool:
    """Python may write its bytecode at any import, and that is none of the function's doing."""
    if event == "open":
        flags = arguments[2]
        changes = isinstance(flags, int) and bool(flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC))
    else:
        changes = event in _REAL_CHANGES
    return changes and not isinstance(arguments[0], int) and "__pycache__" not in str(arguments[0])

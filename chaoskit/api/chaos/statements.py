"""Follows a test's code while it is recorded, to learn which code has made each operation, and where statements end.

The *test's own code* is the test function, its fixtures and its conftest.py. Whatever that calls is under test.
"""

import enum
import inspect
import os
import sys
import threading
import traceback
from dataclasses import dataclass
from types import CodeType, FrameType

from chaoskit.interpose.sites import own_site

# A call into one of these modules does no more than its caller has said, so that caller counts as having made it.
_PLUMBING = frozenset(
    {
        *("_io", "io", "builtins", "codecs", "posix", "os", "pathlib", "shutil", "tempfile", "contextlib"),
        *("json", "pickle", "_pickle", "csv", "_csv", "configparser", "gzip", "bz2", "lzma", "zipfile", "tarfile"),
        *("_pytest", "py"),
    }
)
_OPENERS = (open, os.open)
_MAX_FRAMES = 60


class Phase(enum.Enum):
    SETUP = enum.auto()
    CALL = enum.auto()
    TEARDOWN = enum.auto()


@dataclass
class Burst:
    """The operations that were noticed together. Usually one call of a C function has made them."""

    end: int  # This is the length of the trace after them.
    phase: Phase
    stack: list[traceback.FrameSummary]  # The innermost frame comes first. It is empty if the thread is not known.
    is_own: bool = False  # The test's own code has made them.
    is_opening: bool = False  # They come from a call of `open`.
    ends_a_statement: bool = False  # The test's own code has run after them, before any further operation.

    @property
    def site(self) -> str:
        return own_site(self.stack)


class Statements:
    """Notes a burst whenever the trace has grown. Python calls it at each call and return in the test's thread."""

    def __init__(self, position: memoryview, test: object, fixtures: set[CodeType]) -> None:
        """`fixtures` has the code of each fixture, and may still grow."""
        self.phase = Phase.SETUP
        self.bursts: list[Burst] = []
        self._position = position
        self._seen = position[0]
        self._test = code_of(test)
        self._fixtures = fixtures
        self._is_in_a_statement = False
        self._former_profile = sys.getprofile()
        self._thread_count = threading.active_count()
        sys.setprofile(self._on_event)

    def stop(self) -> None:
        sys.setprofile(self._former_profile)

    def _on_event(self, frame: FrameType, event: str, callee: object) -> None:
        running = frame.f_back or frame if event == "call" else frame
        if self._position[0] != self._seen:
            self._seen = self._position[0]
            self.bursts.append(self._burst(running, callee if event in ("c_return", "c_exception") else None))
            self._is_in_a_statement = True
        if self._is_in_a_statement and (running.f_code is self._test or running.f_code in self._fixtures):
            self._is_in_a_statement = False
            self.bursts[-1].ends_a_statement = True

    def _burst(self, frame: FrameType, callee: object) -> Burst:
        if threading.active_count() > self._thread_count:
            return Burst(self._seen, self.phase, [])
        frames = []
        for each, line in traceback.walk_stack(frame):
            frames.append((each, line))
            if each.f_code is self._test or each.f_code in self._fixtures or len(frames) == _MAX_FRAMES:
                break
        author = next((each for each, _ in frames if not _is_plumbing(each.f_globals.get("__name__"))), None)
        is_plain_call = callee is None or _is_plumbing(_module_of(callee))
        stack = [
            traceback.FrameSummary(each.f_code.co_filename, line, each.f_code.co_name, lookup_line=False)
            for each, line in frames
        ]
        is_own = is_plain_call and author is not None and self._is_own(author.f_code)
        return Burst(self._seen, self.phase, stack, is_own, is_opening=callee in _OPENERS)

    def _is_own(self, code: CodeType) -> bool:
        """A fixture may hand out a function that makes files. In the test, only a lambda or a comprehension counts."""
        if os.path.basename(code.co_filename) == "conftest.py" or code is self._test or code in self._fixtures:
            return True
        return any(_encloses(fixture, code) for fixture in self._fixtures) or (
            self._test is not None and _encloses(self._test, code) and code.co_name.startswith("<")
        )


def code_of(function: object) -> CodeType | None:
    """Looks through decorators, and through Hypothesis's `given`."""
    function = getattr(getattr(function, "hypothesis", None), "inner_test", function)
    return getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None


def _encloses(outer: CodeType, inner: CodeType) -> bool:
    return inner.co_filename == outer.co_filename and inner.co_qualname.startswith(f"{outer.co_qualname}.<locals>.")


def _module_of(callee: object) -> str | None:
    return getattr(callee, "__module__", None) or type(getattr(callee, "__self__", None)).__module__


def _is_plumbing(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in _PLUMBING

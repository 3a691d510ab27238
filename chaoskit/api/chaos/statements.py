"""Follows a test's code while it is recorded, to learn which code has made each operation, and where statements end.

The code that has made an operation is its *author*. A plain call through the standard library counts as its caller's.
"""

import enum
import inspect
import os
import sys
import threading
import traceback
from dataclasses import dataclass
from types import CodeType, FrameType

import pytest

from chaoskit.interpose.sites import own_site

# A call into one of these modules does no more than its caller has said, so that caller counts as having made it.
_PLUMBING = frozenset(
    {
        *("_io", "io", "builtins", "codecs", "posix", "os", "pathlib", "shutil", "tempfile", "contextlib"),
        *("json", "pickle", "_pickle", "csv", "_csv", "configparser", "gzip", "bz2", "lzma", "zipfile", "tarfile"),
        *("_pytest", "py"),
    }
)
_PYTEST_HOME = os.path.join(os.path.dirname(os.path.dirname(pytest.__file__)), "_pytest", "")
_TEST_TOOLS = frozenset({"_pytest", "pytest", "py", "pluggy", "hypothesis", "chaoskit", "coverage"})
_OPENERS = (open, os.open)
_MAX_FRAMES = 60


class Phase(enum.Enum):
    SETUP = enum.auto()
    CALL = enum.auto()
    TEARDOWN = enum.auto()


class Author(enum.Enum):
    TEST = enum.auto()  # This is the test function, a fixture or a conftest.py.
    HELPER = enum.auto()  # This is any other function in the test's module.
    OTHER = enum.auto()


@dataclass
class Burst:
    """The operations that were noticed together. Usually one call of a C function has made them."""

    end: int  # This is the length of the trace after them.
    phase: Phase
    stack: list[traceback.FrameSummary]  # The innermost frame comes first. It is empty if the thread is not known.
    author: Author = Author.OTHER
    is_opening: bool = False  # They come from a call of `open`.
    ends_a_statement: bool = False  # The test function or a fixture has run after them, before any further operation.

    @property
    def site(self) -> str:
        return own_site(frame for frame in self.stack if not frame.filename.startswith(_PYTEST_HOME))


class Statements:
    """Notes a burst whenever the trace has grown. Python calls it at each call and return in the test's thread."""

    def __init__(self, position: memoryview, test: object, fixtures: set[CodeType]) -> None:
        """`fixtures` has the code of each fixture, and may still grow."""
        self.phase = Phase.SETUP
        self.bursts: list[Burst] = []
        # If the test calls nothing but Python's own library, then what is under test is in the test's module.
        self.calls_a_package = False
        self._position = position
        self._seen = position[0]
        self._test = code_of(test)
        self._fixtures = fixtures
        self._is_in_a_statement = False
        self._calling: dict[FrameType, object] = {}  # Each of these frames is in the middle of a call of a C function.
        self._former_profile = sys.getprofile()
        self._thread_count = threading.active_count()
        sys.setprofile(self._on_event)

    def stop(self) -> None:
        sys.setprofile(self._former_profile)

    def _on_event(self, frame: FrameType, event: str, callee: object) -> None:
        running = frame.f_back or frame if event == "call" else frame
        if event == "call" and not self.calls_a_package:
            self.calls_a_package = self._is_call_of_a_package(running.f_code, frame)
        if self._position[0] != self._seen:
            self._seen = self._position[0]
            self.bursts.append(self._burst(running, self._calling.get(running)))
            self._is_in_a_statement = True
        if event == "c_call":
            self._calling[frame] = callee
        elif event != "call":
            self._calling.pop(frame, None)
        # A C function may call back into Python before it is done.
        is_between_calls = event != "call" or running not in self._calling
        if self._is_in_a_statement and is_between_calls and self._is_test_or_fixture(running.f_code):
            self._is_in_a_statement = False
            self.bursts[-1].ends_a_statement = True

    def _is_test_or_fixture(self, code: CodeType) -> bool:
        return code is self._test or code in self._fixtures

    def _burst(self, frame: FrameType, callee: object) -> Burst:
        if threading.active_count() > self._thread_count:
            return Burst(self._seen, self.phase, [])
        frames = []
        for each, line in traceback.walk_stack(frame):
            frames.append((each, line))
            if self._is_test_or_fixture(each.f_code) or len(frames) == _MAX_FRAMES:
                break
        author = next((each for each, _ in frames if not _is_plumbing(each.f_globals.get("__name__"))), None)
        is_plain_call = callee is None or _is_plumbing(_module_of(callee))
        stack = [
            traceback.FrameSummary(each.f_code.co_filename, line, each.f_code.co_name, lookup_line=False)
            for each, line in frames
        ]
        who = self._author_of(author.f_code) if author and is_plain_call else Author.OTHER
        return Burst(self._seen, self.phase, stack, who, is_opening=callee in _OPENERS)

    def _author_of(self, code: CodeType) -> Author:
        """A fixture may hand out a function that makes files. In the test, only a lambda or a comprehension counts."""
        if code.co_filename.endswith("/conftest.py") or self._is_test_or_fixture(code):
            return Author.TEST
        if any(_encloses(fixture, code) for fixture in self._fixtures):
            return Author.TEST
        if self._test is None or code.co_filename != self._test.co_filename:
            return Author.OTHER
        return Author.TEST if _encloses(self._test, code) and code.co_name.startswith("<") else Author.HELPER

    def _is_call_of_a_package(self, caller: CodeType, callee: FrameType) -> bool:
        """A test that starts a program is about that program."""
        module = self._test.co_filename if self._test else ""
        if caller.co_filename != module or callee.f_code.co_filename == module:
            return False
        package = str(callee.f_globals.get("__name__")).partition(".")[0]
        if package in _TEST_TOOLS or callee.f_code.co_filename.endswith("/conftest.py"):
            return False
        return package == "subprocess" or package not in sys.stdlib_module_names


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

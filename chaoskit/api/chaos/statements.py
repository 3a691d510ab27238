"""Follows a test's code while it is recorded, to learn which code has made each operation, and where statements end.

The code that has made an operation is its *author*. A plain call through the standard library counts as its caller's.
"""

import dis
import enum
import inspect
import io
import os
import sys
import threading
import time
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
_FILE_MODULES = ("io", "_io", "posix", "sqlite3")
_SLEEP = time.sleep
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_RESUME = dis.opmap["RESUME"]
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
    is_a_file_call: bool = False  # They were noticed when the test's own thread came back from a call on files.
    ends_a_statement: bool = False  # The test function or a fixture has run after them, before any further operation.
    was_awaited: bool = False  # That function is `async`.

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
            is_async = bool(running.f_code.co_flags & _ASYNC)
            # An `await` gives up control and takes it back any number of times before its statement ends.
            if not (is_async and (event == "return" or (event == "call" and _is_resumed(frame)))):
                self._is_in_a_statement = False
                self.bursts[-1].ends_a_statement = True
                self.bursts[-1].was_awaited = is_async

    def _is_test_or_fixture(self, code: CodeType) -> bool:
        return code is self._test or code in self._fixtures

    def _burst(self, frame: FrameType, callee: object) -> Burst:
        has_threads = threading.active_count() > self._thread_count
        is_a_file_call = _module_of(callee) in _FILE_MODULES or isinstance(getattr(callee, "__self__", None), io.IOBase)
        if callee is _SLEEP or (has_threads and not is_a_file_call):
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
        self.calls_a_package |= self.phase is Phase.CALL and any(self._is_of_a_package(each) for each, _ in frames)
        return Burst(self._seen, self.phase, stack, who, is_opening=callee in _OPENERS, is_a_file_call=is_a_file_call)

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
        if self._test is None or caller.co_filename != self._test.co_filename:
            return False
        return callee.f_globals.get("__name__") == "subprocess" or self._is_of_a_package(callee)

    def _is_of_a_package(self, frame: FrameType) -> bool:
        """Generated code, such as the methods of a dataclass, has a file's name in angle brackets."""
        path, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
        if path.startswith("<") or path.endswith("/conftest.py") or (self._test and path == self._test.co_filename):
            return False
        return (
            package not in sys.stdlib_module_names and package not in _TEST_TOOLS and not package.startswith("pytest")
        )


def _is_resumed(frame: FrameType) -> bool:
    """Says whether a frame that is being entered has run before. Its code has a RESUME at each place of entry."""
    return frame.f_lasti > 2 * frame.f_code.co_code[::2].find(_RESUME)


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

"""Calls a function in a fork of this process, so that what it does to memory ends with it, as a killed program's does.

The fake disk is memory too, so the function must return whatever is wanted of that.
"""

import pickle
import posix  # pyfakefs replaces `os` in every module, and the pipe must be a real one.
import select
import signal
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from chaoskit.core.errors import Inconclusive

Result = TypeVar("Result")
_CHUNK_BYTES = 1 << 20


def call_in_fork(function: Callable[[], Result], timeout_s: float) -> Result | None:
    """Gives what the function returns, or None on timeout. What it raises is raised here."""
    reading_fd, writing_fd = posix.pipe()
    # Python warns of a fork if there are other threads, and pytest's workers always have some.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = posix.fork()
    if pid == 0:
        _answer(function, writing_fd)
    posix.close(writing_fd)
    deadline = time.monotonic() + timeout_s
    poller = select.poll()
    poller.register(reading_fd, select.POLLIN)
    chunks: list[bytes] = []
    try:
        while not chunks or chunks[-1]:
            if not poller.poll(1000 * min(max(0, deadline - time.monotonic()), 86400)):
                return None
            chunks.append(posix.read(reading_fd, _CHUNK_BYTES))
    finally:
        posix.close(reading_fd)
        # If SIGCHLD is ignored, the kernel reaps the fork by itself, and its id may be given to another process.
        with suppress(ChildProcessError, ProcessLookupError):
            if posix.waitpid(pid, posix.WNOHANG)[0] == 0:
                posix.kill(pid, signal.SIGKILL)
                posix.waitpid(pid, 0)
    if len(chunks) == 1:
        raise Inconclusive("the function has ended its process, which the fake disk can't follow. Use check.run().")
    result: Result | BaseException = pickle.loads(b"".join(chunks))
    if isinstance(result, BaseException):
        raise result
    return result


def _answer(function: Callable[[], object], fd: int) -> NoReturn:
    try:
        try:
            result = function()
        except BaseException as error:
            result = error
        unsent = memoryview(pickle.dumps(result))
        while unsent:
            unsent = unsent[posix.write(fd, unsent) :]
    finally:
        posix._exit(0)

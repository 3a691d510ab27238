"""Starts a target's server, and connects to it. The scripts do this for the traced run and for each recovery."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from signal import Signals

from chaoskit import Case, Program, Target, Violation

from .connections import Refused, close_quietly, contents, errors_as_refusals
from .hosting import hosted

# Whatever should happen at once is given this long, because the machine may be busy with other trials.
TIMEOUT_S = 20.0
_RETRY_S = 0.005
_LAST_WORD_S = 0.1  # A client learns of the server's death a little before its parent does.
# These are by exit status.
_CRASHES = {128 + each: each for each in (Signals.SIGSEGV, Signals.SIGBUS, Signals.SIGILL, Signals.SIGFPE)}
_QUOTED_LINES = 3
_QUOTED_LINE_LENGTH = 300


def new_connection(case: Case, directory: Path, port: int | None = None, timeout_s: float = TIMEOUT_S) -> Target:
    """Makes an instance of the target that is not connected yet. Its `command` starts the server for it."""
    target = case.target if case.target.defines("command") else hosted(case.target)
    connection = target(directory, port or case.free_port(), case.mutant)
    connection.timeout_s = timeout_s
    return connection


def connect_when_ready(program: Program, connection: Target, timeout_s: float = TIMEOUT_S) -> None:
    """Connects to a server that is starting. Raises Refused if it ends or is paused first, or on timeout."""
    deadline = time.monotonic() + timeout_s
    if connection.ready and not program.wait_for_output(connection.ready, timeout_s):
        raise Refused(_end_of_output(program) or "it is not ready")
    while True:
        try:
            _connect_once(connection, timeout_s)
            return
        except Refused as refusal:
            close_quietly(connection)
            is_paused = program.wait_for_pause(_RETRY_S)
            if is_paused or not program.running or time.monotonic() > deadline:
                raise Refused(_end_of_output(program) or str(refusal)) from None


def _connect_once(connection: Target, timeout_s: float) -> None:
    """Shortens the connection's own timeout for this one attempt, so that it can't outlast `timeout_s`."""
    own_timeout_s = connection.timeout_s
    connection.timeout_s = min(own_timeout_s, timeout_s)
    try:
        with errors_as_refusals():
            connection.connect()
    finally:
        connection.timeout_s = own_timeout_s


def _end_of_output(program: Program) -> str:
    """Quotes the server's last lines, which usually say why it has not come up."""
    # A Python traceback has lines of nothing but markers.
    lines = [line.strip() for line in (program.stderr.strip() or program.stdout).splitlines() if line.strip(" ^~")]
    return "\n".join(line[:_QUOTED_LINE_LENGTH] for line in lines[-_QUOTED_LINES:])


@contextmanager
def unwatched_server(case: Case, directory: Path, timeout_s: float = TIMEOUT_S) -> Iterator[Target]:
    """Gives a connection to a new server that is not traced. The server is killed when the block ends."""
    connection = new_connection(case, directory)
    with case.unwatched(connection.command(), directory) as program:
        connect_when_ready(program, connection, timeout_s)
        try:
            yield connection
        finally:
            close_quietly(connection)


def contents_or_refusal(case: Case, directory: Path) -> list[tuple[str, str]] | None:
    """Reads a damaged store back. Gives None if it refuses, and raises Violation if it crashes or hangs."""
    connection = new_connection(case, directory)
    started = time.monotonic()
    with case.unwatched(connection.command(), directory) as program:
        try:
            connect_when_ready(program, connection)
            return contents(connection)
        except Refused as refusal:
            status = program.wait(_LAST_WORD_S)
            if status in _CRASHES:
                raise Violation("crash", f"the store dies of {_CRASHES[status].name}") from None
            if status is None and time.monotonic() - started >= TIMEOUT_S:
                raise Violation(
                    "hang", f"the store neither answers nor exits in {TIMEOUT_S:.0f} s: {refusal}"
                ) from None
            return None
        finally:
            close_quietly(connection)

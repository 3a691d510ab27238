"""Starts and reaches a target's store for the engine, which plays the rounds of exploration itself.

This is the `StoreAccess` of chaoskit/targets/catalogue.py.
"""

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import cast

from chaoskit import Case, Program, Target

from .connections import Refused, close_quietly, contents, refusals_as_failed_recovery
from .hosting import HostedConnection
from .matching import under_test
from .servers import connect_when_ready, new_connection


class Access:
    def __init__(self, case: Case) -> None:
        self._case = case
        self._store = under_test(case)

    def new_connection(self, directory: Path, port: int | None = None) -> Target:
        return new_connection(self._case, directory, port)

    def come_up(self, program: Program, connection: Target, timeout_s: float) -> tuple[tuple[str, str], ...] | str:
        try:
            connect_when_ready(program, connection, timeout_s)
            return tuple(contents(connection))
        except Refused as refusal:
            return str(refusal)

    def ask_to_stop(self, program: Program, connection: Target) -> None:
        if not self._case.target.defines("command"):
            with suppress(OSError):
                connection.connect()
                cast(HostedConnection, connection).stop_server()
            close_quietly(connection)
            return
        if program.running and program.wait(0) is None:
            with suppress(ProcessLookupError):
                os.kill(program.pid, signal.SIGTERM)

    def recover(self, directory: Path, timeout_s: float, *, goes_on: bool) -> tuple[tuple[str, str], ...]:
        with refusals_as_failed_recovery(), self._store.opened(directory, timeout_s) as connection:
            found = tuple(contents(connection))
            if goes_on:
                self._store.require_further_work(connection)
        return found

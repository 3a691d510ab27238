"""The clients of the stress gate: threads that keep writing and reading while test_stress.py injects faults."""

import itertools
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial

from chaoskit import Target

from .connections import Refused, close_quietly, errors_as_refusals
from .servers import new_connection
from .store_driver import StoreDriver

_CLIENTS_PER_ROLE = 12
CLIENTS = 2 * _CLIENTS_PER_ROLE
CALL_DEADLINE_S = 30.0
_BETWEEN_CALLS_S = 0.01


class Load:
    """Writers and readers of a started store. They reconnect after each failure, so they outlast its restarts."""

    def __init__(self, store: StoreDriver) -> None:
        self._store = store
        self._port = store.client.port
        self._acknowledged = list(store.ledger.acknowledged.items())
        self._stopping = threading.Event()
        self._clients: list[Future[None]] = []
        # The threads report by appending to lists, which needs no lock.
        self.latencies_ms: dict[str, list[float]] = {"write": [], "read": []}
        self.misread_keys: list[str] = []
        self.late_calls: list[str] = []  # This holds the role of each call that missed its deadline.

    def start(self, threads: Executor) -> None:
        """Starts the clients. `threads` must have room for all of them at once."""
        for number in range(_CLIENTS_PER_ROLE):
            write = partial(self._write, keys=_keys_of_writer(number))
            self._clients.append(threads.submit(self._run_client, "write", write))
        for number in range(_CLIENTS_PER_ROLE):
            read = partial(self._read, rng=random.Random(f"{self._store.case.seed} {number}"))
            self._clients.append(threads.submit(self._run_client, "read", read))

    def stop(self) -> None:
        """Tells each client to end after its present call."""
        self._stopping.set()

    def wait(self) -> None:
        """Waits until the stopped clients have ended, and raises any error that broke one."""
        for client in self._clients:
            client.result()

    def _write(self, connection: Target, keys: Iterator[str]) -> None:
        key = next(keys)
        value = f"value of {key}"
        self._store.ledger.attempt(key, value)
        with errors_as_refusals():
            connection.write(key, value)
        self._store.ledger.acknowledge(key)
        self._acknowledged.append((key, value))

    def _read(self, connection: Target, rng: random.Random) -> None:
        key, value = rng.choice(self._acknowledged)
        with errors_as_refusals():
            found = connection.read(key)
        if found != value:
            self.misread_keys.append(key)

    def _run_client(self, role: str, call: Callable[[Target], None]) -> None:
        while not self._stopping.wait(_BETWEEN_CALLS_S):
            self._use_one_connection(role, call)

    def _use_one_connection(self, role: str, call: Callable[[Target], None]) -> None:
        """Makes calls until one fails or the load is stopped. Notes it if the last one ran into its deadline."""
        connection = new_connection(self._store.case, self._store.directory, self._port, CALL_DEADLINE_S)
        call_started = time.monotonic()
        with suppress(Refused):
            with errors_as_refusals():
                connection.connect()
            while not self._stopping.wait(_BETWEEN_CALLS_S):
                call_started = time.monotonic()
                call(connection)
                self.latencies_ms[role].append((time.monotonic() - call_started) * 1000)
        close_quietly(connection)
        if time.monotonic() - call_started >= CALL_DEADLINE_S:
            self.late_calls.append(role)


def _keys_of_writer(writer: int) -> Iterator[str]:
    return (f"w{writer}-{number}" for number in itertools.count())

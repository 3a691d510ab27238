"""Runs the trials of the execute stage in parallel, with one thread for each replica of the system.

A replica is a copy of the system that has its own directory. Each thread fetches its own next item and hands in its own
result. Most crash states need no recovery, and to pass each between threads would cost more than to judge it.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

from chaoskit.system.protocol import System

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Pool:
    systems: Sequence[System]

    def work_off(
        self, items: Iterable[Item], work: Callable[[System, Item], Result], take: Callable[[Item, Result], None]
    ) -> None:
        """Only `work` runs in parallel. An item is drawn only when it can be started, so `items` may be endless."""
        remaining = iter(items)
        turn = threading.Lock()
        is_given_up = False

        def serve(system: System) -> None:
            while True:
                with turn:
                    item = None if is_given_up else next(remaining, None)
                if item is None:
                    return
                result = work(system, item)
                with turn:
                    # What was killed because the pool has given up would look like a failure.
                    if not is_given_up:
                        take(item, result)

        if len(self.systems) == 1:
            serve(self.systems[0])
            return
        with ThreadPoolExecutor(len(self.systems)) as threads:
            try:
                done, _ = wait([threads.submit(serve, each) for each in self.systems], return_when=FIRST_EXCEPTION)
                for thread in done:
                    thread.result()
            except BaseException:
                is_given_up = True
                # Leaving the executor would otherwise wait for the trials that still run.
                self.systems[0].stop()
                raise

"""Runs the trials of the execute stage in parallel, with one thread for each replica of the system.

A replica is a copy of the system that has its own directory.
"""

import itertools
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import TypeVar

from chaoskit.system.protocol import System

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Pool:
    systems: Sequence[System]

    def map(self, work: Callable[[System, Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
        """Yields results as they come. An item is taken only when it can be started, so `items` may be endless."""
        if len(self.systems) == 1:
            return ((item, work(self.systems[0], item)) for item in items)
        return self._in_threads(work, iter(items))

    def _in_threads(
        self, work: Callable[[System, Item], Result], items: Iterator[Item]
    ) -> Iterator[tuple[Item, Result]]:
        idle: queue.SimpleQueue[System] = queue.SimpleQueue()
        for system in self.systems:
            idle.put(system)

        def on_an_idle_system(item: Item) -> tuple[Item, Result]:
            system = idle.get()
            try:
                return item, work(system, item)
            finally:
                idle.put(system)

        running: set[Future[tuple[Item, Result]]] = set()
        with ThreadPoolExecutor(len(self.systems)) as threads:
            try:
                while True:
                    for item in itertools.islice(items, len(self.systems) - len(running)):
                        running.add(threads.submit(on_an_idle_system, item))
                    if not running:
                        return
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    yield from (future.result() for future in done)
            except BaseException:
                # Leaving the executor would otherwise wait for the trials that still run.
                self.systems[0].stop()
                raise

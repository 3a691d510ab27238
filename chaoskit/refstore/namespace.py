"""One namespace of the reference store's daemon: its share of the keys, and its queue of writes.

service.py calls these methods by the name in a request, and with its parameters. So renaming a method or one of its
parameters changes the protocol.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from chaoskit.refstore.errors import Busy
from chaoskit.refstore.store import Store

MAX_QUEUED = 2048
_SEPARATOR = "\x1f"


class Namespace:
    """Stores its keys with its name as a prefix. Only writes are queued, so a stuck disk holds up no reader."""

    max_queued = MAX_QUEUED

    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._prefix = name + _SEPARATOR if name else ""
        self._writer = ThreadPoolExecutor(1)
        self._queue_lock = threading.Lock()
        self._queued: dict[Future[Any], object] = {}  # This maps each unfinished write to the id of its request.
        self._refused_count = 0
        self._is_finished = False

    def _prefixed(self, key: str) -> str:
        if not isinstance(key, str) or _SEPARATOR in key:
            raise ValueError("a key or an id is a string without U+001F")
        return self._prefix + key

    def get(self, key: str) -> str | None:
        return self._store.get(self._prefixed(key))

    def entries(self) -> dict[str, tuple[str, int]]:
        own = {}
        for stored_key, entry in self._store.entries().items():
            key = stored_key.removeprefix(self._prefix)
            # The default namespace has an empty prefix, so it knows the keys of the others by their separator.
            if stored_key.startswith(self._prefix) and _SEPARATOR not in key:
                own[key] = entry
        return own

    def put(self, key: str, value: str, sync: bool = True) -> None:
        self._store.put(self._prefixed(key), value, sync)

    def delete(self, key: str) -> None:
        self._store.delete(self._prefixed(key))

    def write_batch(self, changes: dict[str, str | None]) -> None:
        if not isinstance(changes, dict):
            raise TypeError("a batch is an object that maps each key to a value, or to null")
        self._store.write_batch({self._prefixed(key): value for key, value in changes.items()})

    def deliver(self, batch: list[tuple[str, str, str]]) -> list[int]:
        prefixed = [(self._prefixed(delivery_id), self._prefixed(key), value) for delivery_id, key, value in batch]
        return self._store.deliver(prefixed)

    def checkpoint(self) -> int:
        """Saves the whole store, with every namespace."""
        return self._store.checkpoint()

    def health(self) -> dict[str, int]:
        return self._store.health() | {"queued": len(self._queued), "refused": self._refused_count}

    def enqueue(self, request_id: object, write: Callable[[], object]) -> Future[Any]:
        """Queues a write behind the earlier ones, or raises Busy if the queue is full."""
        with self._queue_lock:
            if len(self._queued) >= self.max_queued:
                self._refused_count += 1
                raise Busy(f"{self.max_queued} writes are queued in this namespace. This one was not made.")
            if self._is_finished:
                raise Busy("the daemon is stopping. This write was not made.")
            future = self._writer.submit(write)
            self._queued[future] = request_id
        future.add_done_callback(self._queued.pop)
        return future

    def finish(self) -> None:
        """Waits for the write that is under way, and takes back those that still wait."""
        with self._queue_lock:
            self._is_finished = True
        self._writer.shutdown(cancel_futures=True)

    def cancel(self, request_id: object) -> bool:
        """Takes back the first waiting write with this id. Returns False if no such write is waiting any more."""
        for future, queued_id in self._queued.copy().items():
            if queued_id == request_id:
                was_waiting = future.cancel()
                if was_waiting:
                    return True
        return False

"""The reference store itself: a dictionary in memory, which wal.py makes durable and checkpoints.py compacts.

A delivery is a write that carries an id, so that a sender may safely repeat it. The store keeps a receipt for each:
the id, with the number of the log record that it made.
"""

import logging
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import ClassVar, Self

from chaoskit.refstore.checkpoints import Checkpoints, Entry, Snapshot
from chaoskit.refstore.errors import Corrupt, Degraded, StoreError
from chaoskit.refstore.files import Files
from chaoskit.refstore.lock import InstanceLock
from chaoskit.refstore.wal import Record, Wal

FORMAT = b"chaoskit-refstore 1\n"
# A directory gets this format just before its first batch. A version that knows no batch then refuses it, where it
# would otherwise drop the batch as a torn tail.
FORMAT_WITH_BATCHES = b"chaoskit-refstore 2\n"
MAX_KEY_BYTES = 1 << 10
MAX_VALUE_BYTES = 1 << 20
MAX_BATCH_CHANGES = 10_000
KEPT_RECEIPTS = 10_000
_SLOW_HOLD_S = 0.05
_OWN_NAME_PREFIXES = ("FORMAT", "LOCK.", "CURRENT", "SYNCED", "wal", "checkpoints", "lost+found")
_log = logging.getLogger(__package__)


def _require_text(what: str, text: object, limit_bytes: int) -> None:
    if not isinstance(text, str):
        raise TypeError(f"the {what} must be a string")
    if len(text.encode()) > limit_bytes:
        raise ValueError(f"the {what} is longer than {limit_bytes} bytes")


def _valid_key(key: str) -> str:
    _require_text("key", key, MAX_KEY_BYTES)
    return key


class Store:
    """Opens the store in `directory`, creating or recovering it. Any thread may call any method."""

    # chaoskit tests itself on mutants of this store, which are subclasses with one deliberate mistake each. They may
    # replace one of these parts, or override `_save` or `_commit`, where they may use the private attributes.
    _files_class: ClassVar[type[Files]] = Files
    _wal_class: ClassVar[type[Wal]] = Wal
    _checkpoints_class: ClassVar[type[Checkpoints]] = Checkpoints
    _instance_lock_class: ClassVar[type[InstanceLock]] = InstanceLock

    def __init__(
        self, directory: str | os.PathLike[str], *, host: str | None = None, sync_every_s: float = 0.2
    ) -> None:
        self._files = self._files_class(Path(directory).absolute())
        self._wal = self._wal_class(self._files)
        self._checkpoints = self._checkpoints_class(self._files)
        # A thread that needs several of these three locks takes them in this order.
        self._checkpoint_lock = threading.Lock()
        self._write_lock = threading.Lock()
        self._memory_lock = threading.RLock()  # Readers take only this one, so no I/O may happen under it.
        self._failure: OSError | None = None  # The store is degraded while this is set.
        self._closed = False
        self._format = FORMAT
        self._sync_every_s = sync_every_s
        self._timer: threading.Timer | None = None
        with ExitStack() as resources:
            self._files.root.mkdir(exist_ok=True)
            is_new = self._is_new()
            instance_lock = self._instance_lock_class(self._files.root, host or os.uname().nodename)
            resources.callback(instance_lock.release)
            resources.callback(self._wal.close)
            if is_new:
                self._create()
            self._recover()
            self._resources = resources.pop_all()

    @classmethod
    def probe(cls, directory: str | os.PathLike[str]) -> str:
        """Returns the directory's format. This takes no lock, so it works beside a running store."""
        return Path(directory, "FORMAT").read_text(errors="replace").strip()

    def _is_new(self) -> bool:
        """Says whether the store has yet to be created. Raises Corrupt if the directory holds something else."""
        root = self._files.root
        if (root / "FORMAT").exists():
            self._format = (root / "FORMAT").read_bytes()
            if self._format not in (FORMAT, FORMAT_WITH_BATCHES):
                raise Corrupt(f"{root} has the format {self._format[:40]!r}, and this version reads 1 and 2")
            return False
        if any(not name.startswith(_OWN_NAME_PREFIXES) for name in os.listdir(root)):
            raise Corrupt(f"{root} is neither empty nor a store")
        return True

    def _create(self) -> None:
        """Lays out an empty store. FORMAT is written last, so after a crash this runs again and keeps what exists."""
        for name in ("wal", "checkpoints"):
            (self._files.root / name).mkdir(exist_ok=True)
        self._files.sync_directory("..")
        self._files.sync_directory(".")
        if not self._wal.segments():
            self._wal.start_segment(1)
        self._files.replace("FORMAT", FORMAT)

    def _recover(self) -> None:
        """Loads the checkpoint, and replays the log records that came after it."""
        snapshot = self._checkpoints.load()
        self._generation = snapshot.generation
        self._last_number = snapshot.covered
        self._entries = snapshot.entries
        self._receipts = snapshot.receipts
        for record in self._wal.recover(snapshot.covered):
            self._apply(record)

    def get(self, key: str) -> str | None:
        with self._memory_lock:
            entry = self._entries.get(key)
        return entry.value if entry else None

    def entries(self) -> dict[str, tuple[str, int]]:
        """Returns each key's value, and how often the key has been written."""
        with self._memory_lock:
            started = time.monotonic()
            entries: dict[str, tuple[str, int]] = dict(self._entries)
            held_s = time.monotonic() - started
        if held_s > _SLOW_HOLD_S:
            _log.warning("the readers' lock was held for %d ms", held_s * 1000)
        return entries

    def health(self) -> dict[str, int]:
        """Returns the generation, whether the store is degraded, and how much of an unlinked log it has restored."""
        with self._memory_lock:
            return {
                "generation": self._generation,
                "degraded": self._failure is not None,
                "restored_bytes": self._wal.restored_bytes,
            }

    def put(self, key: str, value: str, sync: bool = True) -> None:
        """The write is durable when this returns, or without `sync` once the timer has synced it.

        If this raises, the write may or may not survive.
        """
        _require_text("value", value, MAX_VALUE_BYTES)
        if not isinstance(sync, bool):
            raise TypeError("sync must be true or false")
        self._write({_valid_key(key): value}, sync=sync)

    def delete(self, key: str) -> None:
        self._write({_valid_key(key): None})

    def write_batch(self, changes: Mapping[str, str | None]) -> None:
        """Gives each key its value, or deletes it for None. A reader and a crash see all of the changes, or none."""
        if not isinstance(changes, Mapping):
            raise TypeError("a batch maps each key to a value, or to None")
        if len(changes) > MAX_BATCH_CHANGES:
            raise ValueError(f"the batch has more than {MAX_BATCH_CHANGES} changes")
        own = {_valid_key(key): value for key, value in changes.items()}
        values = [value for value in own.values() if value is not None]
        for value in values:
            _require_text("value", value, MAX_VALUE_BYTES)
        _require_text("batch", "".join([*own, *values]), MAX_VALUE_BYTES)
        if own:
            self._write(own)

    def deliver(self, batch: Sequence[tuple[str, str, str]]) -> list[int]:
        """Puts each (id, key, value) unless its id has been delivered before. Returns each one's write number."""
        for delivery_id, key, value in batch:
            # In a record an empty id means "no id". So it is turned into None here, which is refused.
            _require_text("id", delivery_id or None, MAX_KEY_BYTES)
            _require_text("key", key, MAX_KEY_BYTES)
            _require_text("value", value, MAX_VALUE_BYTES)
        return [self._write({key: value}, delivery_id) for delivery_id, key, value in batch]

    def _write(self, changes: Mapping[str, str | None], receipt: str = "", *, sync: bool = True) -> int:
        """Makes one record of the changes, and returns its number."""
        with self._write_lock, self._degrading_on_error("the write"):
            if self._failure:
                raise Degraded(f"writes are refused until a checkpoint succeeds, after: {self._failure}")
            if receipt in self._receipts:
                return self._receipts[receipt]
            record = Record(self._last_number + 1, changes, receipt)
            if record.is_batch and self._format != FORMAT_WITH_BATCHES:
                self._files.replace("FORMAT", FORMAT_WITH_BATCHES)
                self._format = FORMAT_WITH_BATCHES
            self._commit(record, sync)
            if not sync and not self._timer:
                self._timer = threading.Timer(self._sync_every_s, self._sync_on_timer)
                self._timer.start()
            return record.number

    def _commit(self, record: Record, sync: bool) -> None:
        """The log comes first, so that no reader sees what a crash could still take back."""
        self._wal.append(record, sync)
        self._apply(record)

    def _sync_on_timer(self) -> None:
        """Syncs the writes that did not wait for it. There is no caller to tell of a failure, so it is only logged."""
        with suppress(StoreError), self._write_lock, self._degrading_on_error("the timer's sync"):
            self._timer = None
            if not self._failure:
                self._wal.sync()

    def _apply(self, record: Record) -> None:
        """Makes a logged change visible to readers."""
        with self._memory_lock:
            self._last_number = record.number
            if record.receipt:
                self._receipts[record.receipt] = record.number
            for key, value in record.changes.items():
                old = self._entries.pop(key, None)
                if value is not None:
                    earlier_writes = old.version if old else 0
                    self._entries[key] = Entry(value, earlier_writes + 1)

    def checkpoint(self) -> int:
        """Saves a new generation and returns its number. Reads and writes go on meanwhile."""
        with self._checkpoint_lock, self._degrading_on_error("the checkpoint"):
            with self._write_lock, self._degrading_on_error("the checkpoint"):
                earlier_failure = self._failure
                snapshot = self._take_snapshot()
            self._save(snapshot)
            with self._memory_lock:
                self._generation = snapshot.generation
                # If a write has failed meanwhile, it has spoilt the new segment, and the store stays degraded.
                if self._failure is earlier_failure:
                    self._failure = None
            self._prune(snapshot)
            return snapshot.generation

    def _take_snapshot(self) -> Snapshot:
        """Starts a new log segment, and copies the state that the older ones lead to. Needs the write lock."""
        self._wal.start_segment(self._last_number + 1)
        newest_receipts = list(self._receipts.items())[-KEPT_RECEIPTS:]
        self._receipts = dict(newest_receipts)
        generation = self._checkpoints.next_generation()
        return Snapshot(generation, self._last_number, dict(self._entries), dict(self._receipts))

    def _save(self, snapshot: Snapshot) -> None:
        """Writes the snapshot, and points CURRENT to it."""
        self._checkpoints.save(snapshot)

    def _prune(self, snapshot: Snapshot) -> None:
        """Removes what the published snapshot has made obsolete. A failure here costs only space."""
        try:
            self._wal.prune(snapshot.covered)
            self._checkpoints.prune(snapshot.generation)
        except OSError as error:
            _log.warning("pruning is left to the next checkpoint: %s", error)

    @contextmanager
    def _degrading_on_error(self, what: str) -> Iterator[None]:
        """Turns an OSError in the block into Degraded, and leaves the store degraded. A closed store is refused.

        Whoever holds the write lock enters this inside that lock, so that the failure is noted before the next write.
        """
        if self._closed:
            raise StoreError("the store is closed")
        try:
            yield
        except OSError as error:
            with self._memory_lock:
                self._failure = error
            _log.error("%s failed, and the store is degraded: %s", what, error)
            raise Degraded(f"{what} failed: {error}") from error

    def close(self) -> None:
        """Syncs the log and releases the lock. A degraded store does not sync, since a failed sync is not repeated."""
        with self._checkpoint_lock, self._write_lock, self._resources:
            self._closed = True
            if self._timer:
                self._timer.cancel()
            if self._failure:
                self._wal.restore_if_unlinked()
            else:
                self._wal.sync()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

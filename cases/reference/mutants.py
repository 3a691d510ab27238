"""Variants of the reference store with one mistake each, which prove that the scripts can fail.

A mutant is a subclass of the store, its service or its client. Its docstring is what `chaoskit list` says of it.
It replaces one of the parts that `Store` names in a `_..._class` attribute, or overrides one step of its parent.
`python -m chaoskit.cases.reference.mutants NAME DIRECTORY` serves one, with the options of the real daemon.
"""

import errno
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from chaoskit.refstore import Locked, Store
from chaoskit.refstore.__main__ import main
from chaoskit.refstore.checkpoints import Checkpoints, Snapshot
from chaoskit.refstore.client import Client
from chaoskit.refstore.files import Files
from chaoskit.refstore.lock import InstanceLock
from chaoskit.refstore.namespace import Namespace
from chaoskit.refstore.service import Service
from chaoskit.refstore.store import MAX_VALUE_BYTES
from chaoskit.refstore.wal import SEGMENT_BYTES, Record, Wal


class AckBeforeWrite(Store):
    """A write is acknowledged at once, and reaches the log with the next one."""

    class FaultyWal(Wal):
        _waiting: Record | None = None

        def append(self, record: Record, sync: bool) -> None:
            waiting = self._waiting
            self._waiting = None  # If the append fails, neither record is tried again.
            if waiting:
                super().append(waiting, sync)
            self._waiting = record

    _wal_class = FaultyWal


class CurrentInPlace(Store):
    """CURRENT is truncated and rewritten, not replaced."""

    class FaultyFiles(Files):
        def replace(self, name: str, data: bytes) -> None:
            if name != "CURRENT":
                super().replace(name, data)
                return
            with open(self.root / name, "wb", buffering=0) as file:
                self.write_all(file.fileno(), data)
                self.sync(file.fileno(), name)
            self.sync_directory(".")

    _files_class = FaultyFiles


class PublishBeforeBlobs(Store):
    """CURRENT points to a generation before its blobs are written."""

    class FaultyCheckpoints(Checkpoints):
        def write_blobs(self, directory: str, blobs: dict[str, bytes]) -> None:
            self._late_blobs = blobs

        def save(self, snapshot: Snapshot) -> None:
            super().save(snapshot)
            super().write_blobs(f"checkpoints/gen-{snapshot.generation}", self._late_blobs)

    _checkpoints_class = FaultyCheckpoints


class PruneWalEarly(Store):
    """The log is pruned before the checkpoint that covers it is published."""

    def _save(self, snapshot: Snapshot) -> None:
        self._wal.prune(snapshot.covered)
        super()._save(snapshot)


class SwallowEnospc(Store):
    """ENOSPC from a write is ignored."""

    class FaultyFiles(Files):
        def write_all(self, fd: int, data: bytes) -> None:
            try:
                super().write_all(fd, data)
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    _files_class = FaultyFiles


class IgnoreShortWrite(Store):
    """The count that a write returns is not looked at."""

    class FaultyFiles(Files):
        def write_all(self, fd: int, data: bytes) -> None:
            if data:
                os.write(fd, data)

    _files_class = FaultyFiles


class TrustNlink(Store):
    """The log counts as linked while its link count is not 0, which misses an unlink on NFS."""

    class FaultyWal(Wal):
        def has_its_name(self, fd: int) -> bool:
            return os.fstat(fd).st_nlink > 0

    _wal_class = FaultyWal


class StealForeignLock(Store):
    """A lock counts as stale if its pid is not running here, whichever host holds it."""

    class FaultyLock(InstanceLock):
        def is_stale(self, pid: int, host: str) -> bool:
            return super().is_stale(pid, self.host)

    _instance_lock_class = FaultyLock


class NeverBreakLock(Store):
    """A dead holder's lock is respected for ever."""

    class FaultyLock(InstanceLock):
        def is_stale(self, pid: int, host: str) -> bool:
            return False

    _instance_lock_class = FaultyLock


class RenameOverLock(Store):
    """A stale lock is replaced by a rename, which two openers can both do."""

    class FaultyLock(InstanceLock):
        def take_name(self, candidate: Path, name: Path) -> None:
            os.rename(candidate, name)

        def remove_all_but(self, number: int) -> None:
            """Removes nothing, because removing the other opener's candidate would hide the race some of the time."""

    _instance_lock_class = FaultyLock


class IoUnderReadLock(Store):
    """The checkpoint is written under the lock that readers need."""

    def _save(self, snapshot: Snapshot) -> None:
        with self._memory_lock:
            super()._save(snapshot)


class RetryFsync(Store):
    """A failed fsync is repeated, and its success is believed."""

    class FaultyFiles(Files):
        def sync(self, fd: int, name: str) -> None:
            try:
                super().sync(fd, name)
            except OSError:
                super().sync(fd, name)

    _files_class = FaultyFiles


class NoWalChecksum(Store):
    """A record of the log is taken for whole if it is long enough."""

    class FaultyWal(Wal):
        def is_intact(self, encoded: bytes) -> bool:
            return True

    _wal_class = FaultyWal


class AnonymousLock(Store):
    """A refusal does not say who holds the lock."""

    class FaultyLock(InstanceLock):
        def require_free(self, number: int) -> int | None:
            try:
                return super().require_free(number)
            except Locked:
                raise Locked("the store is in use") from None

    _instance_lock_class = FaultyLock


class ForgetReceipts(Store):
    """A checkpoint leaves out the receipts."""

    def _save(self, snapshot: Snapshot) -> None:
        super()._save(Snapshot(snapshot.generation, snapshot.covered, snapshot.entries, receipts={}))


class TimerSyncsAll(Store):
    """A write that asks for a sync is left to the timer too."""

    def put(self, key: str, value: str, sync: bool = True) -> None:
        super().put(key, value, sync=False)


class ProbeTakesLock(Store):
    """The format is found by opening the store."""

    @classmethod
    def probe(cls, directory: str | os.PathLike[str]) -> str:
        with cls(directory):
            return super().probe(directory)


class TruncateLargeValue(Store):
    """A value over the limit is cut to fit."""

    def put(self, key: str, value: str, sync: bool = True) -> None:
        # The daemon passes on whatever a request holds. What is not text goes on unchanged, for the store to refuse.
        with suppress(AttributeError):
            value = value.encode()[:MAX_VALUE_BYTES].decode(errors="ignore")
        super().put(key, value, sync)


class NoBlobDigest(Store):
    """A blob is taken for sound if it is there."""

    class FaultyCheckpoints(Checkpoints):
        def _read_verified(self, name: str, digest: str) -> bytes:
            with suppress(OSError, ValueError):
                if "/blobs/" in name and json.loads(data := (self._root / name).read_bytes()):
                    return data
            return super()._read_verified(name, digest)

    _checkpoints_class = FaultyCheckpoints


class _UnmarkedWal(Wal):
    def _note_synced(self, number: int) -> None:
        """Notes nothing."""


class NoSyncedMark(Store):
    """The store does not note how far its log is synced, so damage to the last record looks like a torn tail."""

    _wal_class = _UnmarkedWal


class ReadLogOnce(Store):
    """One read is taken for a whole segment of the log."""

    class FaultyWal(Wal):
        def _bytes_of(self, first: int) -> bytes:
            with open(self._files.root / f"wal/{first:012}.log", "rb", buffering=0) as file:
                return file.read(2 * SEGMENT_BYTES)

    _wal_class = FaultyWal


class TidyUpOnInterrupt(Store):
    """On Ctrl-C the store tidies up, and takes the segments of its log for temporary files."""

    def __exit__(self, kind: object = None, *_: object) -> None:
        self.close()
        if kind is KeyboardInterrupt:
            for first in self._wal.segments():
                (self._files.root / f"wal/{first:012}.log").unlink()


class MemoryWhenReadOnly(Store):
    """On a read-only file system, a write is kept in memory, and acknowledged all the same."""

    class FaultyWal(Wal):
        def append(self, record: Record, sync: bool) -> None:
            try:
                super().append(record, sync)
            except OSError as error:
                if error.errno != errno.EROFS:
                    raise

    _wal_class = FaultyWal


class DeleteNotLogged(Store):
    """A delete changes only the memory."""

    def delete(self, key: str) -> None:
        with self._write_lock:
            self._apply(Record(self._last_number, {key: None}))


class CheckpointRevivesDeleted(Store):
    """A checkpoint is laid over the one before, so it still has the keys that were deleted since."""

    def _save(self, snapshot: Snapshot) -> None:
        super()._save(snapshot._replace(entries=self._checkpoints.load().entries | snapshot.entries))


class TornBatch(Store):
    """A batch is logged as one record for each of its keys."""

    def write_batch(self, changes: Mapping[str, str | None]) -> None:
        for key, value in changes.items():
            super().write_batch({key: value})


class ReadBeforeDurable(Store):
    """Readers see a write before it is in the log."""

    def _commit(self, record: Record, sync: bool) -> None:
        before = dict(self._entries), dict(self._receipts), self._last_number
        self._apply(record)
        try:
            self._wal.append(record, sync)
        except OSError:
            self._entries, self._receipts, self._last_number = before
            raise


class GroupCommitAcksEarly(Service):
    """A put that arrives during a sync is acknowledged with it, although it has not been covered."""

    class FaultyNamespace(Namespace):
        _has_follower = False

        def put(self, key: str, value: str, sync: bool = True) -> None:
            super().put(key, value, sync and not self._has_follower)
            self._has_follower = len(self._queued) > 1

        def delete(self, key: str) -> None:
            super().delete(key)
            self._has_follower = len(self._queued) > 1

        def write_batch(self, changes: dict[str, str | None]) -> None:
            super().write_batch(changes)
            self._has_follower = len(self._queued) > 1

    namespace_class = FaultyNamespace


class AcceptAnySession(Service):
    """A session from before a restart is taken for a live one."""

    def knows(self, session: str) -> bool:
        return True


class SharedNamespace(Service):
    """Namespaces are told apart by their first letter."""

    def namespace(self, name: str) -> Namespace:
        return super().namespace(name[:1])


class UnboundedQueue(Service):
    """A namespace queues any number of writes."""

    class FaultyNamespace(Namespace):
        max_queued = sys.maxsize

    namespace_class = FaultyNamespace


class ClientWaitsForever(Client):
    """The client has no deadline."""

    def __init__(self, address: str, *, namespace: str = "", timeout_s: float = 0) -> None:
        super().__init__(address, namespace=namespace, timeout_s=1e6)


def _without_sync(pattern: str, what: str) -> type[Store]:
    """Makes a mutant that does not sync the files whose names match `pattern`. `what` describes those files."""

    class Mutant(Store):
        class FaultyFiles(Files):
            def sync(self, fd: int, name: str) -> None:
                if not re.fullmatch(pattern, name):
                    super().sync(fd, name)

        _files_class = FaultyFiles
        # A store that does not sync its log has nothing to note of that either.
        _wal_class = _UnmarkedWal if pattern.startswith("wal") else Wal

    Mutant.__doc__ = f"The sync of {what} is left out."
    return Mutant


_STORES: dict[str, type[Store]] = {
    "ack-before-write": AckBeforeWrite,
    "current-in-place": CurrentInPlace,
    "publish-before-blobs": PublishBeforeBlobs,
    "prune-wal-early": PruneWalEarly,
    "swallow-enospc": SwallowEnospc,
    "ignore-short-write": IgnoreShortWrite,
    "trust-nlink": TrustNlink,
    "steal-foreign-lock": StealForeignLock,
    "never-break-lock": NeverBreakLock,
    "rename-over-lock": RenameOverLock,
    "io-under-read-lock": IoUnderReadLock,
    "retry-fsync": RetryFsync,
    "no-wal-checksum": NoWalChecksum,
    "anonymous-lock": AnonymousLock,
    "forget-receipts": ForgetReceipts,
    "timer-syncs-all": TimerSyncsAll,
    "probe-takes-lock": ProbeTakesLock,
    "truncate-large-value": TruncateLargeValue,
    "no-blob-digest": NoBlobDigest,
    "no-synced-mark": NoSyncedMark,
    "read-log-once": ReadLogOnce,
    "tidy-up-on-interrupt": TidyUpOnInterrupt,
    "memory-when-read-only": MemoryWhenReadOnly,
    "delete-not-logged": DeleteNotLogged,
    "checkpoint-revives-deleted": CheckpointRevivesDeleted,
    "torn-batch": TornBatch,
    "read-before-durable": ReadBeforeDurable,
}
_SERVICES: dict[str, type[Service]] = {
    "accept-any-session": AcceptAnySession,
    "shared-namespace": SharedNamespace,
    "unbounded-queue": UnboundedQueue,
    "group-commit-acks-early": GroupCommitAcksEarly,
}
_CLIENTS: dict[str, type[Client]] = {"client-waits-forever": ClientWaitsForever}
_STORES_WITHOUT_A_SYNC = {
    "no-fsync-blob": _without_sync(r".*/blobs/.*", "each blob"),
    "no-fsync-blob-dir": _without_sync(r".*/blobs", "the blob directory"),
    "no-fsync-manifest": _without_sync(r".*/manifest\.json", "the manifest"),
    "no-fsync-staging-dir": _without_sync(r"checkpoints/staging-\d+", "the staging directory"),
    "no-fsync-checkpoint-parent": _without_sync(r"checkpoints", "the directory of generations"),
    "no-fsync-current": _without_sync(r"CURRENT\.tmp", "the new pointer"),
    "no-fsync-current-parent": _without_sync(r"\.", "the pointer's directory"),
    "no-fsync-wal-append": _without_sync(r"wal/.*\.log", "an appended record"),
    "no-fsync-wal-segment": _without_sync(r"wal/.*\.tmp", "a new or rewritten segment"),
    "no-fsync-wal-dir": _without_sync(r"wal", "the log's directory"),
}
MUTANTS: dict[str, type] = {**_STORES, **_SERVICES, **_CLIENTS, **_STORES_WITHOUT_A_SYNC}


def store_class(mutant: str | None) -> type[Store]:
    """Returns the mutant if its mistake is in the store, and otherwise the sound store."""
    return (_STORES | _STORES_WITHOUT_A_SYNC).get(mutant or "", Store)


def service_class(mutant: str | None) -> type[Service]:
    """Returns the mutant if its mistake is in the service, and otherwise the sound service."""
    return _SERVICES.get(mutant or "", Service)


def client_class(mutant: str | None) -> type[Client]:
    """Returns the mutant if its mistake is in the client, and otherwise the sound client."""
    return _CLIENTS.get(mutant or "", Client)


def mutant_main(words: Sequence[str]) -> int:
    """Takes the mutant's name, and then the daemon's own arguments."""
    mutant, *arguments = words
    return main(arguments, store_class(mutant), service_class(mutant))


if __name__ == "__main__":
    sys.exit(mutant_main(sys.argv[1:]))

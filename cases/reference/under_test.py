"""What the scripts require of the reference store when they recover and judge it, beyond what any Target must do."""

import sys
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import cast

from chaoskit import Case, Target, Violation
from chaoskit.refstore import Corrupt
from chaoskit.refstore.client import Client

from ..connections import errors_as_refusals
from ..servers import TIMEOUT_S
from ..store_under_test import StoreUnderTest
from . import catalogue, degraded, locks, reopening
from .generations import NEW, OLD, Generations
from .mutants import store_class
from .target import PHASES_AFTER_PUBLICATION, PHASES_UP_TO_PUBLICATION, PUBLISHING_PHASE, Refstore, opened_in_process

_WRITE_WHILE_PAUSED_S = 1.0  # The script goes on if a write beside a paused checkpoint takes longer than this.
# `_write_more` leaves these entries, by their keys in the store itself.
_OTHER_KINDS = {"kinds\x1fdelivered": "once", "kinds\x1ftimer": "not synced by itself"}


class ReferenceUnderTest(StoreUnderTest):
    """The reference store. It promises exact generations, a degraded mode, a restored log and a replaced lock."""

    own_scenarios = frozenset(catalogue.SCENARIOS)
    mutants_caught_by = catalogue.MUTANTS_CAUGHT_BY
    client: Refstore

    def __init__(self, case: Case, *, will_lose_power: bool = False) -> None:
        super().__init__(case, will_lose_power=will_lose_power)
        self._generations = Generations()

    # These methods drive the store.

    def opened(self, directory: Path, timeout_s: float = TIMEOUT_S) -> AbstractContextManager[Refstore]:
        """Opens the store in this process. It never waits for its lock, so it needs no timeout."""
        return opened_in_process(directory, self.case.mutant)

    def _opened_for_setup(self) -> AbstractContextManager[Refstore]:
        """Has the sound store make the first writes, so that a mutant too starts from a sound directory."""
        return opened_in_process(self.directory, mutant=None)

    def protocol_client(self, namespace: str = "") -> Client:
        """Connects a client that has all the daemon's methods, and raises its errors as they are."""
        return self._connections.enter_context(self.client.client(namespace))

    @property
    def mid_save_phase(self) -> str:
        return "write-manifest"

    def ask_health(self, connection: Target) -> None:
        with errors_as_refusals():
            cast(Refstore, connection).store.health()

    def contents(self, connection: Target) -> list[tuple[str, str]]:
        """The store counts the writes of each key, so one that is replayed twice shows."""
        with errors_as_refusals():
            entries = cast(Refstore, connection).store.entries()
        replayed = {key for key, (_, version) in entries.items() if version > max(1, self._times_written[key])}
        return [(key, entries[key][0]) for key in (*entries, *replayed)]

    def checkpoint(self) -> None:
        self._generations.attempt(self.ledger.acknowledged, self._times_written)
        with errors_as_refusals():
            generation = self.client.checkpoint()
        self._generations.acknowledge(generation)
        self.promised(generation)

    def _write_more(self) -> None:
        """Adds a record of each other kind. A checkpoint is held meanwhile, so that the log has two segments."""
        client = self.protocol_client("kinds")
        with errors_as_refusals():
            client.put("deleted", "soon")
            pause = self.program.arm("pause@mkdir:checkpoints/staging-*#1")
            pause.wait(TIMEOUT_S, unless=self.in_background(self.protocol_client().checkpoint))
            client.deliver([("receipt", "delivered", "once")])
            client.put("timer", "not synced by itself", sync=False)
            client.delete("deleted")
        super()._write_more()

    # These methods judge how the store meets damage at rest.

    def read_back_damaged(self, directory: Path) -> bool:
        """A refusal must be the store's own error for damage, and not whatever a parser happens to raise."""
        try:
            with store_class(self.case.mutant)(directory) as store:
                connection = Refstore(directory, 0, self.case.mutant)
                connection.store = store
                found = self.contents(connection)
        except Corrupt:
            return False
        except Exception as error:
            raise Violation("crash", f"the store raises {error!r:.100}, where Corrupt is due") from None
        self.require_undamaged([(key, value) for key, value in found if key not in _OTHER_KINDS])
        if (kinds := {key: value for key, value in found if key in _OTHER_KINDS}) != _OTHER_KINDS:
            raise Violation("lost-write", f"the records of the other kinds have left {kinds}")
        return True

    # These methods judge a recovery.

    def require_checkpoint_on_disk(self, directory: Path, promises: Sequence[Hashable] | None = None) -> None:
        self._generations.require_on_disk(directory, promises)

    def expect_save_stopped_at(self, point: str, *, after_call: bool = False) -> None:
        """Expects the old generation until CURRENT has been renamed, and the new one from then on."""
        if point in PHASES_AFTER_PUBLICATION or (point == PUBLISHING_PHASE and after_call):
            self._generations.allow_only(NEW)
        elif point in PHASES_UP_TO_PUBLICATION:
            self._generations.allow_only(OLD)

    def restart_command(self, directory: Path) -> list[str]:
        return [sys.executable, "-P", "-m", reopening.__name__, self.case.mutant or "", str(directory)]

    def connection_after_restart(self, earlier: Target) -> Target:
        """Requires the same connection to work, because the store's client reconnects by itself."""
        return earlier

    # These methods judge how the store meets a failed call.

    def may_refuse_to_open(self, fault: str) -> bool:
        """Any failed call is an excuse. A short write or read is not, because the store must simply do the rest."""
        return fault not in degraded.HARMLESS_FAULTS

    def work_through_error(self, fault: str, point: str) -> None:
        degraded.work_through_error(self, self._generations, fault, point)

    # These methods judge how the store meets the loss of its log.

    @contextmanager
    def write_at_risk(self) -> Iterator[None]:
        """Makes one more write, because the paused checkpoint has begun a new and empty segment.

        A mutant may make that write wait for the checkpoint, so it need not be acknowledged until the block ends.
        """
        write = self.in_background(partial(self.write, self.connect()))
        wait([write], _WRITE_WHILE_PAUSED_S)
        yield
        write.result(TIMEOUT_S)

    def finish_work_with_log_unlinked(self) -> None:
        """Requires the work to succeed, because the store writes its log again."""
        self.release_and_finish_work()

    def kill_and_require_unlinked_writes(self) -> None:
        """Also requires that health has told of the restored log. A lost write is worse, so that is judged first."""
        restored_bytes = self.protocol_client().health()["restored_bytes"]
        super().kill_and_require_unlinked_writes()
        self.case.measure(restored_bytes=restored_bytes)
        if restored_bytes == 0:
            raise Violation("failure-not-reported", "health reports no restored bytes")

    # These methods judge the store's lock.

    def require_opener_refused(self, opener: str) -> None:
        locks.require_refusal(self, opener)

    def require_live_lock_respected(self) -> None:
        self.require_opener_refused("an opener beside the live holder")

    def require_recovery_from_stale_locks(self, locked_files: Sequence[str]) -> None:
        """Requires that the store replaces its one lock, without waiting for it to be released."""
        (lock,) = locked_files
        locks.require_replacement(self, lock)

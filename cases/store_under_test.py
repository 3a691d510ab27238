"""What a script requires of any store. These methods are the stages of recovering and judging in a trial of `run`.

Each raises Violation if the store breaks its promise. They ask only for what a Target declares. A store that promises
more has a subclass that overrides some of them, which matching.py picks.
"""

import sys
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import ClassVar

from chaoskit import Ledger, Target, Violation

from . import restarting
from .connections import Refused, errors_as_refusals, refusals_as_failed_recovery
from .hosting import words_for
from .servers import TIMEOUT_S, contents_or_refusal
from .store_driver import StoreDriver

_KEPT_OUT_S = 2.0  # An opener that has waited this long for the lock counts as refused.
_WRITE_AFTER_ERROR_S = 2.0  # A store may stop answering after an error, so the next write waits only this long.


def refusal_of(opening: AbstractContextManager[Target], opener: str) -> Refused:
    """Tries to open a locked store, and returns the refusal. `opener` describes who tries, for the finding."""
    try:
        with opening:
            fix = "replace a lock only if its holder is on this host, and dead"
            raise Violation("lock-not-respected", f"{opener} gets in", fix=fix)
    except Refused as refusal:
        return refusal


class StoreUnderTest(StoreDriver):
    """A store, with the promises that every Target makes."""

    # These are the ids of the scenarios that are written for this store alone.
    own_scenarios: ClassVar[Collection[str]] = ()
    # This gives, for a mutant, the beginning of the ids of the trials that are known to catch it.
    mutants_caught_by: ClassVar[Mapping[str, str]] = {}

    _has_struck_recovery = False

    # These methods judge a recovery.

    def require_recovery(self, directory: Path | None = None) -> None:
        """Opens the stopped store, or a copy of it in `directory`, and requires all that it has acknowledged."""
        self._recover(directory or self.directory, None)
        if directory is None:
            self.require_recovery_to_survive_faults()

    def require_recovery_to_survive_faults(self) -> None:
        """With --depth 2, has the engine strike the stopped store's recovery, and requires a recovery from that."""

        def recover(directory: Path, promises: Sequence[Hashable]) -> None:
            self._recover(directory, promises if self._will_lose_power else self.promises)

        if not self._has_struck_recovery:
            self._has_struck_recovery = True
            self.case.strike_recovery(recover, self.restart_command)

    def require_recovery_from_power_loss(self) -> None:
        """Has the engine build the states that a power loss could leave, and requires a recovery from each."""
        self.case.lose_power(self._recover, self.restart_command)

    def _recover(self, directory: Path, promises: Sequence[Hashable] | None) -> None:
        """Opens the store in `directory`, and judges what it holds.

        After a power loss, `promises` are those made before it. Otherwise they are None, and every promise counts.
        """
        ledger = self.ledger if promises is None else self.ledger.after_power_loss(promises)
        with refusals_as_failed_recovery(), ExitStack() as resources:
            with self.case.recovering(directory):
                self.require_checkpoint_on_disk(directory, promises)
                recovered = resources.enter_context(self.opened(directory))
            self.require_working(recovered, ledger)

    def require_working(self, connection: Target, ledger: Ledger) -> None:
        """Requires each acknowledged write once, nothing that was never written, and a further write and checkpoint."""
        ledger.judge(self.contents(connection))
        self.require_further_work(connection)

    def require_further_work(self, connection: Target) -> None:
        with errors_as_refusals():
            connection.write("after-restart", "yes")
            if self.target.defines("checkpoint"):
                connection.checkpoint()
            found = connection.read("after-restart")
        if found != "yes":
            raise Violation("lost-write", "a write made after the restart can't be read back")

    def require_checkpoint_on_disk(self, directory: Path, promises: Sequence[Hashable] | None = None) -> None:
        """Judges the checkpoint's files before recovery replays the log. By default their format is not known."""

    def expect_save_stopped_at(self, point: str, *, after_call: bool = False) -> None:
        """Narrows down which checkpoint a recovery may find. By default the old and the new are both allowed."""

    def restart_command(self, directory: Path) -> Sequence[str]:
        """Gives a command that recovers the store and exits, so that a second fault can strike while it runs."""
        words = words_for(self.target, self.case.free_port(), self.case.mutant)
        return [sys.executable, "-P", "-m", restarting.__name__, *words]

    def connection_after_restart(self, earlier: Target) -> Target:
        """Gives the connection that must work after a restart. By default a client need not reconnect by itself."""
        return self.client

    # These methods judge how the store meets damage at rest.

    def read_back_damaged(self, directory: Path) -> bool:
        """Says whether the store has given the right data. If not it must have refused, and not crashed or hung."""
        found = contents_or_refusal(self.case, directory)
        if found is not None:
            self.require_undamaged(found)
        return found is not None

    def require_undamaged(self, found: Sequence[tuple[str, str]]) -> None:
        if wrong := self.ledger.compare(found)["unexpected"]:
            raise Violation("damage-served", f"{wrong[0][:40]!r} is read back with what was never written")
        self.ledger.judge(found)

    # These methods judge how the store meets a failed call.

    def may_refuse_to_open(self, fault: str) -> bool:
        """Says whether this fault, if it strikes during start-up, excuses a store that does not come up."""
        return True

    def work_through_error(self, fault: str, point: str) -> None:
        """Does the work. The store may fail a call or exit, but it must keep any write that it acknowledges later."""
        try:
            self.work()
        except Refused as refusal:
            self.case.note(f"the client is told: {refusal}")
            with suppress(Refused):
                self.write(self.connect(_WRITE_AFTER_ERROR_S))
        self.wait_for_late_phase()

    # These methods judge what follows a pause.

    def release_and_finish_work(self, *, may_fail: bool = False) -> None:
        """Lets the paused store go on, and requires that the work in the background ends."""
        self.program.release()
        self.case.note("released")
        try:
            self.background_work.result(TIMEOUT_S)
        except TimeoutError:
            raise Violation("hang", "the checkpoint does not complete once it is released") from None
        except Refused as refusal:
            if not may_fail:
                raise Violation("fails-after-pause", f"once released, {refusal}") from None

    # These methods judge how the store meets the loss of its log.

    @contextmanager
    def write_at_risk(self) -> Iterator[None]:
        """Makes sure that the log holds a write that an unlink in the block could lose. Most logs hold one already."""
        yield

    def finish_work_with_log_unlinked(self) -> None:
        """Lets the paused store go on. It may fail the work, because to stop acknowledging is one way to be safe."""
        self.release_and_finish_work(may_fail=True)

    def kill_and_require_unlinked_writes(self) -> None:
        """Requires that the writes in a log which was unlinked some time ago survive a kill."""
        self.kill()
        self.require_recovery()

    # These methods judge the store's lock.

    def require_opener_refused(self, opener: str) -> None:
        """Requires that another process can't open the store. `opener` describes it, for the finding."""
        refusal_of(self.opened(self.directory, _KEPT_OUT_S), opener)

    def require_live_lock_respected(self) -> None:
        """Judges the lock while its holder is alive. By default nothing is required: a lock need not be exclusive."""

    def require_recovery_from_stale_locks(self, locked_files: Sequence[str]) -> None:
        """The store may refuse to open while its dead process holds its locks. It must recover once they are free."""
        with suppress(Refused), self.opened(self.directory, _KEPT_OUT_S) as connection:
            self.ledger.judge(self.contents(connection))
        self.program.release_locks()
        self.case.note("the locks are released")
        self.require_recovery()

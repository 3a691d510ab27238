"""The reference store's promises about its lock, which are judged while the holder runs and after it has died.

A refused opener is told the holder's pid, and changes nothing. A dead holder's lock is replaced by exactly one opener
on the holder's host, which logs that. Two of these promises are about the words of a message, since an operator acts
on them: `_names_holder` and `_logs_replacement` are the only places that read those words.
"""

from pathlib import Path

from chaoskit import Program, Violation

from ..connections import Refused, refusals_as_failed_recovery
from ..servers import TIMEOUT_S
from ..store_under_test import StoreUnderTest, refusal_of
from .on_disk import fingerprint
from .target import opened_in_process, without_log_prefix


def _names_holder(refusal: Refused, holder: Program) -> bool:
    return f"pid {holder.pid} " in str(refusal)


def _logs_replacement(opener: Program) -> bool:
    return "stale lock" in opener.stderr


def require_refusal(store: StoreUnderTest, opener: str, host: str | None = None) -> None:
    """Requires that an opener on `host`, or else on this one, is refused. `opener` describes it, for the finding."""
    before = fingerprint(store.directory)
    refusal = refusal_of(opened_in_process(store.directory, store.case.mutant, host), opener)
    if not _names_holder(refusal, store.program):
        raise Violation("lock-not-respected", f"{opener} is not told the holder's pid: {refusal}")
    if fingerprint(store.directory) != before:
        raise Violation("lock-not-respected", f"{opener} is refused, but has changed the directory")


def require_replacement(store: StoreUnderTest, lock: str) -> None:
    """Requires that the store recovers although its dead process still holds `lock`."""
    stale_inode = (store.directory / lock).stat().st_ino
    require_refusal(store, "an opener on another host", host="another-host")
    with store.case.recovering(store.directory):
        store.require_checkpoint_on_disk(store.directory)
        winners, refusals = _race_two_openers(store)
        _require_one_winner(winners, refusals, is_replaced=_has_other_lock(store.directory, stale_inode))
    if not _logs_replacement(winners[0]):
        raise Violation("stale-lock-not-replaced", "the replacement is not logged")
    with refusals_as_failed_recovery():
        store.require_working(store.client, store.ledger)


def _race_two_openers(store: StoreUnderTest) -> tuple[list[Program], list[Refused]]:
    """Lets both openers find the lock stale before either may take it. Returns those that got in, and the refusals."""
    openers = [store.new_server(), store.new_server()]
    for program, _ in openers:
        program.arm("pause@link:LOCK*#1")
        program.arm("pause@rename:LOCK*#1")
        program.start()
    for program, _ in openers:
        program.wait_for_pause(TIMEOUT_S)
    winners = []
    refusals = []
    for program, connection in openers:
        program.release()
        try:
            store.use_server(program, connection)
            winners.append(program)
        except Refused as refusal:
            refusals.append(refusal)
    return winners, refusals


def _has_other_lock(directory: Path, stale_inode: int) -> bool:
    return any(path.stat().st_ino != stale_inode for path in directory.glob("LOCK.*"))


def _require_one_winner(winners: list[Program], refusals: list[Refused], *, is_replaced: bool) -> None:
    """`is_replaced` says whether an opener has made a new lock, which stays on disk even if that opener then fails."""
    if len(winners) > 1:
        fix = "take the next lock with link, which fails for the second opener"
        raise Violation("lock-not-respected", "two racing openers both get in", fix=fix)
    if not winners:
        reason = without_log_prefix(str(refusals[0]))
        if is_replaced:
            raise Violation("recovery-failed", f"after the restart: {reason}")
        fix = "pass over a lock whose holder is on this host, and dead"
        raise Violation("stale-lock-not-replaced", f"no opener gets in: {reason}", fix=fix)
    if not is_replaced:
        raise Violation("stale-lock-not-replaced", "the new holder has no lock on a new inode")

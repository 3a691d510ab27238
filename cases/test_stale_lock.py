"""The trials of the store's lock: it keeps a second opener out, and no write is lost if it outlives its holder."""

import pytest

from chaoskit import Case

from .matching import under_test
from .store_under_test import StoreUnderTest


@pytest.mark.faults("stale-lock")
def test_stale_lock(case: Case) -> None:
    with under_test(case) as store:
        store.hold(case.point)
        store.require_live_lock_respected()
        locks = _kill_keeping_locks(store)
        store.expect_save_stopped_at(case.point)
        store.require_recovery_to_survive_faults()
        store.require_recovery_from_stale_locks(locks)


@pytest.mark.scenario("scenario:second-opener")
def test_second_opener(case: Case) -> None:
    with under_test(case) as store:
        store.start()
        store.write()
        store.require_opener_refused("a second opener")
        store.write()
        store.kill()
        store.require_recovery()


@pytest.mark.scenario("scenario:stale-locks")
def test_stale_locks_without_a_checkpoint(case: Case) -> None:
    with under_test(case) as store:
        store.start()
        store.write()
        locks = _kill_keeping_locks(store)
        store.require_recovery_from_stale_locks(locks)


def _kill_keeping_locks(store: StoreUnderTest) -> list[str]:
    """Kills the store as an NFS client dies, with its locks still held. Returns the names of the locked files."""
    locks = store.program.kill_keeping_locks(store.target.lock or "**")
    store.case.note(f"killed, and {', '.join(locks)} stays locked")
    return locks

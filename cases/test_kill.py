"""The trials of signals: wherever the store is killed or interrupted, it recovers with every acknowledged write."""

from contextlib import suppress

import pytest

from chaoskit import Case

from .connections import Refused
from .matching import under_test

_CLEAN_UP_S = 5.0  # An interrupted store that is still there after this long is killed.


@pytest.mark.faults("kill")
def test_kill(case: Case) -> None:
    with under_test(case, will_lose_power=True) as store:
        with suppress(Refused):  # The kill cuts the start-up or the work short.
            store.start(case.fault, case.point)
            store.work()
        store.wait_for_late_phase()
        store.kill()
        if store.fired:
            store.expect_save_stopped_at(case.point, after_call=case.fault == "kill:after")
        store.require_recovery()


@pytest.mark.faults("interrupt")
def test_interrupt(case: Case) -> None:
    """The store may clean up and exit, or go on. What it has acknowledged must survive that, and a power loss then."""
    with under_test(case, will_lose_power=True) as store:
        with suppress(Refused):
            store.start(case.fault, case.point)
            store.work()
        store.wait_for_late_phase()
        if store.fired:
            store.program.wait(_CLEAN_UP_S)
        store.kill()
        store.require_recovery()
        store.require_recovery_from_power_loss()


@pytest.mark.scenario("scenario:kill-during-save")
def test_kill_during_save(case: Case) -> None:
    with under_test(case) as store:
        store.hold(store.mid_save_phase)
        store.kill()
        store.expect_save_stopped_at(store.mid_save_phase)
        store.require_recovery()

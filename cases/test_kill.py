"""The trials of SIGKILL: wherever the store is killed, it recovers with every acknowledged write."""

from contextlib import suppress

import pytest

from chaoskit import Case

from .connections import Refused
from .matching import under_test


@pytest.mark.faults("kill")
def test_kill(case: Case) -> None:
    with under_test(case) as store:
        with suppress(Refused):  # The kill cuts the start-up or the work short.
            store.start(case.fault, case.point)
            store.work()
        store.wait_for_late_phase()
        store.kill()
        if store.fired:
            store.expect_save_stopped_at(case.point, after_call=case.fault == "kill:after")
        store.require_recovery()


@pytest.mark.scenario("scenario:kill-during-save")
def test_kill_during_save(case: Case) -> None:
    with under_test(case) as store:
        store.hold(store.mid_save_phase)
        store.kill()
        store.expect_save_stopped_at(store.mid_save_phase)
        store.require_recovery()

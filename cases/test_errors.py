"""The trials of a failed call: it loses nothing that was acknowledged, even if the power goes later."""

import pytest

from chaoskit import Case, Inconclusive, Violation

from .connections import Refused
from .matching import under_test
from .store_under_test import StoreUnderTest


@pytest.mark.faults("errno", "disk-full", "short-write", "short-read", "close-error", "read-only", "cross-device")
def test_error(case: Case) -> None:
    with under_test(case, will_lose_power=True) as store:
        _start_and_meet_error(store, case.fault, case.point)
        store.kill()
        store.require_recovery()
        store.require_recovery_from_power_loss()


@pytest.mark.scenario("scenario:enospc-during-save")
def test_enospc_during_save(case: Case) -> None:
    with under_test(case) as store:
        _start_and_meet_error(store, "enospc", store.mid_save_phase)
        store.kill()
        store.require_recovery()
        if not store.fired:
            raise Inconclusive(f"the fault never fired: the store did its work without {store.mid_save_phase}.")


def _start_and_meet_error(store: StoreUnderTest, fault: str, point: str) -> None:
    """Runs the store into the fault, which strikes either during its start-up or during the work."""
    try:
        store.start(fault, point)
    except Refused as refusal:
        if not (store.fired and store.may_refuse_to_open(fault)):
            raise Violation("recovery-failed", f"the store does not open: {refusal}") from None
    else:
        store.work_through_error(fault, point)

"""The trials of a power loss: whatever part of the unsynced changes survives, the store keeps all that it promised.

The work is recorded once, without a fault. The engine builds the crash states of every point from that one trace.
"""

import pytest

from chaoskit import Case

from .matching import under_test


@pytest.mark.faults("power-loss")
def test_power_loss(case: Case) -> None:
    with under_test(case, will_lose_power=True) as store:
        store.start()
        store.work()
        store.require_recovery_from_power_loss()

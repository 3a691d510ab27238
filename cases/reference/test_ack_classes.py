"""The scenario of the reference store's two classes of acknowledgement: synced, and left to the timer.

Both survive a kill. A power loss may take a write that was left to the timer, and never one that was synced.
"""

import pytest

from chaoskit import Case

from .under_test import ReferenceUnderTest


@pytest.mark.scenario("scenario:ack-classes")
def test_ack_classes(case: Case) -> None:
    with ReferenceUnderTest(case, will_lose_power=True) as store:
        store.start()
        client = store.protocol_client()
        for synced in (False, False, True, False, False):
            key, value = store.next_write()
            client.put(key, value, sync=synced)
            store.ledger.acknowledge(key, synced=synced)
            store.promised(key)
        store.kill()
        store.require_recovery()
        store.require_recovery_from_power_loss()

"""The trials of damage at rest: the store gives every acknowledged write as it was, or else refuses loudly.

The work is recorded once for many trials. The engine damages a copy of what it has left for each.
"""

import pytest

from chaoskit import Case

from .matching import under_test


@pytest.mark.faults("corrupt")
def test_corruption(case: Case) -> None:
    with under_test(case, will_lose_power=True) as store:
        store.fill_and_kill()
        case.damage_files(store.read_back_damaged)

"""The trials of a stuck checkpoint: it completes once it is released.

While it is stuck, reads answer and a second opener is refused, if the target declares that they do.
"""

import pytest

from chaoskit import Case, Violation

from .connections import Refused
from .matching import under_test
from .store_under_test import StoreUnderTest

_ANSWER_S = 2.0


@pytest.mark.faults("pause")
def test_pause(case: Case) -> None:
    with under_test(case) as store:
        store.hold(case.point)
        if case.target.reads_while_saving:
            _require_reads_to_answer(store)
        if case.target.exclusive:
            store.require_opener_refused("a second opener")
        store.release_and_finish_work()
        store.kill()
        store.require_recovery()


def _require_reads_to_answer(store: StoreUnderTest) -> None:
    try:
        reader = store.connect(_ANSWER_S)
        store.ask_health(reader)
        store.ledger.judge(store.contents(reader))
    except Refused:
        detail = f"reads get no answer in {_ANSWER_S:.0f} s while the checkpoint is held"
        raise Violation("hang", detail, fix="do no I/O under the lock that readers need") from None

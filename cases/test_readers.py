"""The two load gates which show that a stuck disk holds up no reader."""

import time

import pytest

from chaoskit import Case, Inconclusive, Target, Violation

from .connections import Refused, errors_as_refusals
from .figures import percentiles, rate_bound
from .matching import under_test
from .servers import TIMEOUT_S
from .store_under_test import StoreUnderTest

_ANSWER_S = 2.0
_HEALTH_INTERVAL_S = 0.05
_FILE_OPERATIONS = (
    "create",
    "mkdir",
    "link",
    "rename",
    "unlink",
    "rmdir",
    "truncate",
    "write",
    "fallocate",
    "fsync",
    "fdatasync",
    "msync",
    "open",
    "read",
)
_FIX = "do no I/O under the lock that readers need"


@pytest.mark.scenario("load:health")
def test_health(case: Case) -> None:
    """Measures how soon health answers while a checkpoint is paused.

    A scaled-down run shares the machine with other work, so there only a stall fails this gate.
    """
    samples = 601 if case.full_size else 21
    limit_ms = 100 if case.full_size else _ANSWER_S * 1000
    with under_test(case) as store:
        store.hold(store.mid_save_phase)
        held_since = time.monotonic()
        try:
            latencies_ms = _sample_health(store, samples, held_since)
        except Refused:
            raise Violation("hang", f"health gets no answer in {_ANSWER_S:.0f} s", fix=_FIX) from None

        over_limit = len([latency_ms for latency_ms in latencies_ms if latency_ms >= limit_ms])
        case.measure(latencies_ms, samples=samples, over_limit=over_limit, limit_ms=limit_ms)
        case.measure(**percentiles("", latencies_ms))
        case.measure(held_s=round(time.monotonic() - held_since, 1), rate_bound_99=rate_bound(over_limit, samples))
        if over_limit:
            raise Violation("too-slow", f"{over_limit} of {samples} answers take {limit_ms:.0f} ms or more")

        store.release_and_finish_work()
        store.kill()
        store.require_recovery()


def _sample_health(store: StoreUnderTest, samples: int, first_due: float) -> list[float]:
    """Asks for health on a fixed schedule, and returns how many milliseconds each answer took."""
    reader = store.connect(_ANSWER_S)
    latencies_ms = []
    for number in range(samples):
        due = first_due + number * _HEALTH_INTERVAL_S
        time.sleep(max(0, due - time.monotonic()))
        started = time.monotonic()
        store.ask_health(reader)
        latencies_ms.append(round((time.monotonic() - started) * 1000, 2))
    return latencies_ms


@pytest.mark.scenario("load:reads-during-io")
def test_reads_during_io(case: Case) -> None:
    """Pauses each file operation of the work in turn, and reads while it is paused."""
    with under_test(case) as store:
        store.start(reads=True)
        reader = store.connect(_ANSWER_S)
        key, value = next(iter(store.ledger.acknowledged.items()))
        for operation in _FILE_OPERATIONS:
            store.program.arm(f"pause@{operation}:**")

        store.start_work_in_background()
        pauses = 0
        while store.program.wait_for_pause(TIMEOUT_S, unless=store.background_work):
            pauses += 1
            _require_read(store, reader, key, value, when=f"while file operation {pauses} is held")
            store.program.release()
        case.measure(paused_operations=pauses)

        store.release_and_finish_work()
        if not pauses:
            raise Inconclusive("the fault never fired: the store did its work without a file operation.")
        store.kill()
        store.require_recovery()


def _require_read(store: StoreUnderTest, reader: Target, key: str, value: str, when: str) -> None:
    try:
        store.ask_health(reader)
        with errors_as_refusals():
            found = reader.read(key)
    except Refused:
        raise Violation("hang", f"a read gets no answer {when}", fix=_FIX) from None
    if found != value:
        raise Violation("lost-write", f"{key} is not read back {when}")

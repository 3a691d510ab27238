"""The stress gate: many clients, under random faults and restarts. At the end every acknowledgement is verified."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from chaoskit import Case, Inconclusive, Violation

from .connections import Refused
from .figures import percentiles
from .load import CALL_DEADLINE_S, CLIENTS, Load
from .matching import under_test
from .store_under_test import StoreUnderTest

# Each round picks one of these faults, with the operations that it is armed on. A store may sync with either call.
_FAULTS = (
    ("kill", ["write"]),
    ("enospc", ["write"]),
    ("eio", ["write"]),
    ("short-write", ["write"]),
    ("delay=20ms", ["write"]),
    ("kill", ["fsync", "fdatasync"]),
    ("eio", ["fsync", "fdatasync"]),
)
_OVERTIME_S = 20  # The rounds go on for up to this much longer while no fault has fired.


@dataclass
class _Tally:
    """What the rounds have come to so far."""

    faults: int = 0
    restarts: int = 0
    duration_s: float = 0.0


@pytest.mark.scenario("load:stress")
def test_stress(case: Case) -> None:
    tally = _Tally()
    with under_test(case) as store, ThreadPoolExecutor(CLIENTS) as threads:
        store.start()
        load = Load(store)
        try:
            load.start(threads)
            _run_rounds(store, tally)
            load.stop()
            load.wait()
            with case.recovering(store.directory), store.opened(store.directory) as recovered:
                found = store.contents(recovered)
        except Refused as refusal:
            raise Violation("recovery-failed", f"at restart {tally.restarts + 1}: {refusal}") from None
        finally:
            # However the rounds have ended, no client may be left running or waiting for an answer.
            load.stop()
            store.program.kill()
        _report(store, load, tally, found)
        _judge(store, load, tally, found)


def _run_rounds(store: StoreUnderTest, tally: _Tally) -> None:
    """Injects a fault, kills the store and restarts it, until the time is up. The store is left killed."""
    duration_s = 300 if store.case.full_size else 3
    round_s = 6.0 if store.case.full_size else 1.0
    rng = random.Random(store.case.seed)
    started = time.monotonic()
    while True:
        tally.faults += _inject_random_fault(store, rng, round_s)
        store.kill()
        tally.duration_s = time.monotonic() - started
        limit_s = duration_s if tally.faults else duration_s + _OVERTIME_S
        if tally.duration_s > limit_s:
            return
        store.start(port=store.client.port)
        tally.restarts += 1


def _inject_random_fault(store: StoreUnderTest, rng: random.Random, round_s: float) -> int:
    """Lets the load run, arms a fault, and half of the time starts a checkpoint. Returns how many rules fired."""
    nth_call = rng.randint(1, 20)
    time.sleep(rng.uniform(0.2, 0.6) * round_s)
    fault, operations = rng.choice(_FAULTS)
    rules = [store.program.arm(f"{fault}@{operation}:**#{nth_call}") for operation in operations]
    if rng.random() < 0.5 and store.target.defines("checkpoint"):
        store.in_background(lambda: store.connect(CALL_DEADLINE_S).checkpoint())
    store.program.wait(rng.uniform(0.1, 0.4) * round_s)
    return len([rule for rule in rules if rule.fired])


def _report(store: StoreUnderTest, load: Load, tally: _Tally, found: list[tuple[str, str]]) -> None:
    """Saves the history and the figures. This comes before judging, so that a finding has them too."""
    case = store.case
    case.keep_history(store.ledger, found)
    case.measure(duration_s=round(tally.duration_s, 1), clients=CLIENTS, faults=tally.faults, restarts=tally.restarts)
    case.measure(**{name: len(keys) for name, keys in store.ledger.compare(found).items()})
    for role, latencies_ms in load.latencies_ms.items():
        case.measure(**{f"{role}s": len(latencies_ms)}, **percentiles(f"{role}_", latencies_ms))


def _judge(store: StoreUnderTest, load: Load, tally: _Tally, found: list[tuple[str, str]]) -> None:
    store.ledger.judge(found)
    if load.misread_keys:
        detail = f"{len(load.misread_keys)} reads missed an acknowledged write, such as {load.misread_keys[0]!r}"
        raise Violation("lost-write", detail)
    if load.late_calls:
        raise Violation("too-slow", f"{len(load.late_calls)} calls got no answer in {CALL_DEADLINE_S:.0f} s")
    if not (tally.faults and load.latencies_ms["write"] and load.latencies_ms["read"]):
        raise Inconclusive("nothing was checked: no fault fired, or no write or no read succeeded.")

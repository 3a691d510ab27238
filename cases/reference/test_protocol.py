"""The scenarios of the reference store's protocol: redelivery, sessions, the format probe and bad requests."""

import subprocess
import time
from contextlib import suppress

import pytest

from chaoskit import Case, Inconclusive, Violation
from chaoskit.refstore import SessionExpired, StoreError, Unreachable
from chaoskit.refstore.client import Client
from chaoskit.refstore.store import FORMAT, FORMAT_WITH_BATCHES, MAX_VALUE_BYTES

from ..connections import Refused
from ..servers import TIMEOUT_S
from .target import without_log_prefix
from .under_test import ReferenceUnderTest

_STALE_SESSION_S = 5.0
_PROBE_S = 1.0
# Each delivery is an id, a key and a value. The third repeats an id, so it must change nothing.
_BATCH = [("id-1", "a", "first"), ("id-2", "b", "second"), ("id-1", "a", "a twin"), ("id-3", "a", "third")]
_ENTRIES_AFTER_BATCH = {"a": ("third", 2), "b": ("second", 1)}
# The codes are JSON-RPC's own. They are spelt out here, so that a wrong constant in the store can't hide.
_BAD_REQUESTS = {
    b'{"id": 1, "meth': -32700,
    b'{"id": 1, "method": "close"}': -32601,
    b'{"id": 1, "method": "put", "params": ["no value"]}': -32602,
    b'{"id": 1, "method": "put", "params": {"key": "k", "value": 1}}': -32602,
}


@pytest.mark.scenario("scenario:queue-replay")
def test_queue_replay(case: Case) -> None:
    """Kills the store in the middle of a batch, and delivers the batch again after each of three restarts."""
    with ReferenceUnderTest(case) as store:
        store.start("kill", "fsync:wal/*.log#2")
        with suppress(Unreachable):
            store.protocol_client("queue").deliver(_BATCH)
        if not store.fired:
            raise Inconclusive("the fault never fired: the store took the batch with fewer than two syncs.")

        store.kill_and_restart()
        first_receipt = store.protocol_client("queue").deliver(_BATCH)[0]
        _require_redelivery_to_change_nothing(store, first_receipt, "after a crash within the batch")

        store.kill_and_restart()
        _require_redelivery_to_change_nothing(store, first_receipt, "after a crash that follows the batch")

        store.protocol_client().checkpoint()
        store.kill_and_restart()
        _require_redelivery_to_change_nothing(store, first_receipt, "after a checkpoint and a crash")


def _require_redelivery_to_change_nothing(store: ReferenceUnderTest, first_receipt: int, when: str) -> None:
    """Delivers the batch twice more. A receipt is the number of the write that its id made the first time."""
    receipts = [first_receipt, first_receipt + 1, first_receipt, first_receipt + 2]
    expected = (receipts, _ENTRIES_AFTER_BATCH)
    client = store.protocol_client("queue")
    for _ in range(2):
        found = (client.deliver(_BATCH), client.entries())
        if found != expected:
            fix = "commit a change and its receipt in one record, and keep the receipts in the checkpoint"
            raise Violation("replay-changes-state", f"{when}: {found}, expected {expected}", fix=fix)


@pytest.mark.scenario("scenario:stale-session")
def test_stale_session(case: Case) -> None:
    with ReferenceUnderTest(case) as store:
        store.start()
        earlier_client = store.protocol_client()
        earlier_client.open_session()
        earlier_client.health()

        store.kill_and_restart()
        client = store.protocol_client()
        client.session = earlier_client.session
        started = time.monotonic()
        try:
            client.health()
        except SessionExpired:
            waited_s = round(time.monotonic() - started, 3)
        else:
            raise Violation("protocol-error", "a session from before the restart is accepted, where 404 is due")
        case.measure(refused_after_s=waited_s)
        if waited_s > _STALE_SESSION_S:
            raise Violation("too-slow", f"the 404 takes {waited_s} s")

        client.open_session()
        client.health()


@pytest.mark.scenario("scenario:format-probe")
def test_format_probe(case: Case) -> None:
    """Probes the directory's format from another process, while the daemon holds the lock and takes writes.

    A scaled-down run shares the machine with other work, so there only a stall is too slow.
    """
    limit_s = _PROBE_S if case.full_size else TIMEOUT_S
    with ReferenceUnderTest(case) as store:
        store.start()
        command = store.client.probe_command()
        started = time.monotonic()
        probing = store.in_background(lambda: subprocess.run(command, capture_output=True, timeout=TIMEOUT_S))
        while not probing.done():
            store.write()
        waited_s = round(time.monotonic() - started, 3)
        case.measure(answered_after_s=waited_s)

        probe = probing.result()
        if probe.stdout not in (FORMAT, FORMAT_WITH_BATCHES):
            reason = without_log_prefix(probe.stderr.decode(errors="replace").strip())
            raise Violation("protocol-error", f"the probe does not tell the format: {reason}")
        if waited_s > limit_s:
            raise Violation("too-slow", f"the probe takes {waited_s} s")
        store.kill()
        store.require_recovery()


@pytest.mark.scenario("scenario:protocol")
def test_protocol(case: Case) -> None:
    with ReferenceUnderTest(case) as store:
        store.start()
        client = store.protocol_client()
        try:
            _require_error_codes(client)
            _require_exact_size_limit(store, client)
            store.write()
        except (StoreError, ValueError, Refused) as error:
            raise Violation("protocol-error", f"the daemon does not go on: {error}") from None
        store.kill()
        store.require_recovery()


def _require_error_codes(client: Client) -> None:
    for request, code in _BAD_REQUESTS.items():
        reply = client.post(request)
        if reply.get("error", {}).get("code") != code:
            raise Violation("protocol-error", f"{request.decode()} gets {reply}, where {code} is due")


def _require_exact_size_limit(store: ReferenceUnderTest, client: Client) -> None:
    """Uses a character of two bytes, so that a store which counts characters is caught."""
    largest = "é" * (MAX_VALUE_BYTES // 2)
    store.ledger.attempt("largest", largest)
    client.put("largest", largest)
    store.ledger.acknowledge("largest")
    try:
        client.put("too large", largest + "!")
    except ValueError:
        return
    raise Violation("protocol-error", "a value of one byte over the limit is acknowledged")

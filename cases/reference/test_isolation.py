"""The isolation gate: the reference store's namespaces see nothing of each other, and their queues are bounded.

Each namespace writes markers, which are keys that carry its name, and looks for its own and for those of the others.
"""

import json
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

import pytest

from chaoskit import Case, Inconclusive, Violation
from chaoskit.refstore import Busy, Cancelled
from chaoskit.refstore.client import Client
from chaoskit.refstore.namespace import MAX_QUEUED

from ..servers import TIMEOUT_S
from .under_test import ReferenceUnderTest

_NAMESPACES = [f"tenant-{number}" for number in range(8)]
_MARKERS_PER_NAMESPACE = 10
_DEADLINE_S = 60.0
_CANCELLED_ID = 7  # Any write that is still waiting would do.


@pytest.mark.scenario("load:isolation")
def test_isolation(case: Case) -> None:
    with ReferenceUnderTest(case) as store:
        store.start()
        # At full size, 8 namespaces with 10 writes each and 124 reads per write make the gate's 10,000 calls.
        _require_separate_namespaces(store, reads_per_write=124 if case.full_size else 16)
        _require_bounded_queue(store)


def _marker(namespace: str, number: int) -> str:
    return f"{namespace}-{number}"


def _write_and_read_markers(client: Client, namespace: str, reads_per_write: int) -> Counter[str]:
    """Does one namespace's work. Counts the completed calls, and the reads that saw too much or too little."""
    counts = Counter[str]()
    for number in range(_MARKERS_PER_NAMESPACE):
        client.put(_marker(namespace, number), namespace)
        counts["completed"] += 1
        written = number + 1
        for read in range(reads_per_write):
            owner = _NAMESPACES[read % len(_NAMESPACES)]
            found = client.get(_marker(owner, read % written))
            counts["completed"] += 1
            if owner != namespace and found is not None:
                counts["seen_across"] += 1
            if owner == namespace and found != namespace:
                counts["misread"] += 1
    return counts


def _require_separate_namespaces(store: ReferenceUnderTest, reads_per_write: int) -> None:
    clients = [store.protocol_client(namespace) for namespace in _NAMESPACES]
    work = partial(_write_and_read_markers, reads_per_write=reads_per_write)
    started = time.monotonic()
    with ThreadPoolExecutor(len(clients)) as threads:
        counts = sum(threads.map(work, clients, _NAMESPACES), Counter[str]())
    wall_s = round(time.monotonic() - started, 2)

    markers = [_marker(namespace, number) for namespace in _NAMESPACES for number in range(_MARKERS_PER_NAMESPACE)]
    namespaces_holding = Counter(key for client in clients for key in client.entries())
    in_one_namespace = len([marker for marker in markers if namespaces_holding[marker] == 1])
    store.case.measure(completed=counts["completed"], wall_s=wall_s, markers=len(markers))
    store.case.measure(markers_in_one_namespace=in_one_namespace, seen_across=counts["seen_across"])

    if counts["seen_across"] or in_one_namespace != len(markers):
        detail = f"{counts['seen_across']} reads saw another's marker; {in_one_namespace} markers are in one namespace"
        raise Violation("namespaces-mix", detail)
    if counts["misread"]:
        raise Violation("lost-write", f"{counts['misread']} reads missed their own namespace's marker")
    if wall_s > _DEADLINE_S:
        raise Violation("too-slow", f"{counts['completed']} calls take {wall_s} s")


def _require_bounded_queue(store: ReferenceUnderTest) -> None:
    """Pauses the log, sends one write more than the queue holds, and cancels one of those that wait."""
    pause = store.program.arm("pause@write:wal/*.log#1")
    watcher = store.protocol_client("queue")
    ids = range(MAX_QUEUED + 1)
    batch = [{"id": number, "method": "put", "params": [f"k{number}", "v", False]} for number in ids]
    sending = store.in_background(partial(store.protocol_client("queue").post, json.dumps(batch).encode()))
    if not pause.wait(TIMEOUT_S, unless=sending):
        raise Inconclusive("the fault never fired: the store took a batch without writing to its log.")
    health = _health_once_all_have_arrived(watcher, len(batch), sending)
    was_waiting = watcher.cancel(_CANCELLED_ID)
    store.program.release()

    codes = {reply["id"]: reply["error"]["code"] for reply in sending.result(_DEADLINE_S) if "error" in reply}
    store.case.measure(queued=health["queued"], refused=health["refused"], cancelled=1 if was_waiting else 0)
    if codes != {_CANCELLED_ID: Cancelled.code, ids[-1]: Busy.code}:
        detail = f"of {len(batch)} writes, one is cancelled and one is too many. Their errors: {codes}"
        raise Violation("protocol-error", detail)
    if watcher.entries().keys() != {f"k{number}" for number in ids if number not in codes}:
        raise Violation("unexpected-write", "the queue's writes are not exactly those that were acknowledged")


def _health_once_all_have_arrived(watcher: Client, writes: int, sending: Future[Any]) -> dict[str, int]:
    """Polls until each write is queued or refused. The sender's own timeout ends the wait if that never comes."""
    while True:
        health = watcher.health()
        if health["queued"] + health["refused"] >= writes or sending.done():
            return health

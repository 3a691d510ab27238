"""The scenario of a stopped server: its client gives up in time, and can go on once the server is back."""

import time
from concurrent.futures import wait

import pytest

from chaoskit import Case, Inconclusive, Violation

from .connections import Refused
from .matching import under_test
from .servers import TIMEOUT_S

_GIVE_UP_S = 8.0


@pytest.mark.scenario("scenario:stopped-daemon")
def test_stopped_daemon(case: Case) -> None:
    with under_test(case) as store:
        store.start()
        # The scripts usually give a connection a longer timeout. This scenario tests the target's own.
        own_timeout_s = case.target(store.directory, 0).timeout_s
        client = store.connect(own_timeout_s)

        stop = store.program.arm("pause:process@write:**#1")
        started = time.monotonic()
        call = store.in_background(lambda: store.write(client))
        if not stop.wait(TIMEOUT_S, unless=call):
            raise Inconclusive("the fault never fired: the store took a write without writing to a file.")
        case.note("the daemon is stopped")

        if not wait([call], _GIVE_UP_S).done:
            fix = "give each call a deadline"
            raise Violation("too-slow", f"the client does not give up within {_GIVE_UP_S:.0f} s", fix=fix)
        case.measure(gave_up_after_s=round(time.monotonic() - started, 2))

        store.kill_and_restart()
        try:
            store.write(store.connection_after_restart(client))
        except Refused as refusal:
            raise Violation("recovery-failed", f"the next call fails: {refusal}") from None
        store.kill()
        store.require_recovery()

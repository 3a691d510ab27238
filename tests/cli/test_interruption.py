"""However chaoskit is stopped, nothing that it has started lives on."""

import os
import signal

import psutil
import pytest


def wait_until_gone(processes):
    _, alive = psutil.wait_procs(processes, timeout=20)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_nothing_outlives_chaoskit(user, number, status):
    os.mkfifo(ready := user.temporary / "ready")
    script = f"touch f || {{ setsid sleep 100 & echo > {ready}; sleep 100; }}"
    with user.start("check", "--faults=eio", "--", "sh", "-c", script) as running:
        ready.read_text()
        descendants = psutil.Process(running.pid).children(recursive=True)
        running.send_signal(number)
        assert running.wait(30) == status
    assert len(descendants) >= 3 and not wait_until_gone(descendants)
    assert bool(list(user.temporary.glob("chaoskit-*"))) == (number == signal.SIGKILL)
    assert user("doctor").status == 0  # which also asserts that the scratch directory is gone now

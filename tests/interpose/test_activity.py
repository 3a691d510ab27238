"""A process that only waits for a processor is at work, and one that waits for an event is not."""

import subprocess
import sys

# This has a process of its own, where no thread of pytest's can be at work.
PROGRAM = """
import os, subprocess, sys, time
from chaoskit.interpose.activity import is_anything_at_work

spinning = "import threading; threading.Thread(target=lambda: all(iter(lambda: 1, 0))).start(); print(flush=True)"
for code, waits_for in (("print(flush=True); input()", False), (spinning, True)):
    with subprocess.Popen([sys.executable, "-Sc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        give_up_at = time.monotonic() + 60
        while (answers := {is_anything_at_work() for _ in range(20)}) != {waits_for} and time.monotonic() < give_up_at:
            pass
        print(*answers)
        child.kill()
"""


def test_a_thread_of_a_child_that_spins_is_at_work_and_one_that_reads_is_not():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "True"], done.stderr

"""What chaoskit hears from the tracer while a call is still running."""

import os

import pytest

from chaoskit import Program
from chaoskit.core.schedule import CLEAN

# The splice blocks until the test writes to the FIFO.
SPLICER = """
    source = os.open({fifo!r}, os.O_RDONLY)
    print('spliced', os.splice(source, os.open('f', os.O_CREAT | os.O_WRONLY), 100))
"""


@pytest.mark.parametrize("interposer", ["syscall"], indirect=True)
@pytest.mark.parametrize(("fault", "spliced_bytes"), [("short-write", 50), ("delay=1ms", 100)])
def test_a_fault_is_reported_before_its_call_ends(system, tmp_path, fault, spliced_bytes):
    """If the rule is disarmed during the call, a later report is lost."""
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    under_test = system(SPLICER.format(fifo=str(fifo)))
    with open(fifo, "r+b", buffering=0) as feed, under_test.prepare(CLEAN) as recording:
        program = Program(recording, ())
        armed = program.arm(f"{fault}@write:f")
        program.start()
        assert armed.wait(10)
        armed.disarm()
        feed.write(b"x" * 100)
        assert program.wait(30) == 0
        assert program.stdout == f"spliced {spliced_bytes}\n"

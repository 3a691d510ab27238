"""What real file systems leave after a power loss is among the states of their model."""

import subprocess
import sys

import pytest
import real_kernel
from real_kernel import FILE_SYSTEMS, is_allowed
from traces import trace_of

pytestmark = pytest.mark.slow


@pytest.mark.root
def test_every_real_crash_state_is_one_that_the_model_allows():
    done = subprocess.run([sys.executable, real_kernel.__file__, "48"], capture_output=True, text=True)
    assert done.returncode == 0 and "0 of 48" in done.stdout, done.stdout + done.stderr
    assert done.stdout.count("lost something") == len(FILE_SYSTEMS), "the power was not really cut"


def test_a_state_that_has_lost_synced_data_is_not_allowed():
    steps = [("create", "a"), ("write", "a", 0, b"x" * 5000), ("fsync", "a")]
    torn = trace_of([steps[0], ("write", "a", 4096, b"x" * 904)]).final
    assert is_allowed(trace_of(steps[:2]), torn)
    assert not is_allowed(trace_of(steps), torn)

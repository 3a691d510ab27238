"""What real file systems leave after a power loss is among the states of the model `linux`."""

import pytest
from real_kernel import FILE_SYSTEMS, crash_states, describe, is_allowed
from traces import trace_of


@pytest.mark.root
@pytest.mark.parametrize("name", FILE_SYSTEMS)
def test_every_real_crash_state_is_one_that_the_model_allows(name):
    lost_something = False
    for seed, trace, real in crash_states(name, range(17)):
        assert is_allowed(trace, real), f"seed {seed}\n{describe(trace, real)}"
        if real.digest() != trace.final.digest():
            lost_something = True
    assert lost_something, "the power was not really cut"


def test_a_state_that_has_lost_synced_data_is_not_allowed():
    steps = [("create", "a"), ("write", "a", 0, b"x" * 5000), ("fsync", "a")]
    torn = trace_of([steps[0], ("write", "a", 4096, b"x" * 904)]).final
    assert is_allowed(trace_of(steps[:2]), torn)
    assert not is_allowed(trace_of(steps), torn)

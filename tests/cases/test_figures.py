"""The statistics of the load gates are exact."""

import pytest

from chaoskit.cases.figures import percentiles, rate_bound


def test_the_bound_is_exact():
    assert rate_bound(0, 601) == 0.0076332 and rate_bound(1, 10) == pytest.approx(0.5044, abs=1e-4)


def test_a_percentile_is_the_measured_value_of_the_nearest_rank():
    assert percentiles("read_", [4.0, 1.0, 3.0, 2.0]) == {"read_p50_ms": 2.0, "read_p99_ms": 4.0, "read_p100_ms": 4.0}

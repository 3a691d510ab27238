"""The statistics that the load gates put in the report, and `LoadGate`, which tells a sign-off how to judge them.

A load gate is a scenario that measures the store under load, and whose figures a release must meet.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

_BISECTIONS = 50


class LoadGate(NamedTuple):
    """How a sign-off judges one gate. A sign-off holds a digest of these fields, so a change voids earlier ones."""

    question: str
    threshold: str
    sample: str  # This names the figure that counts the gate's sample.
    minimum_sample: int
    failures: tuple[str, ...]  # These name the figures that count against the gate.


def percentiles(prefix: str, values_ms: Sequence[float]) -> dict[str, float]:
    """Returns p50, p99 and p100 as named figures. They go by nearest rank, so each is a value that was measured."""
    ordered = sorted(values_ms) or [0.0]
    figures = {}
    for percent in (50, 99, 100):
        rank = math.ceil(len(ordered) * percent / 100)
        figures[f"{prefix}p{percent}_ms"] = round(ordered[rank - 1], 2)
    return figures


def _chance_of_at_most(failures: int, samples: int, rate: float) -> float:
    """Computes the binomial distribution function."""
    return sum(math.comb(samples, n) * rate**n * (1 - rate) ** (samples - n) for n in range(failures + 1))


def rate_bound(failures: int, samples: int, confidence: float = 0.99) -> float:
    """Finds the exact (Clopper-Pearson) one-sided upper bound on the rate of failures, by bisection."""
    low = 0.0
    high = 1.0
    for _ in range(_BISECTIONS):
        rate = (low + high) / 2
        if _chance_of_at_most(failures, samples, rate) > 1 - confidence:
            low = rate
        else:
            high = rate
    return round(high, 7)

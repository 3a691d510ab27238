"""Fits `Check` and the fake disk into a test that Hypothesis runs with many examples."""

import sys

import pytest

_SETTINGS = "_hypothesis_internal_use_settings"  # There is no public way to change the settings of a finished test.


def is_in_an_example() -> bool:
    return "hypothesis" in sys.modules and bool(sys.modules["hypothesis"].currently_in_test_context())


def discard_example() -> None:
    """Hypothesis then draws another, and fails the test if none is left."""
    sys.modules["hypothesis"].reject()


def relax_settings(item: pytest.Function) -> None:
    """A sweep takes longer than an example's deadline. And the fake disk is built anew for each of them."""
    test = getattr(item.obj, "__func__", item.obj)
    settings = getattr(test, _SETTINGS, None)
    names = getattr(getattr(test.hypothesis.inner_test, "__code__", None), "co_names", ())
    if settings is None or not ("Check" in names or "fake_disk" in item.fixturenames):
        return
    hypothesis = sys.modules["hypothesis"]
    suppressed = set(settings.suppress_health_check)
    if "fake_disk" in item.fixturenames:
        suppressed.add(hypothesis.HealthCheck.function_scoped_fixture)
    # That phase starts git, which fails on the fake disk. Its error would then take the place of the finding.
    phases = [phase for phase in settings.phases if phase is not hypothesis.Phase.explain]
    relaxed = hypothesis.settings(settings, deadline=None, suppress_health_check=suppressed, phases=phases)
    setattr(test, _SETTINGS, relaxed)

"""The pytest plugin. It is loaded into every pytest run, so it imports the rest only when that is used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from chaoskit import FakeDisk


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "fault_points(check): one test for each point of a chaoskit.Check, as `point`")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if not (marker := metafunc.definition.get_closest_marker("fault_points")):
        return
    from chaoskit import Check, Inconclusive

    if len(marker.args) != 1 or not isinstance(marker.args[0], Check):
        pytest.fail("write @pytest.mark.fault_points(check), with a chaoskit.Check", pytrace=False)
    try:
        metafunc.parametrize("point", marker.args[0].points())
    except (Inconclusive, ValueError, RuntimeError):  # one test that says why, and the rest of the module runs
        metafunc.parametrize("point", [None], ids=["all"])


@pytest.fixture
def fake_disk(request: pytest.FixtureRequest) -> Iterator["FakeDisk"]:
    """A pyfakefs file system, with chaoskit's errno faults and crash states."""
    from chaoskit import FakeDisk
    from chaoskit.interpose.fake.calls import Calls
    from chaoskit.sweep.versions import versions

    versions()  # it is read from the real disk
    real = request.getfixturevalue("tmp_path") if "tmp_path" in request.fixturenames else None
    with Calls() as calls:
        if real:
            calls.filesystem.create_dir(real)
        yield FakeDisk(calls)

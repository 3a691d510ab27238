"""The pytest plugin for a user's own tests: `--chaos`, its markers, and the fixtures `fake_disk` and `case`.

pytest loads it in every run, so the rest of chaoskit is imported only when a test uses one of them.
"""

import re
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from chaoskit import Case, FakeDisk
    from chaoskit.targets.case_run import CaseRun

_CASE_RUN: "pytest.StashKey[CaseRun]" = pytest.StashKey()
_SHARED_DIRECTORY = pytest.StashKey[str]()
_SHARED_DIRECTORY_KEY = "chaoskit_shared_directory"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("chaoskit")
    group.addoption("--chaos", action="store_true", help="crash-test what each test saves in its tmp_path")
    group.addoption("--chaoskit-target", metavar="T", help="the target of the `case` fixture, as for `chaoskit run`")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "faults(*names): runs a case script with each of these faults at each phase")
    config.addinivalue_line("markers", "fault_points(check): one test for each point of a chaoskit.Check, as `point`")
    config.addinivalue_line(
        "markers", "chaos(on=True, observe=None, ...): crash-tests this test; False never; None only gives keywords"
    )
    from chaoskit.api.chaos.summary import ChaosSummary

    config.pluginmanager.register(ChaosSummary())


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    """xdist calls this in the controller, for each worker."""
    import tempfile

    config = node.config
    if _SHARED_DIRECTORY not in config.stash:
        directory = tempfile.TemporaryDirectory(prefix="pytest-chaoskit-")
        config.add_cleanup(directory.cleanup)
        config.stash[_SHARED_DIRECTORY] = directory.name
    node.workerinput[_SHARED_DIRECTORY_KEY] = config.stash[_SHARED_DIRECTORY]


def pytest_collection_finish(session: pytest.Session) -> None:
    # A project that registers the marker itself may mean something else by it.
    is_our_marker = [re.split("[:(]", line)[0].strip() for line in session.config.getini("markers")].count("chaos") == 1
    is_marked = is_our_marker and any(item.get_closest_marker("chaos") for item in session.items)
    if session.config.getoption("chaos") or is_marked:
        from chaoskit.api.chaos.hooks import ChaosHooks

        session.config.pluginmanager.register(ChaosHooks())
    for item in session.items:
        if isinstance(item, pytest.Function) and hasattr(item.obj, "is_hypothesis_test"):
            from chaoskit.api.hypothesis_support import relax_settings

            relax_settings(item)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "case" in metafunc.fixturenames and metafunc.definition.get_closest_marker("faults"):
        from chaoskit.api.case_fixture import request_in
        from chaoskit.targets import loader, own_scripts

        own_scripts.parametrize(metafunc, loader.load_target(request_in(metafunc.config)).phases)
    marker = metafunc.definition.get_closest_marker("fault_points")
    if not marker:
        return
    from chaoskit import Check, Inconclusive
    from chaoskit.api.shared_points import shared

    if len(marker.args) != 1 or not isinstance(marker.args[0], Check):
        pytest.fail("write @pytest.mark.fault_points(check), with a chaoskit.Check", pytrace=False)

    def find() -> list[str]:
        try:
            return check.points()
        except (Inconclusive, ValueError, RuntimeError):
            return []

    check = marker.args[0]
    directory = getattr(metafunc.config, "workerinput", {}).get(_SHARED_DIRECTORY_KEY)
    if points := shared(directory, metafunc.definition.nodeid, find):
        metafunc.parametrize("point", points)
    else:
        # One test then runs the whole check and fails with the reason, and the rest of the module is still collected.
        metafunc.parametrize("point", [None], ids=["all"])


@pytest.fixture
def fake_disk(request: pytest.FixtureRequest) -> Iterator["FakeDisk"]:
    """A pyfakefs file system, with chaoskit's errno faults and crash states."""
    from chaoskit import FakeDisk
    from chaoskit.crash.models import model_named, model_names
    from chaoskit.interpose.fake.calls import Calls
    from chaoskit.sweep.versions import versions

    # The versions and the models are loaded from the real disk on first use, so load them before it is hidden.
    versions()
    for name in model_names():
        model_named(name)
    tmp_path = request.getfixturevalue("tmp_path") if "tmp_path" in request.fixturenames else None
    with Calls() as calls:
        if tmp_path:
            calls.filesystem.create_dir(tmp_path)
        yield FakeDisk(calls)


@pytest.fixture
def case(request: pytest.FixtureRequest) -> Iterator["Case"]:
    """A chaoskit.Case, with which the test starts programs, injects faults and cuts the power."""
    from chaoskit import Case
    from chaoskit.api.case_fixture import case_run_for

    with case_run_for(request.node, getattr(request, "param", None)) as case_run:
        request.node.stash[_CASE_RUN] = case_run
        yield Case(case_run)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    if _CASE_RUN not in item.stash:
        return (yield)
    from chaoskit.api.case_fixture import judged

    with judged(item, item.stash[_CASE_RUN]):
        return (yield)

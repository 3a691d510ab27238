"""The pytest plugin that gives a case script its trials, and turns each outcome into a record.

A script takes the `case` fixture. It is marked with the faults that it handles, as `@pytest.mark.faults("kill")`, or
with its id, as `@pytest.mark.scenario("load:stress")`.
"""

import ctypes
import signal
import sys
import time
from collections.abc import Generator, Iterator

import msgspec
import pytest

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.rule import Rule
from chaoskit.sweep.case import Case, Orders
from chaoskit.sweep.target import catalogue, is_reference, load_target
from chaoskit.system.scratch import Scratch

TRIAL_PROPERTY = "chaoskit-trial"
_TIMEOUT_S = {"quick": 120.0, "nightly": 900.0}
_PR_SET_PDEATHSIG = 1


class _TimedOut(BaseException):
    """Not an Exception, so that nothing on its way takes it for the verdict on one state."""


_ORDERS = pytest.StashKey[Orders]()
_CASE = pytest.StashKey[Case]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--chaoskit-orders")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "faults(*names): the faults whose trials this script runs")
    config.addinivalue_line("markers", "scenario(id): the scenario or load gate that this script is")
    config.stash[_ORDERS] = orders = msgspec.json.decode(config.getoption("--chaoskit-orders"), type=Orders)
    catalogue()
    for name in [name for name in sys.modules if name.startswith("chaoskit.cases")]:
        sys.modules[name.removeprefix("chaoskit.")] = sys.modules[name]  # or in a checkout, pytest makes twins of them
    if hasattr(config, "workerinput") and not orders.request.tx:  # it dies with chaoskit, and its programs with it
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    orders = metafunc.config.stash[_ORDERS]
    if marker := metafunc.definition.get_closest_marker("faults"):
        rules = [Rule.parse(text, load_target(orders.request).phases) for text in orders.ids if "@" in text]
        mine = [rule for rule in rules if ("errno" if rule.fault.error else rule.fault.name) in marker.args]
        together = [mine] if mine and mine[0].fault.name == "power-loss" else [[rule] for rule in mine]
        metafunc.parametrize("case", together, ids=lambda rules: str(rules[0]), indirect=True)
    elif marker := metafunc.definition.get_closest_marker("scenario"):
        metafunc.parametrize("case", [id for id in marker.args if id in orders.ids], indirect=True)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items.sort(key=lambda item: "power-loss" not in item.name)  # the longest first, so that no worker ends alone


@pytest.fixture
def case(request: pytest.FixtureRequest) -> Iterator[Case]:
    orders = request.config.stash[_ORDERS]
    if orders.deadline and time.time() > orders.deadline:
        pytest.skip("the budget is spent")
    is_small = is_reference(orders.request) and request.param != "load:stress"
    with Scratch(small=is_small, max_memory_bytes=orders.request.max_memory_bytes) as scratch:
        request.node.stash[_CASE] = trial = Case(scratch, request.param, orders)
        with trial._resources:
            yield trial


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    case, request = item.stash[_CASE], item.config.stash[_ORDERS].request
    timeout_s = (request.timeout_s or _TIMEOUT_S[request.profile]) * max(1, len(case._rules))

    def time_out(*_: object) -> None:
        raise _TimedOut

    outcome: Violation | Inconclusive | None = None
    signal.signal(signal.SIGALRM, time_out)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, timeout_s)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _TimedOut:
        outcome = Violation("hang", f"the trial does not end in {timeout_s:g} s")
    except (Violation, Inconclusive) as raised:
        outcome = raised
    for trial in case._conclude(outcome):
        item.user_properties.append((TRIAL_PROPERTY, msgspec.json.encode(trial).decode()))

"""The pytest plugin that gives each case script its schedules, and takes each run of one to the verdict stage.

A script takes the `case` fixture. It is marked with the faults that it handles, as `@pytest.mark.faults("kill")`, where
"errno" stands for all that fail a call. Or it is marked with its id, as `@pytest.mark.scenario("scenario:NAME")`.
own_scripts.py has what differs for a user's scripts.
"""

import ctypes
import gc
import json
import os
import signal
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from chaoskit.core.budget import BudgetSpent
from chaoskit.core.errors import Inconclusive, StartAgain, ToolError, Violation
from chaoskit.core.schedule import ScenarioKind, Schedule
from chaoskit.interpose.forks import WarmParent
from chaoskit.interpose.interposers import INTERPOSERS
from chaoskit.oracle.protocol import ACCEPTED, Outcome
from chaoskit.sweep.verdict import conclude_with_sequences
from chaoskit.targets import own_scripts
from chaoskit.targets.attempts import attempts_of
from chaoskit.targets.case import Case
from chaoskit.targets.case_run import CaseRun, scratch_for
from chaoskit.targets.catalogue import catalogue
from chaoskit.targets.loader import load_target, script_files
from chaoskit.targets.objections import as_objection
from chaoskit.targets.setting_up import Templates
from chaoskit.targets.worker_config import WorkerConfig

TRIAL_PROPERTY = "chaoskit-trial"
STOP_PROPERTY = "chaoskit-stop"
_TIMEOUTS_IN_A_ROUND = 3  # A round ends its own work after two, so only a call that is stuck uses the third.
_RECOVERIES_IN_A_DEEP_TRIAL = 30  # With --depth 2 a trial gets this many times as long.
_PR_SET_PDEATHSIG = 1
_CONFIG = pytest.StashKey[WorkerConfig]()
_SCHEDULES = pytest.StashKey[list[Schedule]]()
_WARM_PARENT = pytest.StashKey[WarmParent]()
_CASE_RUN = pytest.StashKey[CaseRun]()


class _TimedOut(BaseException):
    """Ends a script that has run out of time. It is a BaseException so that no `except Exception` swallows it."""


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--chaoskit-config")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "faults(*names): the faults whose trials this script runs")
    config.addinivalue_line("markers", "scenario(id): the scenario or load gate that this script is")
    ours = msgspec.json.decode(config.getoption("--chaoskit-config"), type=WorkerConfig)
    if ours.template and not Path(ours.template).is_dir():
        # This worker is on another machine.
        templates = Templates()
        config.add_cleanup(templates.close)
        ours = replace(ours, template=templates.directory_for(replace(ours, template=None)))
    phases = load_target(ours.request).phases
    config.stash[_CONFIG] = ours
    config.stash[_SCHEDULES] = [Schedule.parse(trial_id, phases) for trial_id in ours.trial_ids]
    if ours.has_own_scripts:
        sys.path += [str(path.parent) for path in script_files(ours.request)]  # A script may import its neighbours.
    _alias_case_modules()
    is_local_worker = hasattr(config, "workerinput") and not ours.request.tx
    if is_local_worker:
        # The worker then dies with chaoskit, and its programs with it.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _start_warm_parent(config, ours)


def _start_warm_parent(config: pytest.Config, ours: WorkerConfig) -> None:
    """Call this before pytest takes over the logging, since the forks would inherit that."""
    modules = catalogue().warm_modules(ours.request.target)
    # A fork has the memory and the call stack of this process, which would be taken for the store's.
    must_be_its_own = ours.request.max_memory_bytes or ours.keep
    can_be_seen = "functions" not in INTERPOSERS[ours.request.interposer].limits
    if modules and can_be_seen and not must_be_its_own:
        parent = WarmParent({name: partial(_call_with_arguments, main) for name, main in modules.items()})
        config.add_cleanup(parent.close)
        config.stash[_WARM_PARENT] = parent


def _call_with_arguments(main: Callable[[Sequence[str]], int], directory: Path) -> int:
    return main(sys.argv[1:])


def _alias_case_modules() -> None:
    """Makes `cases` and `chaoskit.cases` the same modules.

    In a checkout pytest imports the scripts under the first name. Without the aliases each class there would exist
    twice.
    """
    catalogue()
    for name in [name for name in sys.modules if name.startswith("chaoskit.cases")]:
        sys.modules[name.removeprefix("chaoskit.")] = sys.modules[name]


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """On its way down to the scripts pytest looks into each directory beside them. Before 8.2 it fails if it can't."""
    return True if os.path.isdir(collection_path) and not os.access(collection_path, os.X_OK) else None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    schedules, config = metafunc.config.stash[_SCHEDULES], metafunc.config.stash[_CONFIG]
    if config.has_own_scripts:
        own_scripts.parametrize(metafunc, load_target(config.request).phases)
        return
    if marker := metafunc.definition.get_closest_marker("faults"):
        handled = [each for each in schedules if each.fault and _marker_name(each) in marker.args]
    elif marker := metafunc.definition.get_closest_marker("scenario"):
        handled = [each for each in schedules if each.scenario and {str(each), each.scenario.kind} & {*marker.args}]
    else:
        return
    # One run of the script serves many power cuts, or many damages. Each other schedule gets a run of its own.
    by_id = {str(each): each for each in handled}
    groups = [[each] for each in handled if not each.cuts_power and not each.damage]
    groups += [
        [by_id[each] for each in part] for part in (*config.power_cut_parts, *config.damage_parts) if part[0] in by_id
    ]
    metafunc.parametrize("case", groups, ids=[str(group[0]) for group in groups], indirect=True)


def _marker_name(schedule: Schedule) -> str:
    fault = schedule.first_fault
    assert fault
    return "errno" if fault.error else fault.name


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Puts the runs in the order of their trials, except that each worker begins with a part of the power cuts.

    Those take longest, and their states are the cheapest to try. xdist deals a worker two runs at the start.
    """
    positions = {schedule: position for position, schedule in enumerate(config.stash[_SCHEDULES])}
    if config.stash[_CONFIG].has_own_scripts:
        # Without any schedule, the scripts are only being listed.
        scripts = filter(own_scripts.is_a_script, items)
        items[:] = [item for item in scripts if not positions or own_scripts.schedule_of(item) in positions]
        return

    def group_of(item: pytest.Item) -> list[Schedule]:
        group = item.callspec.params["case"] if isinstance(item, pytest.Function) else None
        # A script with nothing to do is given a placeholder, and is skipped.
        return group if isinstance(group, list) else []

    items.sort(key=lambda item: min((positions[each] for each in group_of(item)), default=len(positions)))
    parts = [item for item in items if any(each.cuts_power for each in group_of(item))]
    for item in parts:
        items.remove(item)
    for number, item in enumerate(parts):
        items.insert(2 * number, item)


def pytest_collection_finish(session: pytest.Session) -> None:
    """A worker keeps what it has made so far to its end, so the garbage collector need not go through it each time."""
    if hasattr(session.config, "workerinput"):
        gc.freeze()


@pytest.fixture
def case(request: pytest.FixtureRequest) -> Iterator[Case]:
    config = request.config.stash[_CONFIG]
    schedules = getattr(request, "param", None) or [own_scripts.schedule_of(request.node)]
    if config.budget().is_spent:
        pytest.skip("the budget is spent")
    is_small = not config.has_own_scripts and catalogue().fits_in_memory(config.request.target, str(schedules[0]))
    # The load gates measure the store as its users start it.
    parent = None if schedules[0].is_scenario(ScenarioKind.LOAD) else request.config.stash.get(_WARM_PARENT, None)
    with (
        scratch_for(config.request, small=is_small, parent=parent) as scratch,
        CaseRun(scratch, schedules, config) as case_run,
    ):
        request.node.stash[_CASE_RUN] = case_run
        yield Case(case_run)


@pytest.fixture
def case_run(request: pytest.FixtureRequest, case: Case) -> CaseRun:
    """Serves the engine's own script, in exploring.py."""
    item: pytest.Item = request.node
    return item.stash[_CASE_RUN]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Runs the script. A violation is no failure to pytest: it goes into the trial's record like any outcome."""
    case_run = item.stash[_CASE_RUN]
    request = case_run.config.request
    timeout_s = case_run.config.trial_timeout_s * len(case_run.schedules)
    if case_run.schedules[0].is_scenario(ScenarioKind.ROUND):
        timeout_s *= _TIMEOUTS_IN_A_ROUND
    if request.depth > 1:
        timeout_s *= _RECOVERIES_IN_A_DEEP_TRIAL
    outcome: Outcome
    try:
        try:
            with _time_limit(timeout_s):
                yield
        finally:
            case_run.require_unstopped()
    except StartAgain as reason:
        item.user_properties.append((STOP_PROPERTY, json.dumps([type(reason).__name__, *reason.args])))
        return
    except _TimedOut:
        outcome = Violation("hang", f"the trial does not end in {timeout_s:g} s")
    except BudgetSpent:
        return
    except (Violation, Inconclusive) as raised:
        outcome = raised
    except (Exception, SystemExit, pytest.fail.Exception, pytest.skip.Exception) as error:
        if not case_run.config.has_own_scripts or isinstance(error, ToolError):
            raise
        outcome = as_objection(error)
    else:
        outcome = ACCEPTED
    if case_run.config.has_own_scripts:
        attempts = [own_scripts.attempt_of(item, case_run, outcome, needs_a_fault=True)]
    else:
        attempts = attempts_of(case_run, outcome)
    for attempt in attempts:
        for trial in conclude_with_sequences(attempt, request):
            item.user_properties.append((TRIAL_PROPERTY, msgspec.json.encode(trial).decode()))


@contextmanager
def _time_limit(timeout_s: float) -> Iterator[None]:
    def time_out(*_: object) -> None:
        raise _TimedOut

    signal.signal(signal.SIGALRM, time_out)
    signal.setitimer(signal.ITIMER_REAL, timeout_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)

"""The execute stage of `run`: has pytest run the case scripts, here or on xdist's remote workers.

worker.py is the other end. Each trial comes back from it as a property of a test's report.
"""

import contextlib
import io
import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import msgspec
import pytest
from msgspec.structs import replace

from chaoskit.core.errors import ChangeStopped, NeedsTracer, StartAgain, ToolError, UsageError
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Trial
from chaoskit.core.schedule import Scenario, ScenarioKind, Schedule
from chaoskit.sweep.pipeline import Deliver
from chaoskit.system.places import DirectoryMoved
from chaoskit.targets import own_scripts
from chaoskit.targets.loader import script_files
from chaoskit.targets.worker import STOP_PROPERTY, TRIAL_PROPERTY
from chaoskit.targets.worker_config import WorkerConfig

_STOPS = {kind.__name__: kind for kind in (ChangeStopped, DirectoryMoved, NeedsTracer)}
_NO_PLUGINS = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"
# These name no local path, so that they work on a remote worker too.
_BUNDLED_SCRIPTS = ("--pyargs", "chaoskit.cases", "chaoskit.targets.exploring", "--assert=plain")
# These keep pytest from reading the configuration and conftest.py of the user's project.
_ARGUMENTS = (
    f"--config-file={os.devnull}",
    "--noconftest",
    "--capture=no",
    "--tb=short",
    # The scripts are handed out one by one, so that they start in the order of suspicion.
    *("--dist=load", "--maxschedchunk=1"),
    *("-p", "xdist"),
    *("-p", "chaoskit.targets.worker"),
    *("-p", "no:cacheprovider"),
    # If the tmpdir plugin were on, xdist would leave a directory in $TMPDIR.
    *("-p", "no:tmpdir"),
)


class _Listener:
    """The pytest plugin in chaoskit's main process. It delivers the trials that come back, and collects errors."""

    def __init__(self, deliver: Deliver) -> None:
        self._deliver = deliver
        self.stop: StartAgain | None = None
        self.broken_scripts: list[str] = []
        self.internal_error: BaseException | None = None
        self.items: list[pytest.Item] = []

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.items = session.items

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.broken_scripts.append(f"{report.nodeid}\n{report.longreprtext}")
        for name, value in report.user_properties:
            if name == TRIAL_PROPERTY and report.when == "call":
                self._deliver(msgspec.json.decode(str(value), type=Trial))
            elif name == STOP_PROPERTY:
                kind, *paths = json.loads(str(value))
                self.stop = self.stop or _STOPS[kind](*paths)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.broken_scripts.append(f"{report.nodeid}\n{report.longreprtext}")

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.internal_error = excinfo.value


def run_scripts(config: WorkerConfig, deliver: Deliver) -> None:
    """The user's scripts come first, in a session of their own. Their files are here, so no remote worker gets one."""
    own_ids = [each for each in config.trial_ids if Scenario.kind_of(each) is ScenarioKind.OWN]
    own = replace(config, request=replace(config.request, tx=[]), trial_ids=own_ids, has_own_scripts=True)
    for each in (own, replace(config, trial_ids=[each for each in config.trial_ids if each not in own_ids])):
        if each.trial_ids and not each.budget().is_spent:
            _run_pytest(each, _workers(each), deliver)


def list_own_scripts(request: RunRequest) -> list[Schedule]:
    if not request.cases:
        return []
    config = WorkerConfig(replace(request, tx=[]), has_own_scripts=True)
    items = _run_pytest(config, ["--collect-only"], lambda trial: None).items
    if idle := set(script_files(request)) - {item.path for item in items}:
        raise UsageError(f"{min(idle)} has no test that takes the fixture `{own_scripts.FIXTURE}`.")
    for item in items:
        own_scripts.require_plain_function(item)
    schedules = [own_scripts.schedule_of(item) for item in items]
    if twins := [schedule for schedule, count in Counter(schedules).items() if count > 1]:
        raise UsageError(f"two of your scripts would have the id {twins[0]}. Rename one.")
    return schedules


def _run_pytest(config: WorkerConfig, options: Sequence[str], deliver: Deliver) -> _Listener:
    listener = _Listener(deliver)
    printed = io.StringIO()
    own_files = ("--import-mode=importlib", *map(str, script_files(config.request)))
    scripts = own_files if config.has_own_scripts else _BUNDLED_SCRIPTS
    arguments = [*scripts, *_ARGUMENTS, *options, f"--chaoskit-config={msgspec.json.encode(config).decode()}"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {_NO_PLUGINS: "1"}
    with mock.patch.dict(os.environ, env, clear=True), contextlib.redirect_stdout(printed):
        status = pytest.main(arguments, plugins=[listener])
    # pytest also calls it an interruption when a script can't be collected.
    if status == pytest.ExitCode.INTERRUPTED and not listener.broken_scripts:
        raise KeyboardInterrupt
    if listener.internal_error and config.request.tx:
        error = f"{type(listener.internal_error).__name__}: {listener.internal_error}".strip().splitlines()[-1]
        raise ToolError(f"a --tx worker can't be used: {error}. It needs this chaoskit installed.")
    if listener.broken_scripts and config.has_own_scripts:
        raise UsageError(f"a case script can't be run: {_summary_of(listener.broken_scripts[0])}")
    # `list_own_scripts` has a clearer message for a user's file without a script.
    is_an_idle_file = config.has_own_scripts and status == pytest.ExitCode.NO_TESTS_COLLECTED
    if listener.broken_scripts or not (status == pytest.ExitCode.OK or is_an_idle_file):
        details = listener.broken_scripts[0] if listener.broken_scripts else printed.getvalue()
        raise ToolError(f"a case script broke:\n{details}")
    if listener.stop:
        raise listener.stop
    return listener


def _summary_of(report: str) -> str:
    """Keeps the script's name, and the lines that pytest marks as those of the error itself."""
    name, *lines = report.splitlines()
    errors = [line.removeprefix("E").strip() for line in lines if line.startswith("E ")]
    return "\n  ".join([Path(name).name, *(errors or lines[-1:])])


def _workers(config: WorkerConfig) -> list[str]:
    if config.request.tx:
        return [word for spec in config.request.tx for word in ("--tx", f"{spec}//env:{_NO_PLUGINS}=1")]
    count = config.worker_count
    # With 0 workers pytest runs the scripts in this process, which saves starting a worker.
    return ["-n", str(count if count > 1 else 0)]

"""The execute stage of `run`: has pytest run the case scripts, here or on xdist's remote workers.

worker.py is the other end. Each trial comes back from it as a property of a test's report.
"""

import contextlib
import io
import json
import os
from unittest import mock

import msgspec
import pytest

from chaoskit.core.errors import ChangeStopped, NeedsTracer, StartAgain, ToolError
from chaoskit.core.result import Trial
from chaoskit.sweep.pipeline import Deliver
from chaoskit.system.places import DirectoryMoved
from chaoskit.targets.worker import STOP_PROPERTY, TRIAL_PROPERTY
from chaoskit.targets.worker_config import WorkerConfig

_STOPS = {kind.__name__: kind for kind in (ChangeStopped, DirectoryMoved, NeedsTracer)}
_NO_PLUGINS = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"
# These arguments name no local path, so that they work on a remote worker too. They also keep pytest from reading the
# configuration and conftest.py of the user's project.
_ARGUMENTS = (
    "--pyargs",
    "chaoskit.cases",
    "chaoskit.targets.exploring",
    f"--config-file={os.devnull}",
    "--noconftest",
    "--assert=plain",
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
    if not config.trial_ids or config.budget().is_spent:
        return
    listener = _Listener(deliver)
    printed = io.StringIO()
    arguments = [*_ARGUMENTS, *_workers(config), f"--chaoskit-config={msgspec.json.encode(config).decode()}"]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")} | {_NO_PLUGINS: "1"}
    with mock.patch.dict(os.environ, env, clear=True), contextlib.redirect_stdout(printed):
        status = pytest.main(arguments, plugins=[listener])
    # pytest also calls it an interruption when a script can't be collected.
    if status == pytest.ExitCode.INTERRUPTED and not listener.broken_scripts:
        raise KeyboardInterrupt
    if listener.internal_error and config.request.tx:
        error = f"{type(listener.internal_error).__name__}: {listener.internal_error}".strip().splitlines()[-1]
        raise ToolError(f"a --tx worker can't be used: {error}. It needs this chaoskit installed.")
    if listener.broken_scripts or status != pytest.ExitCode.OK:
        details = listener.broken_scripts[0] if listener.broken_scripts else printed.getvalue()
        raise ToolError(f"a case script broke:\n{details}")
    if listener.stop:
        raise listener.stop


def _workers(config: WorkerConfig) -> list[str]:
    if config.request.tx:
        return [word for spec in config.request.tx for word in ("--tx", f"{spec}//env:{_NO_PLUGINS}=1")]
    count = config.worker_count
    # With 0 workers pytest runs the scripts in this process, which saves starting a worker.
    return ["-n", str(count if count > 1 else 0)]

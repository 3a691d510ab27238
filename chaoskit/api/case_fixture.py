"""Serves the `case` fixture under plain pytest, where no `chaoskit run` has planned a trial or will report on it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pytest

from chaoskit.core.errors import ChangeStopped, NotApplicable, StartAgain
from chaoskit.core.request import RunRequest
from chaoskit.core.schedule import Schedule
from chaoskit.oracle.protocol import ACCEPTED
from chaoskit.project.requests import run_request
from chaoskit.report.findings import finding_lines
from chaoskit.sweep.verdict import conclude
from chaoskit.system.places import describe_stop
from chaoskit.targets import own_scripts
from chaoskit.targets.case_run import CaseRun, scratch_for
from chaoskit.targets.setting_up import Templates
from chaoskit.targets.survey import Surveyor

_TEMPLATES = pytest.StashKey[Templates]()


def request_in(config: pytest.Config) -> RunRequest:
    target = config.getoption("--chaoskit-target")
    return run_request({"target": target} if target else {})


@contextmanager
def case_run_for(item: pytest.Item, schedules: Sequence[Schedule] | None) -> Iterator[CaseRun]:
    config, request = item.config, request_in(item.config)
    if _TEMPLATES not in config.stash:
        config.stash[_TEMPLATES] = Templates()
        config.add_cleanup(config.stash[_TEMPLATES].close)
    with _stops_as_failures():
        worker_config = Surveyor(request, config.stash[_TEMPLATES]).config()
    with (
        scratch_for(request) as scratch,
        CaseRun(scratch, schedules or [own_scripts.schedule_of(item)], worker_config) as case_run,
    ):
        yield case_run


@contextmanager
def judged(item: pytest.Item, case_run: CaseRun) -> Iterator[None]:
    """Wraps the test. `lose_power` raises nothing itself, so what it has found fails the test here."""
    try:
        with _stops_as_failures():
            try:
                yield
            finally:
                case_run.require_unstopped()
    except NotApplicable as reason:
        pytest.skip(str(reason))
    trial = conclude(own_scripts.attempt_of(item, case_run, ACCEPTED, needs_a_fault=False), case_run.config.request)
    if trial.verdict != "pass":
        lines = (line for each in trial.findings for line in finding_lines([(trial, each)], lambda *_: ""))
        pytest.fail("\n".join(lines) or f"INCONCLUSIVE  {trial.reason}", pytrace=False)


@contextmanager
def _stops_as_failures() -> Iterator[None]:
    try:
        yield
    except StartAgain as stop:
        what = describe_stop(stop) if isinstance(stop, ChangeStopped) else "the program was stopped."
        pytest.fail(f"INCONCLUSIVE  {what} `chaoskit run --cases` can run this script.", pytrace=False)

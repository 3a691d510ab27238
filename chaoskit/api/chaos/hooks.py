"""Records each chosen test from when its `tmp_path` is made until its fixtures have ended, and then has it judged.

The verdict comes only after the teardown, so it is put into that phase's report. summary.py has pytest count that
report in place of the call's.
"""

import dataclasses
import os
import shlex
from collections.abc import Generator
from pathlib import Path
from types import CodeType
from typing import Any

import pytest

from chaoskit.api.chaos.judging import Result, definition_for, judge
from chaoskit.api.chaos.scaffolding import Work, without_scaffolding
from chaoskit.api.chaos.statements import Phase, Statements, code_of
from chaoskit.api.chaos.summary import AWAITS_VERDICT, FAILS_BY_ITSELF, RESULT
from chaoskit.api.chaos.unpatched import unpatched
from chaoskit.api.parameters import CheckDefinition
from chaoskit.core.errors import Inconclusive, NotApplicable, ToolError, UsageError
from chaoskit.core.history import History
from chaoskit.core.ignoring import patterns_for
from chaoskit.core.run import Run, Start
from chaoskit.core.trace import Trace
from chaoskit.interpose.visit import OwnRecording, end_own_recording
from chaoskit.sweep.recorded import require_saves
from chaoskit.sweep.verify import verify
from chaoskit.system import disk

_FIXTURES_WITH_A_DISK = ("chaoskit.plugin", "pyfakefs.pytest_plugin")  # Each fixture in these modules brings one.
_Problem = (Inconclusive, NotApplicable, ToolError, UsageError, OSError)


class _Test:
    """One chosen test on its way through its phases."""

    def __init__(self, item: pytest.Item) -> None:
        self.has_passed = False
        self._item = item
        self._has_another_disk = False
        self._problem: Exception = NotApplicable("it does not use tmp_path")
        self._statements: Statements | None = None
        self._recorded: tuple[CheckDefinition, Work, Path] | None = None

    def enter(self, phase: Phase) -> None:
        if self._statements:
            self._statements.phase = phase

    def give_up(self) -> None:
        """A fixture is about to put another disk in place."""
        self._has_another_disk = True
        self._problem = NotApplicable("it has a disk of its own")
        end_own_recording()

    @unpatched()
    def record(self, directory: Path, request: pytest.FixtureRequest, fixtures: set[CodeType]) -> None:
        """A problem of chaoskit's must not keep the test from running, so it is only kept for the verdict."""
        if self._statements or self._has_another_disk:
            return
        try:
            markers = list(self._item.iter_markers("chaos"))[::-1]
            if any(mark.args not in ((), (True,), (False,), (None,)) for mark in markers):
                raise UsageError("write @pytest.mark.chaos(False), or give keywords, as in chaos(observe=load).")
            definition = definition_for({name: value for mark in markers for name, value in mark.kwargs.items()})
            start = Start(directory, *disk.load(directory))
            recording = OwnRecording(start, patterns_for(definition.request.ignore))
        except _Problem as problem:
            self._problem = problem
            return
        self._statements = statements = Statements(recording.position, getattr(self._item, "obj", None), fixtures)
        request.addfinalizer(lambda: self._finish(recording, statements, definition, start))

    @unpatched()
    def _finish(
        self, recording: OwnRecording, statements: Statements, definition: CheckDefinition, start: Start
    ) -> None:
        statements.stop()
        directory = start.root
        try:
            trace = Trace(start.initial, recording.finish())
            if self.has_passed:
                verify(Run(trace, History()), disk.scan(directory)[0] if directory.exists() else trace.final)
                self._recorded = definition, without_scaffolding(trace, statements), directory
        except PermissionError as error:
            name = os.path.relpath(error.filename or directory, directory)
            self._problem = NotApplicable(f"it leaves {name}, which can't be read")
        except _Problem as problem:
            self._problem = self._problem if self._has_another_disk else problem

    @unpatched()
    def result(self) -> Result:
        try:
            if not self._recorded:
                raise self._problem
            definition, work, directory = self._recorded
            require_saves(work.trace, patterns_for(definition.request.ignore))
            test_id = f"{os.path.relpath(self._item.path)}::{self._item.nodeid.partition('::')[2]}"
            return judge(definition, work, directory, f"pytest --chaos {shlex.quote(test_id)}")
        except NotApplicable as reason:
            if not _is_marked_itself(self._item):
                return Result("untested", str(reason))
            return Result("inconclusive", f"INCONCLUSIVE: the test is marked `chaos`, but {reason}.")
        except _Problem as problem:
            return Result("inconclusive", f"INCONCLUSIVE: {problem}")


def _is_marked_itself(item: pytest.Item) -> bool:
    """A marker on a module or a class also covers tests that have nothing to do with files."""
    marks = getattr(getattr(item, "obj", None), "pytestmark", ())
    return any(mark.name == "chaos" and mark.args in ((), (True,)) for mark in marks)


def _is_chosen(item: pytest.Item) -> bool:
    """A marker with None only gives keywords, and leaves the choice to the other markers and to the option."""
    marker = next((mark for mark in item.iter_markers("chaos") if mark.args != (None,)), None)
    if marker is None:
        return bool(item.config.getoption("chaos"))
    return marker.args != (False,)


class ChaosHooks:
    def __init__(self) -> None:
        self._fixtures: set[CodeType] = set()
        self._test: _Test | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        self._test = _Test(item) if _is_chosen(item) else None
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: "pytest.FixtureDef[Any]", request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        if code := code_of(fixturedef.func):
            self._fixtures.add(code)
        if self._test and getattr(fixturedef.func, "__module__", "") in _FIXTURES_WITH_A_DISK:
            self._test.give_up()
        value = yield
        if self._test and fixturedef.argname == "tmp_path" and isinstance(value, Path):
            self._test.record(value, request, self._fixtures)
        return value

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not self._test:
            return report
        setattr(report, FAILS_BY_ITSELF, report.failed)
        if report.when == "setup":
            self._test.enter(Phase.CALL)
        elif report.when == "call":
            self._test.has_passed = report.passed and not hasattr(report, "wasxfail")
            setattr(report, AWAITS_VERDICT, self._test.has_passed)
        elif self._test.has_passed and report.passed:
            _put_into(report, self._test.result(), item)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Generator[None, None, None]:
        if self._test:
            self._test.enter(Phase.TEARDOWN)
        return (yield)


def _put_into(report: pytest.TestReport, result: Result, item: pytest.Item) -> None:
    setattr(report, RESULT, dataclasses.asdict(result))
    if result.verdict == "untested":
        report.outcome = "skipped"
        report.longrepr = (str(item.path), (item.location[1] or 0) + 1, f"not crash-tested, since {result.text}")
    elif result.verdict != "pass":
        report.outcome = "failed"
        report.longrepr = result.text

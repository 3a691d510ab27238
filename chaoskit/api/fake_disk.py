"""`Check` and `inject` for pure-Python code, run in this process on pyfakefs.

A check goes through the usual pipeline, with an InMemorySystem in place of a system that starts processes.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from chaoskit.api import trial_coverage
from chaoskit.api.checks import Check, definition_of, report_of, require_pass, runner_on
from chaoskit.api.injection import never_fired
from chaoskit.api.parameters import CheckDefinition
from chaoskit.core.errors import UsageError
from chaoskit.core.fault import ALL, DEFAULT_CHECK_FAULTS, Need, faults_named
from chaoskit.core.result import Report
from chaoskit.core.rule import Rule
from chaoskit.core.schedule import Schedule
from chaoskit.core.trace import require_understood
from chaoskit.interpose.fake.calls import Calls
from chaoskit.sweep.chosen_faults import faults_of_check
from chaoskit.system.in_memory import InMemorySystem

_REFUSALS = {Need.NATIVE_INTERPOSER: "{fault} needs a real file system. Use check.run()."}
_REFUSALS_AROUND_A_BLOCK = dict.fromkeys(
    set(Need) - {Need.OWN_CALLS},
    "{fault} can't be injected around a block on the fake disk. Use an errno, short-read, close-error or read-only.",
)


class FakeDisk:
    """What the `fake_disk` fixture gives. For as long as the test runs, Python sees only a fake file system."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    def run(self, check: Check, point: str | None = None) -> Report:
        """Does what `check.run` does, without a process. The defaults and `all` leave out what needs a real disk."""
        __tracebackhide__ = True
        definition = definition_of(check)
        _require_pure_python(definition)
        request = definition.request
        if request.faults == list(DEFAULT_CHECK_FAULTS) or ALL in request.faults:
            possible = [fault for fault in faults_of_check(request).faults if fault.needs.isdisjoint(_REFUSALS)]
            request = replace(request, faults=list(map(str, possible)))
        for fault in (
            [rule.fault for rule in Schedule.parse(point).every_rule] if point else faults_named(request.faults)
        ):
            fault.require(_REFUSALS)
        trial_coverage.prepare()
        runner = runner_on(InMemorySystem(request, self._calls, definition.functions))
        return require_pass(report_of(runner, point), point)

    @contextmanager
    def inject(self, rule: str, directory: str | os.PathLike[str]) -> Iterator[None]:
        """Does what `chaoskit.inject` does. The directory is made if it is not there."""
        parsed = Rule.parse(rule)
        parsed.fault.require(_REFUSALS_AROUND_A_BLOCK)
        os.makedirs(directory, exist_ok=True)
        if recorder := self._calls.recorder:
            with recorder.nesting(parsed, os.path.realpath(directory)) as nested:
                yield
            has_fired = nested.has_fired
        else:
            with self._calls.recording(os.path.realpath(directory), [parsed]) as recorder:
                yield
            has_fired = bool(recorder.stacks)
        require_understood(recorder.trace)
        if not has_fired:
            raise never_fired(parsed, Path(directory))


def _require_pure_python(definition: CheckDefinition) -> None:
    request = definition.request
    steps = (request.command[0], request.setup, request.checker)
    if request.copies or any(step is not None and step not in definition.functions for step in steps):
        raise UsageError("the fake disk runs Python functions only, and copies nothing. Use check.run().")
    if request.watch or request.home or request.user or request.ignore:
        raise UsageError(
            "the fake disk has one directory, so it takes no watch, home, ignore or user. Use check.run()."
        )
    if request.client or request.reads or request.max_memory_bytes:
        raise UsageError("the fake disk has no process, so it can't do client, reads or max_memory. Use check.run().")

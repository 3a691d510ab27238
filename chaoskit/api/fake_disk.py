"""`Check` and `inject` for pure-Python code, run in this process on pyfakefs.

A check goes through the usual pipeline, with an InMemorySystem in place of a system that starts processes.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from chaoskit.api.checks import Check, definition_of, require_pass
from chaoskit.api.injection import never_fired
from chaoskit.api.parameters import CheckDefinition
from chaoskit.core.errors import UsageError
from chaoskit.core.fault import DEFAULT_CHECK_FAULTS, Fault, Need
from chaoskit.core.result import Report
from chaoskit.core.rule import Rule
from chaoskit.core.trace import require_understood
from chaoskit.interpose.fake.calls import Calls
from chaoskit.sweep.check import CheckRunner
from chaoskit.system.in_memory import InMemorySystem

_REFUSALS = {
    Need.NATIVE_INTERPOSER: "{fault} needs a real file system. On the fake one, use errno faults, kill and power-loss."
}
_REFUSALS_AROUND_A_BLOCK = dict.fromkeys(
    Need, "{fault} can't be injected around a block on the fake disk. Use an errno fault."
)


class FakeDisk:
    """What the `fake_disk` fixture gives. For as long as the test runs, Python sees only a fake file system."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    def run(self, check: Check, point: str | None = None) -> Report:
        """Does what `check.run` does, without a process. Of the default faults, disk-full is left out."""
        __tracebackhide__ = True
        definition = definition_of(check)
        _require_pure_python(definition)
        request = definition.request
        if request.faults == list(DEFAULT_CHECK_FAULTS):
            possible = [name for name in request.faults if Fault.parse(name).needs.isdisjoint(_REFUSALS)]
            request = replace(request, faults=possible)
        for fault in [Rule.parse(point).fault] if point else map(Fault.parse, request.faults):
            fault.require(_REFUSALS)
        return require_pass(CheckRunner(InMemorySystem(request, self._calls, definition.functions)), point)

    @contextmanager
    def inject(self, rule: str, directory: str | os.PathLike[str]) -> Iterator[None]:
        """Does what `chaoskit.inject` does, for an errno fault. The directory is made if it is not there."""
        parsed = Rule.parse(rule)
        parsed.fault.require(_REFUSALS_AROUND_A_BLOCK)
        os.makedirs(directory, exist_ok=True)
        with self._calls.recording(os.path.realpath(directory), [parsed]) as recorder:
            yield
        require_understood(recorder.trace)
        if not recorder.stacks:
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

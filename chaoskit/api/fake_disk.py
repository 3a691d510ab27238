"""`Check` and `inject` for pure-Python code, in this process, on pyfakefs."""

import os
import shutil
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

from msgspec.structs import replace

from chaoskit.api.checks import Check, require_pass
from chaoskit.api.injection import never_fired
from chaoskit.core.errors import UsageError
from chaoskit.core.fault import Fault
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Usage
from chaoskit.core.rule import Point, Rule
from chaoskit.core.trace import Told, Trace, require_understood
from chaoskit.core.tree import Tree
from chaoskit.interpose.fake.calls import Calls
from chaoskit.interpose.fake.recorder import Killed, Recorder, snapshot
from chaoskit.interpose.forks import Function
from chaoskit.interpose.sites import own_site
from chaoskit.sweep import check as sweep
from chaoskit.sweep.pool import Progress
from chaoskit.sweep.repro import OnePoint, check_rule
from chaoskit.sweep.slot import Completed, Run, Slot, Start
from chaoskit.sweep.subject import Subject


def _require_possible(fault: Fault) -> None:
    if not fault.error and fault.name not in ("kill", "power-loss"):
        raise UsageError(f"{fault} needs a real file system. On the fake one, use errno faults, kill and power-loss.")


class _FakeSlot(Slot):
    def __init__(self, calls: Calls, functions: Mapping[str, Function]) -> None:
        self._calls, self._functions = calls, functions
        self.directory = Path("/chaoskit/data")

    def scan(self) -> Tree:
        return snapshot(self._calls.filesystem, str(self.directory))[0]

    def fill(self, tree: Tree) -> dict[int, int]:
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir(parents=True)
        built: dict[int, Path] = {}
        for name, node in tree.walk():
            path, body = self.directory / name, tree.bodies[node]
            if node in built:
                os.link(built[node], path)
            elif isinstance(body, str):
                path.symlink_to(body)
            else:
                path.mkdir() if isinstance(body, dict) else path.write_bytes(body.read())
                path.chmod(tree.modes[node])
            built[node] = path
        return {}

    def call(self, name: str, rules: Sequence[Rule] = ()) -> tuple[Recorder, str]:
        """Returns what was recorded, and the traceback if the function has raised."""
        former, errors = os.getcwd(), ""
        os.chdir(self.directory)
        with self._calls.recording(str(self.directory), rules) as recorder, redirect_stdout(recorder), suppress(Killed):
            try:
                status = self._functions[name](self.directory)
            except SystemExit as leaving:
                status = bool(leaving.code)
            except Exception:
                status, errors = 1, traceback.format_exc()
            recorder.exit(int(status))
        os.chdir(former)
        return recorder, errors

    def shell(self, script: str, timeout_s: float, told: Told | None = None) -> Completed:
        started = time.monotonic()
        recorder, errors = self.call(script)
        require_understood(recorder.trace)
        said = recorder.trace.told()
        return Completed(said.status, said.output, errors.encode(errors="replace"), time.monotonic() - started)


class _FakeSubject(Subject):
    def __init__(self, request: CheckRequest, slot: _FakeSlot) -> None:
        self.request, self.origin, self.slots, self._slot, self._slowest_s = request, Path("/"), [slot], slot, 0.0
        slot.fill(Tree())
        if request.setup and (done := slot.shell(request.setup, 0)).status:
            raise UsageError(done.describe("setup"))
        self.initial = slot.scan()

    def run(
        self,
        slot: Slot,
        rules: Sequence[Rule],
        start: Start | None = None,
        timeout_s: float | None = None,
        *,
        whole: bool = False,
    ) -> Run:
        slot.fill(self.initial)
        recorder, errors = self._slot.call(self.request.command[0], rules)
        return Run(recorder.trace, bool(recorder.stacks), False, False, errors.encode(errors="replace"), 0)

    def site_of(self, slot: Slot, faults: Sequence[Rule], point: Point) -> str:
        slot.fill(self.initial)
        last = Rule(Fault.parse("kill"), (point,))
        return own_site(self._slot.call(self.request.command[0], [*faults, last])[0].stacks.get(last, []))

    def refuse_changes_at_home(self, trace: Trace, comfort: str) -> None:
        """No real file can be reached."""

    def meter(self) -> Callable[[], Usage]:
        return Usage

    def stop(self) -> None:
        """Nothing runs by itself."""


class FakeDisk:
    """What the `fake_disk` fixture gives. For as long as the test runs, Python sees only a fake file system."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls

    def run(self, check: Check, point: str | None = None) -> None:
        """Like `check.run`, without a process. Of the default faults, disk-full is left out."""
        __tracebackhide__ = True
        request, functions = check._request, check._functions
        steps = (request.command[0], request.setup, request.observe, request.verify)
        if request.copies or any(step is not None and step not in functions for step in steps):
            raise UsageError("the fake disk runs Python functions only, and copies nothing. Use check.run().")
        if request.faults == list(sweep.DEFAULT_FAULTS):
            request = replace(request, faults=[fault for fault in request.faults if fault != "disk-full"])
        for fault in [Rule.parse(point).fault] if point else map(Fault.parse, request.faults):
            _require_possible(fault)
        subject = _FakeSubject(replace(request, jobs=1), _FakeSlot(self._calls, functions))
        if point is None:
            require_pass(sweep.check_subject(subject, Progress()))
        else:
            require_pass(OnePoint(subject).report(check_rule(point)))

    @contextmanager
    def inject(self, rule: str, directory: str | os.PathLike[str]) -> Iterator[None]:
        """Like `chaoskit.inject`, for an errno fault. The directory is made if it is not there."""
        parsed = Rule.parse(rule)
        if not parsed.fault.error or parsed.fault.name == "fsync-loss":
            raise UsageError(f"{parsed.fault} can't be injected around a block on the fake disk. Use an errno fault.")
        os.makedirs(directory, exist_ok=True)
        with self._calls.recording(os.path.realpath(directory), [parsed]) as recorder:
            yield
        require_understood(recorder.trace)
        if not recorder.stacks:
            raise never_fired(parsed, Path(directory))

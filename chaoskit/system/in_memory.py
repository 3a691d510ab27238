"""The system of the `fake_disk` fixture: Python functions that are called in this process, on pyfakefs."""

import os
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path
from typing import Self

from chaoskit.core.errors import UsageError
from chaoskit.core.fault import KILL
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Usage
from chaoskit.core.rule import Point, Rule
from chaoskit.core.run import Completed, Observation, Run, State
from chaoskit.core.schedule import Schedule
from chaoskit.core.trace import Trace, require_understood
from chaoskit.core.tree import Tree
from chaoskit.interpose.fake.calls import Calls
from chaoskit.interpose.fake.recorder import Killed, Recorder, snapshot
from chaoskit.interpose.forks import Function
from chaoskit.interpose.sites import own_site
from chaoskit.system import disk
from chaoskit.system.timeouts import Timeouts
from chaoskit.workload.acks import AckReader
from chaoskit.workload.attended import Attendant


class InMemorySystem:
    """This is a System: see protocol.py for what its public methods promise."""

    def __init__(self, request: CheckRequest, calls: Calls, functions: Mapping[str, Function]) -> None:
        """The request's command, setup and checker are names in `functions`."""
        self.request = request
        self.timeouts = Timeouts(request.timeout_s)
        self._calls = calls
        self._functions = functions
        self._program = request.command[0]
        self._directory = Path("/chaoskit/data")
        self._fill(Tree())
        if request.setup:
            done = self._call_helper(request.setup)
            if done.status:
                raise UsageError(done.describe("setup"))
        self._initial = self.current_files()

    def _fill(self, tree: Tree) -> None:
        disk.remove(self._directory)
        _build(tree, self._directory)

    def _call(self, name: str, rules: Sequence[Rule] = ()) -> tuple[Recorder, bytes]:
        """Returns what was recorded, and the traceback if the function has raised."""
        errors = ""
        recording = self._calls.recording(str(self._directory), rules)
        with chdir(self._directory), recording as recorder, redirect_stdout(recorder), suppress(Killed):
            try:
                status = self._functions[name](self._directory)
            except SystemExit as leaving:
                status = 1 if leaving.code else 0
                errors = leaving.code if isinstance(leaving.code, str) else ""
            except Exception:
                status = 1
                errors = traceback.format_exc()
            recorder.exit(status)
        return recorder, errors.encode(errors="replace")

    def _call_helper(self, name: str) -> Completed:
        started = time.monotonic()
        recorder, errors = self._call(name)
        require_understood(recorder.trace)
        return Completed(recorder.trace.exit_status, recorder.trace.output, errors, time.monotonic() - started)

    def _record(self, name: str, initial: Tree, rules: Sequence[Rule] = ()) -> Run:
        self._fill(initial)
        recorder, errors = self._call(name, rules)
        unfired = tuple(rule for rule in rules if rule not in recorder.stacks)
        return Run(recorder.trace, AckReader(self.request.ack).history(recorder.trace), unfired, errors=errors)

    def _site_in(self, name: str, initial: Tree, point: Point, rules: Sequence[Rule] = ()) -> str:
        """Nothing can pause here, so the function is killed at the point. The recorder keeps the stack of that call."""
        kill = Rule(KILL, (point,))
        self._fill(initial)
        recorder, _ = self._call(name, [*rules, kill])
        return own_site(recorder.stacks.get(kill, []))

    def run(self, schedule: Schedule, *, whole: bool = False, hold: tuple[Point, Attendant] | None = None) -> Run:
        assert not hold, "only `repro` holds a program, and it never uses the fake disk"
        return self._record(self._program, self._initial, schedule.armed_rules)

    def recover(self, state: State) -> Observation:
        if self.request.checker is None:
            return Observation(files=self.current_files() if state.in_place else state.tree)
        if not state.in_place:
            self._fill(state.tree)
        return Observation(checker=self._call_helper(self.request.checker))

    def record_recovery(self, state: State) -> Run:
        assert self.request.checker
        return self._record(self.request.checker, state.tree)

    def current_files(self) -> Tree:
        return snapshot(self._calls.filesystem, str(self._directory))[0]

    def keep_files(self, destination: Path) -> None:
        disk.remove(destination)
        _build(self.current_files(), destination)

    def call_site(self, point: Point, schedule: Schedule) -> str:
        return self._site_in(self._program, self._initial, point, schedule.armed_rules)

    def recovery_call_site(self, point: Point, state: State) -> str:
        assert self.request.checker
        return self._site_in(self.request.checker, state.tree, point)

    def require_user_files_unchanged(self, trace: Trace, reassurance: str) -> None:
        """No real file can be reached."""

    def adapt_to(self, clean: Trace) -> None:
        """The checker is a function, so there is nothing to look for."""

    def stores_own_path(self, clean: Trace) -> bool:
        """Every state is recovered at the one path, so it makes no difference."""
        return False

    def replicas(self, count: int) -> list[Self]:
        """pyfakefs patches the whole process, so there can be only one."""
        return [self]

    def meter(self) -> Callable[[], Usage]:
        """No process is started, so the usage is always zero."""
        return Usage

    def stop(self) -> None:
        """Nothing runs by itself."""


def _build(tree: Tree, directory: Path) -> None:
    """This does what disk.build does, with only the calls that pyfakefs has."""
    directory.mkdir(parents=True)
    built: dict[int, Path] = {}
    for name, node in tree.walk():
        path, body = directory / name, tree.bodies[node]
        if node in built:
            os.link(built[node], path)
        elif isinstance(body, str):
            path.symlink_to(body)
        elif isinstance(body, dict):
            path.mkdir()
        else:
            path.write_bytes(body.read())
            path.chmod(tree.modes[node])
        built[node] = path
    # Directories get their modes last, and the inner ones first, since a mode may shut us out.
    for node, path in reversed(built.items()):
        if isinstance(tree.bodies[node], dict):
            path.chmod(tree.modes[node])

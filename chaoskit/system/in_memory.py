"""The system of the `fake_disk` fixture: Python functions that are called on pyfakefs, with no program started."""

import os
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import chdir, redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from chaoskit.core.content import Content
from chaoskit.core.errors import StartAgain, UsageError
from chaoskit.core.fault import KILL
from chaoskit.core.footprint import Footprint
from chaoskit.core.notices import Notices
from chaoskit.core.op import Kind
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Usage
from chaoskit.core.rule import Point, Rule
from chaoskit.core.run import Completed, Observation, Run, State
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.core.trace import Trace, require_understood
from chaoskit.core.tree import Tree
from chaoskit.interpose.fake.calls import Calls
from chaoskit.interpose.fake.forked import call_in_fork
from chaoskit.interpose.fake.recorder import Killed, snapshot
from chaoskit.interpose.forks import Function
from chaoskit.interpose.sites import own_site
from chaoskit.system import disk
from chaoskit.system.timeouts import Timeouts
from chaoskit.workload.acks import AckReader, without_successful_exit
from chaoskit.workload.attended import Attendant
from chaoskit.workload.script import FAULT_VARIABLE

_INTERRUPTED_STATUS = 128 + signal.SIGINT


@dataclass(frozen=True)
class _Order:
    """Which function to call, and how."""

    name: str
    initial: Tree
    rules: Sequence[Rule] = ()
    looks: Set[Kind] = frozenset()
    fault: str = ""  # The checker is told of this.
    wants_sites: bool = False


@dataclass(frozen=True)
class _Call:
    """What a fork reports of one function."""

    trace: Trace
    left: Tree
    opened: set[str] = field(default_factory=set)
    sites: dict[str, str] = field(default_factory=dict)  # Each rule that has fired has its call site here.
    errors: bytes = b""  # This is the traceback, if the function has raised.
    wall_s: float = 0.0
    timed_out: bool = False
    written_outside: dict[str, bytes] = field(default_factory=dict)  # This is filled in only for the setup.

    @property
    def as_helper(self) -> Completed:
        require_understood(self.trace)
        return Completed(self.trace.exit_status, self.trace.output, self.errors, self.wall_s)


class InMemorySystem:
    """This is a System: see protocol.py for what its public methods promise.

    Each function runs in a fork of its own. Otherwise a checker would find what the killed program had in memory.
    """

    def __init__(self, request: CheckRequest, calls: Calls, functions: Mapping[str, Function]) -> None:
        """The request's command, setup and checker are names in `functions`."""
        self.request = request
        self.timeouts = Timeouts(request.timeout_s)
        self.notices = Notices()
        self.home = tempfile.gettempdir()
        self._calls = calls
        self._functions = functions
        self._program = request.command[0]
        self._directory = Path("/chaoskit/data")
        self._left = Tree()

    @cached_property
    def _initial(self) -> Tree:
        if not self.request.setup:
            return Tree()
        setup = self._call(_Order(self.request.setup, Tree()))
        if setup.as_helper.status != 0:
            raise UsageError(setup.as_helper.describe("setup"))
        for path, data in setup.written_outside.items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(data)
        return setup.left

    def _call(self, order: _Order) -> _Call:
        self.timeouts.require_time()
        started = time.monotonic()
        call = call_in_fork(lambda: self._call_here(order), self.timeouts.limit_s)
        all_fired = dict.fromkeys(map(str, order.rules), "")
        call = call or _Call(Trace(order.initial, []), order.initial, sites=all_fired, timed_out=True)
        self._left = call.left
        wall_s = time.monotonic() - started
        self.timeouts.note(wall_s, timed_out=call.timed_out)
        return replace(call, wall_s=wall_s)

    def _call_here(self, order: _Order) -> _Call:
        outside_before = self._files_outside() if order.name == self.request.setup else None
        _build(order.initial, self._directory)
        os.environ[FAULT_VARIABLE] = order.fault
        signal.signal(signal.SIGINT, signal.default_int_handler)
        errors = ""
        recording = self._calls.recording(str(self._directory), order.rules, order.looks)
        with chdir(self._directory), recording as recorder, redirect_stdout(recorder), suppress(Killed):
            try:
                status = self._functions[order.name](self._directory)
            except SystemExit as leaving:
                status = 1 if leaving.code else 0
                errors = leaving.code if isinstance(leaving.code, str) else ""
            except Killed:
                raise
            except KeyboardInterrupt:
                if not recorder.was_signalled:
                    raise
                status = _INTERRUPTED_STATUS
            except BaseException:
                status = 1
                errors = traceback.format_exc()
            recorder.exit(status)
        sites = {str(rule): own_site(stack) if order.wants_sites else "" for rule, stack in recorder.stacks.items()}
        left, _ = snapshot(self._calls.filesystem, str(self._directory))
        call = _Call(recorder.trace, left, recorder.opened, sites, errors.encode(errors="replace"))
        if outside_before is None:
            return call
        return replace(call, written_outside=dict(self._files_outside().items() - outside_before.items()))

    def _files_outside(self) -> dict[str, bytes]:
        files = snapshot(self._calls.filesystem, "/")[0].files()
        outside = {
            f"/{path}": file for path, file in files.items() if not Path("/", path).is_relative_to(self._directory)
        }
        return {path: file.read() for path, file in outside.items() if isinstance(file, Content)}

    def _record(self, order: _Order) -> Run:
        call = self._call(order)
        unfired = tuple(rule for rule in order.rules if str(rule) not in call.sites)
        history = AckReader(self.request.ack).history(call.trace)
        if self.request.ack is not None and any(rule.fault.signal and rule not in unfired for rule in order.rules):
            history = without_successful_exit(history)
        return Run(call.trace, history, unfired, call.timed_out, errors=call.errors, wall_s=call.wall_s)

    def _site_in(self, name: str, initial: Tree, point: Point, rules: Sequence[Rule] = ()) -> str:
        """Nothing can pause here, so the function is killed at the point. The recorder keeps the stack of that call."""
        kill = Rule(KILL, (point,))
        return self._call(_Order(name, initial, [*rules, kill], wants_sites=True)).sites.get(str(kill), "")

    def run(
        self,
        schedule: Schedule,
        *,
        whole: bool = False,
        hold: tuple[Point, Attendant] | None = None,
        start: Tree | None = None,
        looks: Set[Kind] = frozenset(),
    ) -> Run:
        assert not hold, "only `repro` holds a program, and it never uses the fake disk"
        return self._record(_Order(self._program, start or self._initial, schedule.armed_rules, looks - {Kind.OPENED}))

    def recover(self, state: State, *, watch: bool = False) -> Observation:
        tree = self._left if state.in_place else state.tree
        if self.request.checker is None:
            return Observation(files=tree)
        call = self._call(_Order(self.request.checker, tree, fault=state.fault))
        files = tree.files()
        opened = {path: file for path in sorted(call.opened) if isinstance(file := files.get(path), Content)}
        # Only the names of the files are known, which is too little to prune by.
        footprint = Footprint(tuple((path, ((0, file.size),)) for path, file in opened.items()), is_complete=False)
        return Observation(checker=call.as_helper, footprint=footprint if watch else None)

    def record_recovery(self, state: State, schedule: Schedule = CLEAN, looks: Set[Kind] = frozenset()) -> Run:
        assert self.request.checker
        return self._record(_Order(self.request.checker, state.tree, schedule.armed_rules, looks, state.fault))

    def current_files(self) -> Tree:
        return self._left

    def keep_files(self, destination: Path) -> None:
        disk.remove(destination)
        _build(self.current_files(), destination)

    def call_site(self, point: Point, schedule: Schedule) -> str:
        return self._site_in(self._program, self._initial, point, schedule.armed_rules)

    def recovery_call_site(self, point: Point, state: State) -> str:
        assert self.request.checker
        return self._site_in(self.request.checker, state.tree, point)

    def restarted(self, reason: StartAgain) -> Self:
        raise AssertionError("no real file can be reached from the fake disk, so nothing is ever stopped")

    def do_without_terminal(self) -> bool:
        """Each print is recorded at once, so no terminal is needed."""
        return False

    def observe_before_the_end(self) -> None:
        """There is no server on the fake disk."""

    def adapt_to(self, clean: Trace) -> None:
        """The checker is a function, so there is nothing to look for."""

    def replicas(self, count: int, clean: Trace) -> list[Self]:
        """pyfakefs patches the whole process, so there can be only one."""
        return [self]

    def meter(self) -> Callable[[], Usage]:
        """No program is started, so the usage is always zero."""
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
    # The inner ones get their attributes first, since a directory's mode may shut us out.
    for node, path in reversed(built.items()):
        if (time_ns := tree.attributes_of(node).time_ns) is not None:
            os.utime(path, ns=(time_ns, time_ns), follow_symlinks=False)
        if isinstance(tree.bodies[node], dict):
            path.chmod(tree.modes[node])

"""The system of `check`: the user's command, set up once and then run any number of times from the same start.

The checker is the user's --verify or --observe command. It opens the store, so running it on a state is the recovery.
Without a checker nothing is run, and the oracle looks at the files themselves.
"""

import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from chaoskit.core.content import Content
from chaoskit.core.errors import Inconclusive, UsageError
from chaoskit.core.fault import PAUSE, PAUSE_PROCESS
from chaoskit.core.op import Kind
from chaoskit.core.pattern import some_paths
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Usage
from chaoskit.core.rule import Point, Rule
from chaoskit.core.run import Observation, Run, State
from chaoskit.core.schedule import Schedule
from chaoskit.core.trace import LONG_OPS, Trace
from chaoskit.core.tree import Tree
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.system import copies, disk
from chaoskit.system.resolver import Resolver
from chaoskit.system.scratch import Scratch
from chaoskit.system.timeouts import CLEAN_TIMEOUT_S, Timeouts
from chaoskit.system.workspace import Workspace
from chaoskit.workload.attended import Attendant, attend_once
from chaoskit.workload.batch import BatchWorkload
from chaoskit.workload.protocol import Workload
from chaoskit.workload.script import Script

# If the initial state is larger than this, the workspace patches its files for each state instead of rebuilding them.
LARGE_BYTES = 16 << 20


class CommandSystem:
    """This is a System: see protocol.py for what its public methods promise."""

    def __init__(self, request: CheckRequest, scratch: Scratch, workload: Workload | None = None) -> None:
        self.timeouts = Timeouts(request.timeout_s)
        self._scratch = scratch
        self._origin = Path(request.origin)
        self._env = _environment(self._origin)
        self.workspace = Workspace(scratch, 0, self._env, request.interposer)
        self.request = self._bring_in_copies(request)
        self._initial = self._set_up()
        self.workspace.patches = _size_bytes(self._initial) > LARGE_BYTES
        self._command = request.command
        if not scratch.is_function(request.command):
            self._command = self._resolver(self._initial).command(request.command)
        self._workload = workload or self._default_workload()
        self._checker: Script | None = None
        self._makes_long_traces = False

    def _bring_in_copies(self, request: CheckRequest) -> CheckRequest:
        """Returns the request with the content of the small copies in it, for the report."""
        self.workspace.fill(Tree())
        copied = [copies.bring_in(item, self.workspace.directory, self._scratch.root) for item in request.copies]
        return replace(request, copies=copied)

    def _set_up(self) -> Tree:
        """Runs --setup on the copies, and gives the initial state of every run."""
        if self.request.setup:
            done = self.workspace.run_helper(self._script(self.request.setup, self.workspace.scan()), CLEAN_TIMEOUT_S)
            if done.status != 0:
                where = "It runs in a scratch directory, which holds only what --copy names."
                raise UsageError(f"{done.describe('--setup')}\n{where}")
        # The tree reads its files on demand, so they move to where no trial changes them.
        return disk.scan(self.workspace.directory.rename(self._scratch.root / "initial"))[0]

    def _resolver(self, tree: Tree) -> Resolver:
        return Resolver(self._origin, dict(tree.walk()))

    def _script(self, text: str, tree: Tree) -> Script:
        """A program that the text names is looked for in `tree` first, and then where the user stands."""
        return Script(self._resolver(tree).shell(text), self._scratch.is_function([text]))

    def _default_workload(self) -> Workload:
        return BatchWorkload(self.request.ack)

    def _checker_script(self, text: str, clean_result: Tree) -> Script:
        return self._script(text, clean_result)

    def prepare(self, schedule: Schedule, *, stacks: bool = False, abridges: bool = False) -> Recording:
        """Gives a recording with the schedule's rules armed, whose program is not started yet."""
        reads = self.request.reads or schedule.needs_reads
        options = RecordingOptions(self.request.interposer, reads=reads, stacks=stacks, abridges=abridges)
        recording = self.workspace.record(self._command, self._initial, self._workload.adjust(options))
        for rule in schedule.armed_rules:
            recording.arm(rule, self.request.seed)
        return recording

    def run(self, schedule: Schedule, *, whole: bool = False, hold: tuple[Point, Attendant] | None = None) -> Run:
        with self.prepare(schedule, abridges=self._makes_long_traces and not whole) as recording:
            if hold:
                self._start_and_hold(recording, *hold)
            else:
                self._workload.start(recording)
            run = self._workload.finish(recording, self.timeouts.limit_s)
        self.timeouts.note(run.wall_s)
        self.workspace.note_run(run.trace)
        self._makes_long_traces |= len(run.trace.ops) > LONG_OPS
        return run

    def _start_and_hold(self, recording: Recording, point: Point, attendant: Attendant) -> None:
        # A debugger stops the other threads itself, and can't attach to a process that is stopped already.
        fault = PAUSE if attendant.uses_debugger else PAUSE_PROCESS
        pause = recording.processes.arm(Rule(fault, (point,)))
        self._workload.start(recording)
        if recording.processes.wait(lambda: pause.count, self.timeouts.limit_s):
            attend_once(recording, pause, attendant)

    def require_user_files_unchanged(self, trace: Trace, reassurance: str) -> None:
        homes = [self._origin, *(Path(item.source).resolve() for item in self.request.copies)]
        outside = [path for path in map(Path, trace.notes(Kind.OUTSIDE)) if not path.is_relative_to(self._scratch.root)]
        if changed := [str(path) for path in outside if any(path.is_relative_to(home) for home in homes)]:
            raise Inconclusive(
                f"the program changed your own files: {some_paths(changed)}. {reassurance} "
                "Make it use its working directory, or pass it {dir} or $CHAOSKIT_DIR."
            )

    def adapt_to(self, clean: Trace) -> None:
        """Looks for the checker only now, since it may be a file that the program itself writes."""
        if self.request.checker is not None:
            self._checker = self._checker_script(self.request.checker, clean.final)

    def recover(self, state: State) -> Observation:
        if not self._checker:
            # A workspace that patches has followed the run's trace, which saves reading a large directory again.
            must_be_read = state.in_place and not self.workspace.known_tree
            return Observation(files=self.current_files() if must_be_read else state.tree)
        if not state.in_place:
            self.workspace.fill(state.tree)
        checker = self.workspace.run_helper(self._checker, self.timeouts.limit_s, state.history)
        self.timeouts.note(checker.wall_s)
        return Observation(checker=checker)

    def _prepare_recovery(self, state: State, *, stacks: bool = False) -> Recording:
        assert self._checker
        options = RecordingOptions(self.request.interposer, stacks=stacks)
        return self.workspace.record_helper(self._checker, state, options)

    def record_recovery(self, state: State) -> Run:
        workload = BatchWorkload()
        with self._prepare_recovery(state) as recording:
            workload.start(recording)
            return workload.finish(recording, self.timeouts.limit_s)

    def current_files(self) -> Tree:
        return self.workspace.scan()

    def keep_files(self, destination: Path) -> None:
        disk.copy(self.workspace.directory, destination)

    def call_site(self, point: Point, schedule: Schedule) -> str:
        return self._site_in(self.prepare(schedule, stacks=True), self._workload, point)

    def recovery_call_site(self, point: Point, state: State) -> str:
        return self._site_in(self._prepare_recovery(state, stacks=True), BatchWorkload(), point)

    def _site_in(self, recording: Recording, workload: Workload, point: Point) -> str:
        with recording:
            pause = recording.arm(Rule(PAUSE, (point,)))
            workload.start(recording)
            is_paused = recording.processes.wait(lambda: pause.count, self.timeouts.limit_s)
            return recording.call_site(pause) if is_paused else ""

    def stores_own_path(self, clean: Trace) -> bool:
        path = str(self.workspace.directory)
        encoded = os.fsencode(path)
        if any(encoded in op.data or path in op.source for op in clean.ops if op.changes):
            return True
        return any(_holds(file, encoded) for file in self._initial.files().values())

    def replicas(self, count: int) -> list[Self]:
        systems = [self]
        for number in range(1, count):
            replica = copy.copy(self)
            replica.workspace = Workspace(self._scratch, number, self._env, self.request.interposer)
            replica.workspace.patches = self.workspace.patches
            systems.append(replica)
        return systems

    def meter(self) -> Callable[[], Usage]:
        return self._scratch.meter()

    def stop(self) -> None:
        self._scratch.stop()


def _environment(origin: Path) -> dict[str, str]:
    """Gives the user's own environment, such that programs and Python modules are found as from `origin`."""

    def made_absolute(search_path: str) -> list[str]:
        return [str(origin / entry) for entry in search_path.split(":") if entry]

    return os.environ | {
        "PATH": ":".join(made_absolute(os.environ.get("PATH", os.defpath))),
        "PYTHONPATH": ":".join([*made_absolute(os.environ.get("PYTHONPATH", "")), str(origin)]),
        # A cache beside the user's script would be a change to their directory.
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def _size_bytes(tree: Tree) -> int:
    return sum(file.size for file in tree.files().values() if isinstance(file, Content))


def _holds(file: Content | str, wanted: bytes) -> bool:
    """Looks in a symlink's target, or in a file's content, where it may lie across two blocks."""
    if isinstance(file, str):
        return wanted in os.fsencode(file)
    previous = b""
    for _, block in file.blocks():
        if wanted in previous[-len(wanted) :] + block:
            return True
        previous = block
    return False

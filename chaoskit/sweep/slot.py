"""A place where one trial runs at a time: a data directory, and a temporary directory beside it."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from chaoskit.core.errors import DISK_FULL, ToolError
from chaoskit.core.fault import Fault
from chaoskit.core.op import Kind
from chaoskit.core.rule import Point, Rule
from chaoskit.core.timeline import excerpt
from chaoskit.core.trace import Told, Trace, require_room
from chaoskit.core.tree import Tree
from chaoskit.interpose.process_tree import Firing, Launch, ProcessTree
from chaoskit.sweep.program import Recording, Streams
from chaoskit.sweep.servers import as_the_client_saw_it
from chaoskit.system import disk
from chaoskit.system.scratch import Scratch

Start = Callable[[Recording], None]  # starts the program in some special way
_QUIET_S = 0.1
_LINGER_S = 2.0  # how long background processes may go on after the program has exited


@dataclass(frozen=True)
class Completed:
    """A helper's result. `status` is None if it timed out."""

    status: int | None
    output: bytes
    errors: bytes
    wall_s: float

    def describe(self, name: str) -> str:
        what = f"does not end in {self.wall_s:.0f} s" if self.status is None else f"exits {self.status}"
        said = excerpt(self.errors) or excerpt(self.output)
        return f"{name} {what}" + f":\n{said}" * bool(said)


@dataclass(frozen=True)
class Run:
    trace: Trace
    fired: bool
    timed_out: bool
    left_processes: bool
    errors: bytes
    wall_s: float


class Slot:
    is_large = False  # then checkers are recorded too, to learn which blocks they alter
    held: Tree | None = None  # what the directory is known to hold

    def __init__(self, scratch: Scratch, number: int, env: Mapping[str, str], interposer: str) -> None:
        self._scratch = scratch
        self._interposer = interposer
        self._home = scratch.root / str(number)
        self._home.mkdir()
        self.directory = self._home / "data"
        self._temporary = self._home / "tmp"
        here = str(self.directory)
        self._env = {**env, "CHAOSKIT_DIR": here, "PWD": here, "TMPDIR": str(self._temporary)}

    def scan(self) -> Tree:
        return disk.scan(self.directory)[0]

    def fill(self, tree: Tree) -> disk.Nodes:
        """A large file that is here already is patched, so that a state costs what has changed."""
        held, self.held, former = self.held, None, self._home / "former"
        if held:
            self.directory.rename(former)
        disk.remove(self.directory)
        nodes = disk.build(tree, self.directory, disk.spares_in(former, held) if held else None)
        if held:
            disk.remove(former)
        self.held = tree if self.is_large else None
        return nodes

    def note_run(self, trace: Trace) -> None:
        self.held = trace.final if self.is_large and not trace.notes(Kind.UNKNOWN) else None

    def _fresh_env(self, told: Told | None) -> dict[str, str]:
        self.port = self._scratch.next_port(self)
        disk.remove(self._temporary)
        self._temporary.mkdir()
        env = self._env | {"CHAOSKIT_PORT": str(self.port)}
        if told is None:
            return env
        (self._home / "stdout").write_bytes(told.output)
        status = "" if told.status is None else str(told.status)
        return env | {"CHAOSKIT_STDOUT": str(self._home / "stdout"), "CHAOSKIT_EXIT": status}

    def shell(self, script: str, timeout_s: float, told: Told | None = None) -> Completed:
        """Runs a helper on the directory as it is. Whatever it leaves running is killed."""
        env, started, held, self.held = self._fresh_env(told), time.monotonic(), self.held, None
        if held:
            state, command = (held, disk.nodes_in(self.directory, held)), ["/bin/sh", "-c", script]
            recording = Recording(self._scratch, command, self.directory, state, env, interposer=self._interposer)
            run = run_to_end(recording, [], timeout_s, linger_s=0)
            self.note_run(run.trace)
            return Completed(run.trace.told().status, run.trace.told().output, run.errors, run.wall_s)
        with tempfile.TemporaryFile(dir=self._home) as output, tempfile.TemporaryFile(dir=self._home) as errors:
            stdio = (subprocess.DEVNULL, output.fileno(), errors.fileno())
            family = self._scratch.launch(Launch(["/bin/sh", "-c", script], self.directory, env, *stdio))
            try:
                family.start()
                family.wait(lambda: family.status is not None, timeout_s)
                status, wall_s = family.status, time.monotonic() - started
            finally:
                family.close()
            if status and not os.statvfs(self._home).f_bavail:  # it may have failed for that alone
                raise ToolError(DISK_FULL)
            output.seek(0)
            errors.seek(0)
            return Completed(status, output.read(), errors.read(), wall_s)

    def prepare(
        self,
        command: Sequence[str],
        initial: Tree,
        streams: Streams = "pipe",
        told: Told | None = None,
        *,
        reads: bool = False,
        stacks: bool = False,
        client: str | None = None,
        records: bool = True,
    ) -> Recording:
        state, env, self.held = (initial, self.fill(initial)), self._fresh_env(told), None
        command = [word.replace("{dir}", str(self.directory)).replace("{port}", str(self.port)) for word in command]
        return Recording(
            self._scratch,
            command,
            self.directory,
            state,
            env,
            streams=streams,
            reads=reads,
            stacks=stacks,
            interposer=self._interposer,
            client=client,
            records=records,
        )


def run_to_end(
    recording: Recording,
    rules: Sequence[Rule],
    timeout_s: float,
    start: Start | None = None,
    linger_s: float = _LINGER_S,
) -> Run:
    with recording:
        family, firings = recording.family, [recording.arm(rule) for rule in rules]
        start(recording) if start else recording.start()
        if recording.client:
            return _serve_to_end(recording, recording.client, firings, timeout_s)
        started = time.monotonic()
        exited = family.wait(lambda: family.status is not None, timeout_s)
        timed_out, wall_s = not exited and not family.ended, time.monotonic() - started
        family.wait(lambda: timed_out, linger_s)
        left_processes = exited and not family.ended
        family.kill()
        fired = any(firing.count for firing in firings)
        require_room(trace := recording.trace())
        return Run(trace, fired, timed_out, left_processes, recording.errors(), wall_s)


def _serve_to_end(recording: Recording, client: ProcessTree, firings: Sequence[Firing], timeout_s: float) -> Run:
    """The server is killed when its client is done. A client that outlives the server has not hung."""
    server, started = recording.family, time.monotonic()
    timed_out = not server.wait(lambda: client.status is not None, timeout_s, client) and not server.ended
    wall_s = time.monotonic() - started
    for _ in range(round(_LINGER_S / _QUIET_S) * (not timed_out)):  # it may still be at work on what it has answered
        before = recording.trace_bytes()
        if server.wait(lambda: any(firing.count for firing in firings), _QUIET_S) or recording.trace_bytes() == before:
            break
    server.kill()
    trace, late_output = recording.trace(), recording.end_client(_LINGER_S)
    fired = any(firing.count for firing in firings)
    status = None if fired and recording.on_terminal else client.status  # with --ack, only its lines are promises
    trace = replace(trace, ops=as_the_client_saw_it(trace.ops, late_output, status))
    return Run(trace, fired, timed_out or (not fired and client.status is None), False, recording.errors(), wall_s)


def environment(origin: Path) -> dict[str, str]:
    """The user's own, such that programs and Python modules are found as from `origin`."""
    env = dict(os.environ)
    for name, extra in (("PATH", []), ("PYTHONPATH", [str(origin)])):
        entries = [str(origin / entry) for entry in env.get(name, os.defpath * (name == "PATH")).split(":") if entry]
        env[name] = ":".join(entries + extra)
    return env | {"PYTHONDONTWRITEBYTECODE": "1"}  # a cache beside the script would be a change to their directory


def site_in(recording: Recording, faults: Sequence[Rule], point: Point, timeout_s: float) -> str:
    """Where the program makes the call at `point`, in a recording with `stacks`."""
    with recording:
        for fault in faults:
            recording.arm(fault)
        firing = recording.arm(Rule(Fault.parse("pause"), (point,)))
        recording.start()
        return recording.call_site(firing) if recording.family.wait(lambda: firing.count, timeout_s) else ""

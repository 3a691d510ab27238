"""A recorded program: what `check` and the cases both run their trials with."""

import os
import pty
import re
import tempfile
import time
import tty
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from chaoskit.core.errors import UsageError
from chaoskit.core.fault import Fault
from chaoskit.core.op import Op
from chaoskit.core.rule import Phase, Rule
from chaoskit.core.trace import Trace, abridged
from chaoskit.core.tree import Tree
from chaoskit.interpose import sites, tampering
from chaoskit.interpose.process_tree import Firing, Launch, ProcessTree
from chaoskit.interpose.records import RecordReader
from chaoskit.system.disk import Nodes
from chaoskit.system.scratch import Scratch

# "terminal" is a raw pty, so that runtimes don't buffer; "shared" is chaoskit's own stdin, stdout and stderr.
Streams = Literal["pipe", "terminal", "shared"]
_MAX_ERROR_BYTES = 1 << 16
_HELD_FAULTS = ("unlink-wal", "stale-lock")


class Hold(Protocol):
    """Someone who looks at a held program. It goes on when they call `release`, or else when they return."""

    debugs: bool

    def __call__(self, pid: int, tid: int, directory: Path, release: Callable[[], None]) -> None: ...


def _wait(family: ProcessTree, condition: Callable[[], object], timeout_s: float, unless: Future[Any] | None) -> None:
    if unless:
        unless.add_done_callback(lambda _: family.wake())
    family.wait(lambda: condition() or (unless and unless.done()), timeout_s)


class Armed:
    """A rule that is in force."""

    def __init__(self, family: ProcessTree, firing: Firing) -> None:
        self._family = family
        self._firing = firing

    @property
    def fired(self) -> bool:
        self._family.flush()
        return self._firing.count > 0

    @property
    def pid(self) -> int:
        """The process in which the rule last fired."""
        return self._firing.pid

    def wait(self, timeout_s: float, *, unless: Future[Any] | None = None) -> bool:
        """Waits until the rule fires, and says if it has. Gives up when `unless` is done or the program ends."""
        _wait(self._family, lambda: self._firing.count, timeout_s, unless)
        return self.fired

    def disarm(self) -> None:
        self._family.disarm(self._firing)


class Recording:
    """One run of a command in a directory that holds `initial`."""

    def __init__(
        self,
        scratch: Scratch,
        command: Sequence[str],
        directory: Path,
        initial: tuple[Tree, Nodes],
        env: Mapping[str, str],
        *,
        streams: Streams = "pipe",
        reads: bool = False,
        stacks: bool = False,
        interposer: str | None = "syscall",
        client: str | None = None,
        records: bool = True,
    ) -> None:
        """With a `client` script the command is a server, and it is the client's stdout that is recorded."""
        self.client: ProcessTree | None = None
        self._client_env = {**env, "CHAOSKIT_ENDED": str(scratch.root / f"ended-{uuid.uuid4()}")}
        self._stack_file = scratch.root / f"stack-{uuid.uuid4()}"
        env = sites.with_stacks(env, self._stack_file) if stacks else env
        self.directory = directory
        self.sees_reads, self.on_terminal = reads, streams == "terminal"
        self._initial, nodes = initial
        self._resources = ExitStack()
        self.held_locks = self._resources.enter_context(ExitStack())
        trace_fd, self._errors_fd = (self._nameless_file(scratch) for _ in range(2))
        self._reader = RecordReader(trace_fd, nodes, max(self._initial.bodies) + 1)
        self._trace_fd = trace_fd
        self._ops: list[Op] = []
        self.abridges = False  # then `trace` may be asked for only once
        launch = Launch(
            command, directory, env, trace_fd=trace_fd if records else -1, reads=reads, interposer=interposer
        )
        if streams == "shared":
            self.family = scratch.launch(replace(launch, stdin=None))
        else:
            output_fd, stdout = pty.openpty() if streams == "terminal" else os.pipe()
            self._output = self._resources.enter_context(open(output_fd, "rb", buffering=0))  # noqa: SIM115
            with open(stdout, "wb"):  # closes our copy
                if streams == "terminal":
                    tty.setraw(stdout)
                launch = replace(launch, stdout=stdout, stderr=self._errors_fd)
                if client:
                    plain = Launch(
                        ["/bin/sh", "-c", client], directory, self._client_env, stdout=stdout, stderr=launch.stderr
                    )
                    self.client = self._resources.enter_context(closing(scratch.launch(plain)))
                    launch = replace(launch, stdout=self._errors_fd)
                self.family = scratch.launch(replace(launch, output_fd=output_fd))
        self._resources.callback(self.family.close)

    def _nameless_file(self, scratch: Scratch) -> int:
        return self._resources.enter_context(tempfile.TemporaryFile(dir=scratch.root)).fileno()

    def start(self) -> None:
        self.family.start()
        if self.client:
            self.client.start()

    def end_client(self, grace_s: float) -> bytes:
        """Once the server has ended. Returns what the client has printed since."""
        assert self.client
        Path(self._client_env["CHAOSKIT_ENDED"]).touch()
        client = self.client
        client.wait(lambda: client.status is not None, grace_s)
        client.kill()
        output = b""
        with suppress(OSError):  # a terminal ends with EIO
            while chunk := self._output.read(1 << 16):
                output += chunk
        return output

    def arm(self, rule: Rule, seed: int = 0) -> Firing:
        """A fault that is done from outside is armed as a pause, and `strike_held` completes it."""
        held = rule.fault.name in _HELD_FAULTS
        return self.family.arm(Rule(Fault.parse("pause"), rule.steps) if held else rule, seed)

    def strike_held(self, fault: Fault, pattern: str) -> list[str]:
        """Returns the files that were unlinked, or whose locks are kept."""
        if fault.name == "unlink-wal":
            return tampering.unlink_open(self.family, self.directory, pattern, nfs=fault.variant == "nfs")
        return tampering.kill_keeping_locks(self.family, self.directory, pattern, self.held_locks)

    def attend(self, firing: Firing, hold: Hold, *, once: bool = False) -> None:
        if once:
            self.family.disarm(firing)
        hold(firing.pid, firing.tid, self.directory, self.family.release)
        if once:
            self.family.release()

    def call_site(self, firing: Firing) -> str:
        """Of the thread that `firing` holds, in a recording with `stacks`. This ends the process."""
        return sites.call_site(self.family, firing, self._stack_file, self.errors)

    def trace(self) -> Trace:
        self.family.flush()
        if self.abridges:
            return abridged(self._initial, self._reader.catch_up())
        self._ops += self._reader.catch_up()
        return Trace(self._initial, self._ops if self.family.ended else list(self._ops))

    def trace_bytes(self) -> int:
        self.family.flush()
        return os.fstat(self._trace_fd).st_size

    def errors(self) -> bytes:
        """The end of what the program wrote to stderr."""
        start = max(0, os.fstat(self._errors_fd).st_size - _MAX_ERROR_BYTES)
        return os.pread(self._errors_fd, _MAX_ERROR_BYTES, start)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()


class Program:
    """A running program, as a case sees it. Each method returns once it has taken effect."""

    def __init__(self, recording: Recording, phases: Sequence[Phase]) -> None:
        self._recording = recording
        self._family = recording.family
        self._phases = phases

    @property
    def pid(self) -> int:
        return self._family.pid

    @property
    def running(self) -> bool:
        self._family.flush()
        return not self._family.ended

    @property
    def stdout(self) -> str:
        return self._recording.trace().told().output.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._recording.errors().decode(errors="replace")

    def start(self) -> None:
        self._family.start()

    def arm(self, rule: str, *, seed: int = 0) -> Armed:
        """Takes `FAULT@PHASE` or `FAULT@OP:PATH#N`, before or after the start. Counting begins now."""
        parsed = Rule.parse(rule, self._phases)
        if parsed.fault.name in _HELD_FAULTS:
            raise UsageError(f"for {parsed.fault}, arm a pause and call unlink_open or kill_keeping_locks.")
        if parsed.fault.name == "power-loss":
            raise UsageError("power-loss is not armed: call the case's lose_power when the work is done.")
        if parsed.needs_reads and not self._recording.sees_reads:
            raise UsageError(f"{rule} could never fire: make the program with reads=True.")
        return Armed(self._family, self._family.arm(parsed, seed))

    def release(self) -> None:
        """Lets every paused call go on."""
        self._family.release()

    def kill(self) -> None:
        """Sends SIGKILL to the whole process family."""
        self._family.kill()

    def wait(self, timeout_s: float) -> int | None:
        """The exit status, or None if the program still runs or was killed by chaoskit."""
        self._family.wait(lambda: self._family.status is not None, timeout_s)
        return self._family.status

    def wait_for_pause(self, timeout_s: float, *, unless: Future[Any] | None = None) -> bool:
        """Says if a call is held. Gives up when `unless` is done or the program ends."""
        _wait(self._family, lambda: self._family.paused, timeout_s, unless)
        return self._family.paused

    def wait_for_output(self, pattern: str, timeout_s: float) -> re.Match[str] | None:
        """Waits until stdout holds a match. None if the program ends or is paused first, or on timeout."""
        deadline, more = time.monotonic() + timeout_s, True
        while True:
            output = self._recording.trace().told().output
            if (match := re.search(pattern, output.decode(errors="replace"))) or not more:
                return match
            more = self._family.wait_for_output(len(output), deadline - time.monotonic())

    def unlink_open(self, pattern: str, *, nfs: bool = False) -> list[str]:
        """The `unlink-wal` fault, on the open files that match. Returns their names."""
        return self._recording.strike_held(Fault.parse("unlink-wal:nfs" if nfs else "unlink-wal"), pattern)

    def kill_keeping_locks(self, pattern: str = "**") -> list[str]:
        """The `stale-lock` fault, on the files that match. Returns those whose locks stay held."""
        return self._recording.strike_held(Fault.parse("stale-lock"), pattern)

    def release_locks(self) -> None:
        """Ends the `stale-lock` fault."""
        self._recording.held_locks.close()

"""One run of a command under an interposer, and its trace.

The record and execute stages run each program as a `Recording`, for `check` and for the case scripts alike. It gives
the process tree its streams and its trace file, and keeps the rules that were armed in it.
"""

import os
import pty
import tempfile
import tty
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Protocol, Self

from chaoskit.core.fault import Tampering
from chaoskit.core.op import Kind, Op
from chaoskit.core.rule import Rule
from chaoskit.core.run import Start
from chaoskit.core.trace import Trace, abridged
from chaoskit.interpose import sites, tampering
from chaoskit.interpose.launch import WATCHING_INTERPOSER, Detail, Watch
from chaoskit.interpose.process_tree import Firing, Launch, ProcessTree
from chaoskit.interpose.records import RecordReader
from chaoskit.interpose.view import View

_MAX_ERROR_BYTES = 1 << 16


class Launcher(Protocol):
    """Starts process trees, and sees to it that none outlives it. `Scratch` in system/scratch.py implements this."""

    root: Path

    def launch(self, launch: Launch) -> ProcessTree: ...


@dataclass(frozen=True)
class RecordingOptions:
    interposer: str | None = "syscall"  # With None the program runs at nearly full speed, and takes no rule.
    # "terminal" is a raw pty, so that runtimes don't buffer. "shared" is chaoskit's own stdin, stdout and stderr.
    streams: Literal["pipe", "terminal", "shared"] = "pipe"
    has_client: bool = False  # The command is a server, and the stdout that is recorded is its client's.
    looks: frozenset[Kind] = frozenset()  # These kinds of operation are seen too, although they change nothing.
    watch: Watch | None = None  # Only the syscall interposer heeds this.
    stacks: bool = False  # A paused thread can be asked where in its code it is.
    records: bool = True  # Without this, rules apply and the trace stays empty.
    detail: Detail = Detail.WHOLE
    holds_syncs: bool = False  # Only the syscall interposer heeds this.
    abridges: bool = False  # The trace is an AbridgedTrace, and may be asked for only once.


class Recording:
    """One run of a program. It is made before the start, so that rules can be armed first. Closing it ends the run."""

    def __init__(
        self,
        launcher: Launcher,
        command: Sequence[str],
        start: Start,
        env: Mapping[str, str],
        options: RecordingOptions,
        view: View | None = None,
    ) -> None:
        self.start = start
        self.view = view or View()
        self.options = options
        self.firings: list[tuple[Rule, Firing]] = []
        self.client: ProcessTree | None = None
        self._launcher = launcher
        self.env = env
        self._id = uuid.uuid4()
        self._resources = ExitStack()
        self._kept_locks = self._resources.enter_context(ExitStack())
        self._stack_file = self.private_path("stack")
        self._trace_fd = self._nameless_file()
        self._errors_fd = self._nameless_file()
        self._reader = RecordReader(self._trace_fd, start.nodes, max(start.initial.bodies) + 1)
        self._ops: list[Op] = []
        self._client_trace_fd = -1
        launch = Launch(
            command,
            start.root,
            sites.with_stacks(env, self._stack_file) if options.stacks else env,
            trace_fd=self._trace_fd if options.records else -1,
            looks=options.looks,
            watch=options.watch,
            detail=options.detail,
            interposer=options.interposer,
            holds_syncs=options.holds_syncs,
            view=self.view,
        )
        self.processes = self._resources.enter_context(closing(self._launch(launch)))

    def _nameless_file(self) -> int:
        return self._resources.enter_context(tempfile.TemporaryFile(dir=self._launcher.root)).fileno()

    def _launch(self, launch: Launch) -> ProcessTree:
        if self.options.streams == "shared":
            return self._launcher.launch(replace(launch, stdin=None))
        on_terminal = self.options.streams == "terminal"
        reading_fd, writing_fd = pty.openpty() if on_terminal else os.pipe()
        self._stdout_reader = self._resources.enter_context(open(reading_fd, "rb", buffering=0))  # noqa: SIM115
        self._stdout_writer = self._resources.enter_context(open(writing_fd, "wb"))  # noqa: SIM115
        if on_terminal:
            tty.setraw(writing_fd)
        launch = replace(launch, stderr=self._errors_fd, output_fd=reading_fd)
        if self.options.has_client:
            return self._launcher.launch(replace(launch, stdout=self._errors_fd))
        # The reader sees the end of the output only once our own copy of the writing end is closed.
        with self._stdout_writer:
            return self._launcher.launch(replace(launch, stdout=writing_fd))

    def private_path(self, purpose: str) -> Path:
        """Names a file in the scratch directory, outside the volumes, that no other recording uses."""
        return self._launcher.root / f"{purpose}-{self._id}"

    def launch_client(self, command: Sequence[str], extra_env: Mapping[str, str]) -> ProcessTree:
        """Sets up a server's client. It takes no rule, and its stdout is recorded among the server's operations."""
        env = {**self.env, **extra_env}
        with self._stdout_writer as stdout:
            launch = Launch(
                command, self.start.root, env, stdout=stdout.fileno(), stderr=self._errors_fd, view=self.view
            )
            if self.options.interposer == WATCHING_INTERPOSER:
                self._client_trace_fd = self._nameless_file()
                launch = replace(
                    launch, interposer=WATCHING_INTERPOSER, watch=Watch.READS, trace_fd=self._client_trace_fd
                )
            self.client = self._resources.enter_context(closing(self._launcher.launch(launch)))
        return self.client

    def client_receipts(self) -> list[Op]:
        """Gives the notes of what the client has received, if it was watched. Call this once it has ended."""
        if self._client_trace_fd < 0:
            return []
        ops = RecordReader(self._client_trace_fd, {}).catch_up()
        return [op for op in ops if op.kind in (Kind.RECEIVE, Kind.RECEIVE_END)]

    def unrecorded_output(self) -> bytes:
        """Gives what a client has printed since its server ended. Call this once both have ended."""
        output = b""
        # At the end of its output a terminal raises EIO, where a pipe returns nothing.
        with suppress(OSError):
            while chunk := self._stdout_reader.read(1 << 16):
                output += chunk
        return output

    def arm(self, rule: Rule, seed: int = 0) -> Firing:
        firing = self.processes.arm(rule, seed)
        self.firings.append((rule, firing))
        return firing

    @property
    def has_fired(self) -> bool:
        return any(firing.count for _, firing in self.firings)

    @property
    def was_signalled(self) -> bool:
        return any(rule.fault.signal and firing.count for rule, firing in self.firings)

    @property
    def unfired(self) -> tuple[Rule, ...]:
        return tuple(rule for rule, firing in self.firings if not firing.count)

    def tamper(self, how: Tampering, pattern: str) -> list[str]:
        """Tampers with the open files that match. Returns those that were unlinked, or whose locks are kept."""
        directories = {"": self.start.root, **self.start.copies}
        if how is Tampering.KILL_KEEPING_LOCKS:
            return tampering.kill_keeping_locks(self.processes, directories, pattern, self._kept_locks)
        return tampering.unlink_open(self.processes, directories, pattern, nfs=how is Tampering.RENAME_LOG_AS_NFS)

    def release_locks(self) -> None:
        self._kept_locks.close()

    def call_site(self, pause: Firing) -> str:
        """Says where the paused thread is in its code. This needs the option `stacks`, and ends the process."""
        return sites.call_site(self.processes, pause, self._stack_file, lambda: self.trace().output + self.errors())

    def trace(self) -> Trace:
        """Gives the operations so far."""
        self.processes.flush()
        if self.options.abridges:
            return abridged(self.start.initial, self._reader.catch_up())
        self._ops += self._reader.catch_up()
        return Trace(self.start.initial, self._ops if self.processes.ended else list(self._ops))

    def trace_bytes(self) -> int:
        self.processes.flush()
        return os.fstat(self._trace_fd).st_size

    def errors(self) -> bytes:
        """Gives the end of what the program wrote to stderr."""
        start = max(0, os.fstat(self._errors_fd).st_size - _MAX_ERROR_BYTES)
        return os.pread(self._errors_fd, _MAX_ERROR_BYTES, start)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

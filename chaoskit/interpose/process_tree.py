"""The life of one process family under the supervisor (faults/supervisor.c), and the rules armed in it."""

import contextlib
import enum
import errno
import os
import select
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil

from chaoskit.core.errors import Inconclusive, ToolError, UsageError
from chaoskit.core.result import Usage
from chaoskit.core.rule import Rule
from chaoskit.interpose.forks import WarmParent
from chaoskit.interpose.kernel import Process, memory_file

MAX_RULES = 64
_REPLY_TIMEOUT_S = 60.0
_CHANCE_PER_PERCENT = 10000
_LIMITS = {"trace": "the trace, with the data that is written,", "output": "the output"}


@cache
def native_file(name: str) -> Path:
    """Not found from __file__: an editable install keeps what was built apart from the source."""
    path = Path(str(metadata.distribution("chaoskit").locate_file(f"chaoskit/interpose/native/{name}")))
    if path.exists():
        return path
    raise ToolError(f"{name} is not built. Install chaoskit with pip, on Linux, with a C compiler.")


class Method(enum.IntEnum):
    """As in faults/family.h."""

    UNSEEN = 0
    TRACED = enum.auto()
    VISITED = enum.auto()
    PRELOADED = enum.auto()
    MOUNTED = enum.auto()


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    directory: Path  # the working directory, and the one whose operations count
    env: Mapping[str, str]
    stdin: int | None = subprocess.DEVNULL
    stdout: int | None = None
    stderr: int | None = None
    trace_fd: int = -1  # without it rules apply, and nothing is recorded
    output_fd: int = -1  # the other end of stdout, to be recorded in order with the operations
    reads: bool = False
    interposer: str | None = None  # without one the family is only kept together, and runs at full speed
    parent: WarmParent | None = None  # with one, the last word of the command names its function
    max_memory_bytes: int | None = None


@dataclass
class Firing:
    """How often a rule has fired, and in which process and thread it last did."""

    rule_index: int
    pauses: bool
    count: int = 0
    pid: int = 0
    tid: int = 0


@dataclass
class _News:
    pid: int = 0
    status: int | None = None
    failure: tuple[str, int] | None = None
    printed: bool = False
    paused: bool = False
    counted: int = 0
    ended: bool = False
    replies: list[str] = field(default_factory=list)


class ProcessTree:
    """Every request returns once it has taken effect. Only `wake` and `abandon` are for other threads."""

    def __init__(self, launch: Launch, method: Method, options: Sequence[str] = ()) -> None:
        self._program = "".join(launch.command[:1])
        self._news = _News()
        self._firings: dict[int, Firing] = {}
        self._unread = b""
        self.closed, self.usage = False, Usage()
        flags = [f"-m{method:d}", *options, *["-r"] * launch.reads, *["-g"] * (launch.stdin is not None)]
        flags += [f"-M{launch.max_memory_bytes}"] * bool(launch.max_memory_bytes)
        words = [str(native_file("chaoskit-supervisor")), *flags, "--", str(launch.directory), *launch.command]
        self._control, theirs = socket.socketpair()
        self._alarm, self._bell = socket.socketpair()
        with theirs, open(memory_file(), "rb") as memory:
            descriptors = {"c": theirs.fileno(), "s": memory.fileno(), "t": launch.trace_fd, "o": launch.output_fd}
            self._supervisor = _spawn(words, {role: fd for role, fd in descriptors.items() if fd >= 0}, launch)
        self.shared_path = f"/proc/{self._supervisor.pid}/fd/{descriptors['s']}"

    @property
    def pid(self) -> int:
        return self._news.pid

    @property
    def supervisor_pid(self) -> int:
        return self._supervisor.pid

    def holders(self) -> list[int]:
        """The processes that have the directory's files open, and hold their locks."""
        return [process.pid for process in psutil.Process(self._supervisor.pid).children(recursive=True)]

    @property
    def status(self) -> int | None:
        """The first process's exit status. None while it runs, and if chaoskit killed it."""
        return self._news.status

    @property
    def ended(self) -> bool:
        return self._news.ended

    @property
    def paused(self) -> bool:
        return self._news.paused and not self.ended

    def start(self) -> None:
        self._request("start")

    def arm(self, rule: Rule, seed: int = 0) -> Firing:
        slot = next((slot for slot in range(MAX_RULES) if slot not in self._firings), None)
        if slot is None:
            raise UsageError(f"at most {MAX_RULES} rules can be armed at once.")
        fault, chance = rule.fault, round(rule.point.percent * _CHANCE_PER_PERCENT)
        action = fault.action
        steps = "".join(f"\t{1 << step.kind} {step.first} {step.last} {step.pattern}" for step in rule.steps)
        firing = self._firings[slot] = Firing(slot, fault.pauses)
        if self._request(f"arm {slot} {action} {fault.error or fault.delay_ms} {chance} {seed}{steps}") == "refused":
            del self._firings[slot]
            raise UsageError(f"{rule} is too long: a rule may follow at most 15 other phases.")
        return firing

    def disarm(self, firing: Firing) -> None:
        if self._firings.get(firing.rule_index) is firing:
            self._request(f"disarm {firing.rule_index}")
            del self._firings[firing.rule_index]

    def count(self, firing: Firing) -> int:
        """Exactly how often it has fired: unless it pauses, only its first firing is reported by itself."""
        self._request(f"count {firing.rule_index}")
        return self._news.counted

    def release(self) -> None:
        self._news.paused = False
        self._request("release")

    def flush(self) -> None:
        """Brings the trace file and the firings up to date."""
        self._request("flush")

    def kill(self) -> None:
        self._request("kill")
        if not self.wait(lambda: self.ended, _REPLY_TIMEOUT_S):
            raise ToolError(f"process {self.pid} does not end, even after SIGKILL.")

    def wait(self, condition: Callable[[], object], timeout_s: float, beside: "ProcessTree | None" = None) -> bool:
        """Waits for the condition, the end of the family or the timeout, and says if the condition holds.

        The condition may be about the family `beside` too.
        """
        deadline = time.monotonic() + timeout_s
        while not condition() and not self.ended and (left_s := deadline - time.monotonic()) > 0:
            poller = select.poll()
            poller.register(self._control, select.POLLIN)
            poller.register(self._alarm, select.POLLIN)
            if beside and not beside.ended:
                poller.register(beside._control, select.POLLIN)
            for fd, _ in poller.poll(min(left_s, 3600) * 1000):
                if fd == self._control.fileno():
                    self._receive()
                elif beside and fd == beside._control.fileno():
                    beside._receive()
                else:
                    self._alarm.recv(64)
        return bool(condition())

    def wait_for_output(self, known_bytes: int, timeout_s: float) -> bool:
        """Waits until more than `known_bytes` have been printed. A pause ends the wait."""
        self._news.printed = False
        self._request(f"await {known_bytes}")
        self.wait(lambda: self._news.printed or self._news.paused, timeout_s)
        return self._news.printed

    def wake(self) -> None:
        """Makes `wait` look at its condition again."""
        with contextlib.suppress(OSError):
            self._bell.send(b"!")

    def abandon(self) -> None:
        """The supervisor kills the family when its control socket closes."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self.abandon()
        with contextlib.suppress(ToolError, UsageError, Inconclusive):
            self.wait(lambda: False, _REPLY_TIMEOUT_S)
        if not self.ended:
            self._supervisor.kill()
        self._supervisor.wait()
        self._news.ended = self.closed = True
        for end in (self._control, self._alarm, self._bell):
            end.close()

    def _request(self, line: str) -> str | None:
        if self.ended:
            return None
        with contextlib.suppress(BrokenPipeError):  # it has just ended, and its last words are still to read
            self._control.sendall(os.fsencode(line) + b"\n", socket.MSG_NOSIGNAL)
        if self.wait(lambda: self._news.replies, _REPLY_TIMEOUT_S):
            return self._news.replies.pop()
        if not self.ended:
            raise ToolError(f"the supervisor did not answer {line.split()[0]!r}.")
        return None

    def _receive(self) -> None:
        try:
            chunk = self._control.recv(65536)
        except ConnectionResetError:
            chunk = b""
        if not chunk:
            self._news.ended = True
            raise ToolError(
                f"the supervisor ended early, with status {self._supervisor.wait()}. Is the scratch disk full?"
            )
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        for line in lines:
            self._note(line.decode().split())
        if failure := self._news.failure:
            self._news.failure = None
            raise _explain(self._program, *failure)

    def _note(self, words: list[str]) -> None:
        match words:
            case ["started", pid]:
                self._news.pid = int(pid)
            case ["exited", status]:
                self._news.status = int(status)
            case ["count", _, count]:
                self._news.counted = int(count)
            case ["printed"]:
                self._news.printed = True
            case ["ended", cpu_us, peak_bytes]:
                self.usage = Usage(0, int(cpu_us) / 1e6, int(peak_bytes))
                self._news.ended = True
            case ["failed", step, number]:
                self._news.failure = (step, int(number))
            case ["fired", slot, pid, tid]:
                firing = self._firings[int(slot)]
                firing.count, firing.pid, firing.tid = firing.count + 1, int(pid), int(tid)
                self._news.paused |= firing.pauses
            case [reply]:
                self._news.replies.append(reply)


def _spawn(words: list[str], descriptors: dict[str, int], launch: Launch) -> subprocess.Popen[bytes] | Process:
    if launch.parent:
        assert launch.stdout is not None and launch.stderr is not None
        with open(os.devnull, "rb") as nothing:
            descriptors |= {"0": nothing.fileno(), "1": launch.stdout, "2": launch.stderr}
            return launch.parent.spawn(launch.command[-1], words, descriptors, launch.directory, launch.env)
    return subprocess.Popen(
        [words[0], *(f"-{role}{fd}" for role, fd in descriptors.items()), *words[1:]],
        env={"CHAOSKIT_" * (name == "LD_PRELOAD") + name: value for name, value in launch.env.items()},
        stdin=launch.stdin,
        stdout=launch.stdout,
        stderr=launch.stderr,
        pass_fds=list(descriptors.values()),
    )


def _explain(program: str, step: str, number: int) -> Exception:
    reason = os.strerror(number)
    if step == "exec":
        advice = " If it is there, check the interpreter on its first line." if number == errno.ENOENT else ""
        return UsageError(f"cannot run {program!r}: {reason}.{advice}")
    if step in _LIMITS:
        return Inconclusive(f"{_LIMITS[step]} is larger than the limit of {number} MiB. Give the program less work.")
    if step == "fork":
        return ToolError(f"cannot start a process: {reason}.")
    if step == "seccomp":
        return ToolError(f"a seccomp filter is denied here ({reason}). It needs Linux 5.8 or later, and no sandbox.")
    return ToolError(
        f"ptrace is denied here ({reason}). Use --interposer preload. Or, in a container, add --cap-add SYS_PTRACE; "
        "on a host, set kernel.yama.ptrace_scope to 0 or 1; and leave out strace -f or a debugger."
    )

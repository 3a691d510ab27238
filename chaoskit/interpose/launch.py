"""Describes a program to start, and starts its supervisor (faults/supervisor/). Each run of a program begins here."""

import enum
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from chaoskit.core.errors import StartAgain
from chaoskit.core.op import Kind, kind_mask
from chaoskit.interpose.forks import WarmParent
from chaoskit.interpose.kernel import Process
from chaoskit.interpose.native_files import native_file
from chaoskit.interpose.view import View

WATCHING_INTERPOSER = "syscall"  # Only this one sees every call, and so only it can carry out a `Watch`.


class Method(enum.IntEnum):
    """How the supervisor sees the program's calls. The numbers are those of `enum method` in faults/supervisor/."""

    UNSEEN = 0  # It only keeps the process tree together, and behind the fence.
    TRACED = enum.auto()  # It starts the program under ptrace.
    VISITED = enum.auto()  # It attaches to a running process, and detaches at the end.
    PRELOADED = enum.auto()  # The preload library reports from inside the program.
    MOUNTED = enum.auto()  # The preload library reports from inside a FUSE daemon.


class Watch(enum.IntFlag):
    """What the tracer notes besides the operations. The numbers are those of `enum watch` in faults/supervisor/."""

    READS = 1  # These are the bytes that a helper reads, and what it receives.
    HANGUPS = 2  # These are the connections that a server closes.
    OPENS = 4  # These are the files that a program opens or runs.


class Detail(enum.IntEnum):
    """How much a trace holds. The numbers are those of `enum detail` in faults/common/."""

    WHOLE = 0  # Only such a trace can be replayed.
    NO_DATA = enum.auto()  # Writes have no bytes.
    NAMES = enum.auto()  # Writes and syncs may be missing altogether.
    NOTHING = enum.auto()  # The tracer only keeps the process tree behind the fence.


@dataclass(frozen=True)
class Launch:
    """What to start, where, and what to record of it."""

    command: Sequence[str]
    directory: Path  # This is the working directory, and only operations below it count.
    env: Mapping[str, str]
    stdin: int | None = subprocess.DEVNULL  # For all three streams, None stands for chaoskit's own.
    stdout: int | None = None
    stderr: int | None = None
    trace_fd: int = -1  # Without a trace file, rules still apply but nothing is recorded.
    output_fd: int = -1  # This is the reading end of stdout, which is recorded in order with the operations.
    looks: frozenset[Kind] = frozenset()  # Of the kinds that only look, just these count as operations.
    watch: Watch | None = None
    detail: Detail = Detail.WHOLE
    interposer: str | None = None  # Without one, no operation is seen, and the program runs at nearly full speed.
    parent: WarmParent | None = None  # With a parent, the command names one of its functions.
    max_memory_bytes: int | None = None
    holds_syncs: bool = False  # A sync returns only once the rest of the program has gone as far as it can.
    view: View = field(default_factory=View)
    # This gives what is to be raised once the fence has stopped the program.
    error_for_stop: Callable[[StartAgain], BaseException] = lambda stop: stop


def start_supervisor(
    launch: Launch, method: Method, options: Sequence[str], *, control_fd: int, shared_fd: int
) -> subprocess.Popen[bytes] | Process:
    """Starts the supervisor, which holds the program back until it is sent a request to start it."""
    program = str(native_file("chaoskit-supervisor"))
    directory = launch.view.directory or launch.directory
    arguments = [*_options(launch, method), *launch.view.options(), *options, "--", str(directory), *launch.command]
    candidates = {"-c": control_fd, "-s": shared_fd, "-t": launch.trace_fd, "-o": launch.output_fd}
    fd_options = {option: fd for option, fd in candidates.items() if fd >= 0}
    if launch.parent:
        assert launch.stdout is not None and launch.stderr is not None
        with open(os.devnull, "rb") as no_input:
            return launch.parent.spawn(
                command=launch.command,
                supervisor_command=[program, *arguments],
                fd_options=fd_options,
                stdio=(no_input.fileno(), launch.stdout, launch.stderr),
                directory=directory,
                view=launch.view,
                env=launch.env,
            )
    return subprocess.Popen(
        [program, *(f"{option}{fd}" for option, fd in fd_options.items()), *arguments],
        env=_supervisor_env(launch.env),
        stdin=launch.stdin,
        stdout=launch.stdout,
        stderr=launch.stderr,
        pass_fds=list(fd_options.values()),
    )


def _options(launch: Launch, method: Method) -> list[str]:
    options = [f"-m{method:d}", f"-d{launch.detail:d}"]
    if launch.looks:
        options.append(f"-r{kind_mask(launch.looks)}")
    if launch.holds_syncs:
        options.append("-H")
    if launch.watch and method is Method.TRACED:
        options.append(f"-W{launch.watch:d}")
    # A program that shares the user's stdin must stay in the terminal's process group. Any other gets its own.
    if launch.stdin is not None:
        options.append("-g")
    if launch.max_memory_bytes:
        options.append(f"-M{launch.max_memory_bytes}")
    return options


def _supervisor_env(program_env: Mapping[str, str]) -> dict[str, str]:
    """Renames LD_PRELOAD, so that the program's libraries stay out of the supervisor, which renames it back."""
    env = dict(program_env)
    if "LD_PRELOAD" in env:
        env["CHAOSKIT_LD_PRELOAD"] = env.pop("LD_PRELOAD")
    return env

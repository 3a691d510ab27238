"""Finds where in its code a paused thread is. The explain stage prints this as the `where:` of a finding.

No debugger can attach, because the supervisor already traces the thread. So the thread is sent a signal that dumps its
stack and ends its process. A Go program prints its own stack. In any other, the library from faults/stack/ writes the
stack to a file: as text in Python, and otherwise as return addresses, which `native_stacks.py` turns into frames.
Node and the JVM have ways of their own: see managed_stacks.py.
"""

import itertools
import os
import re
import resource
import signal
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from chaoskit.interpose import managed_stacks
from chaoskit.interpose.frames import Frame
from chaoskit.interpose.kernel import Process, signal_thread
from chaoskit.interpose.native_files import native_file
from chaoskit.interpose.process_tree import Firing, ProcessTree

_STACK_SIGNAL = signal.SIGRTMAX - 3  # The library from faults/stack/ handles this one.
_STACK_TIMEOUT_S = 5.0
_POLL_S = 0.05
_SHOWN_FRAMES = 3
# These files of chaoskit's call the user's Python functions, so the user's part of a stack ends at them.
_OWN_FILES = re.compile(r"(.*/)?chaoskit/(api/[^/]+|interpose/forks|system/in_memory)\.py")
_FAKE_DISK_FILES = re.compile(r"/(pyfakefs|chaoskit/interpose/fake)/")
_PYTHON_INTERPRETER = re.compile(r"python[.0-9]*t?")
_PYTHON_STACK_START = b"Stack ("
_PYTHON_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_PYTHON_LIBRARY = re.compile(r"<frozen .*|.*/lib(64)?/python3[.0-9]*t?/(?!(site|dist)-packages/).*")
_GO_FRAME = re.compile(r"^(\S+)\(.*\)\n\t(\S+):(\d+)", re.MULTILINE)
_GO_LIBRARY = re.compile(r"(runtime|syscall|os|io|bufio|fmt|internal|golang\.org/x/sys)[./].*")


def with_stacks(env: Mapping[str, str], stack_file: Path) -> dict[str, str]:
    """Gives the environment in which a program must be started for `call_site` to work on it."""
    preload = f"{native_file('libchaoskit-stack.so')} {env.get('LD_PRELOAD', '')}".strip()
    node_options = managed_stacks.node_options(env.get("NODE_OPTIONS", ""))
    return {**env, "LD_PRELOAD": preload, "CHAOSKIT_STACK": str(stack_file), "NODE_OPTIONS": node_options}


def call_site(process_tree: ProcessTree, firing: Firing, stack_file: Path, output: Callable[[], bytes]) -> str:
    """Describes where the thread that `firing` has paused is, and ends its process. `output` reads what it has said.

    The result is empty if the place can't be told, as in a stripped or a static C program.
    """
    try:
        memory_map = Path(f"/proc/{firing.pid}/maps").read_text(errors="surrogateescape")
        if managed_stacks.is_node(Path(f"/proc/{firing.pid}/exe").readlink(), memory_map):
            return _describe(managed_stacks.node_frames(stack_file, firing.pid, firing.tid))
        if managed_stacks.is_jvm(memory_map):
            return _describe(_java_frames(process_tree, firing, output))
        if _is_go_program(Path(f"/proc/{firing.pid}/exe")):
            _end_by_signal(process_tree, firing, signal.SIGABRT)
            return _describe(_go_frames(output().decode(errors="replace")))
        _end_by_signal(process_tree, firing, _STACK_SIGNAL)
        stack = stack_file.read_bytes()
    except (OSError, ValueError):
        return ""
    if stack.startswith(_PYTHON_STACK_START):
        return _describe(_users_python_frames(_dumped_python_frames(stack.decode(errors="replace"))))
    return _describe(_users_native_frames(stack, memory_map))


def own_site(stack: Iterable[traceback.FrameSummary]) -> str:
    """Describes a stack that the fake disk has taken in this process, given with its innermost frame first."""
    frames = (Frame(summary.name, summary.filename, summary.lineno) for summary in stack)
    return _describe(_users_python_frames(frame for frame in frames if not _FAKE_DISK_FILES.search(frame.path)))


def _end_by_signal(process_tree: ProcessTree, firing: Firing, number: int) -> None:
    """Lets the paused thread run into a signal, and waits until its process has ended, without a core dump."""
    resource.prlimit(firing.pid, resource.RLIMIT_CORE, (0, 0))
    process = Process(firing.pid)
    signal_thread(firing.pid, firing.tid, number)
    process_tree.disarm(firing)
    process_tree.release()
    process.wait(_STACK_TIMEOUT_S)


def _java_frames(process_tree: ProcessTree, firing: Firing, output: Callable[[], bytes]) -> list[Frame]:
    """On SIGQUIT the JVM prints all its stacks. Nothing tells when it is done, so its output is polled."""
    os.kill(firing.pid, signal.SIGQUIT)
    for _ in range(round(_STACK_TIMEOUT_S / _POLL_S)):
        has_ended = process_tree.wait(lambda: process_tree.ended, _POLL_S)
        frames = managed_stacks.java_frames(output().decode(errors="replace"), firing.tid)
        if frames is not None or has_ended:
            return frames or []
    return []


def _describe(frames: Iterable[Frame]) -> str:
    return ", from ".join(str(frame) for frame in itertools.islice(frames, _SHOWN_FRAMES))


def _dumped_python_frames(dump: str) -> list[Frame]:
    """Reads a dump by faulthandler. Its first frame is left out, since that is the code that asked for the dump."""
    return [Frame(function, path, int(line)) for path, line, function in _PYTHON_FRAME.findall(dump)[1:]]


def _users_python_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    for frame in frames:
        if _OWN_FILES.fullmatch(frame.path):
            return
        if not _PYTHON_LIBRARY.fullmatch(frame.path):
            yield frame


def _users_native_frames(stack: bytes, memory_map: str) -> Iterator[Frame]:
    # This brings in pyelftools, which is slow to import and has no other use.
    from chaoskit.interpose import native_stacks

    return native_stacks.users_frames(stack, memory_map)


def _is_go_program(executable_link: Path) -> bool:
    """Says whether the executable is written in Go. Python is ruled out by name, to save importing pyelftools."""
    if _PYTHON_INTERPRETER.fullmatch(executable_link.readlink().name):
        return False
    from chaoskit.interpose import native_stacks

    return native_stacks.is_go_program(executable_link)


def _go_frames(errors: str) -> list[Frame]:
    """Reads Go's dump of all goroutines. The signalled one comes first, or second after the runtime's own."""
    _, _, dump = errors.partition("SIGABRT")
    goroutines = dump.split("\ngoroutine ")[1:]
    for goroutine in goroutines[:2]:
        frames = [
            Frame(os.path.basename(function), path, int(line))
            for function, path, line in _GO_FRAME.findall(goroutine)
            if not _GO_LIBRARY.fullmatch(function)
        ]
        if frames:
            return frames
    return []

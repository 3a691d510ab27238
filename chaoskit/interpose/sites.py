"""Where in its code a held thread is. The process does not survive the question.

The supervisor is its only tracer, so the thread is asked by a signal. Go then prints its own stack, and
for other programs faults/stack.c writes it down.
"""

import ctypes
import itertools
import os
import re
import resource
import shutil
import signal
import struct
import subprocess
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from chaoskit.interpose.kernel import Process
from chaoskit.interpose.process_tree import Firing, ProcessTree, native_file
from chaoskit.interpose.symbols import Elf

_ANSWER_S = 5.0
_SHOWN_FRAMES = 3
_OWN_FILES = ("chaoskit/interpose/forks.py", "chaoskit/api/checks.py")
_FAKE_DISK = re.compile(r"/(pyfakefs|chaoskit/interpose/fake)/")
_TGKILL = {"x86_64": 234, "aarch64": 131}
_RUNTIME_FILE = re.compile(r"(libc|libstdc\+\+|libpthread|ld-linux.*|libchaoskit)[.-].*")
_RUNTIME_FUNCTION = re.compile(r"_start|<?(std|core|alloc)::.*")
_PYTHON_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_PYTHON_LIBRARY = re.compile(r"<frozen .*|.*/lib(64)?/python3[.0-9]*t?/(?!(site|dist)-packages/).*")
_GO_FRAME = re.compile(r"^(\S+)\(.*\)\n\t(\S+):(\d+)", re.MULTILINE)
_GO_LIBRARY = re.compile(r"(runtime|syscall|os|io|bufio|fmt|internal|golang\.org/x/sys)[./].*")


def with_stacks(env: Mapping[str, str], stack_file: Path) -> dict[str, str]:
    preload = f"{native_file('libchaoskit-stack.so')} {env.get('LD_PRELOAD', '')}".strip()
    return {**env, "LD_PRELOAD": preload, "CHAOSKIT_STACK": str(stack_file)}


def call_site(family: ProcessTree, firing: Firing, stack_file: Path, errors: Callable[[], bytes]) -> str:
    """Empty if it can't be told, as for a stripped or a static C program."""
    try:
        maps = Path(f"/proc/{firing.pid}/maps").read_text(errors="surrogateescape")
        is_go = Elf(Path(f"/proc/{firing.pid}/exe")).has_section(".go.buildinfo")
        resource.prlimit(firing.pid, resource.RLIMIT_CORE, (0, 0))
        process = Process(firing.pid)
        number = signal.SIGABRT if is_go else signal.SIGRTMAX - 3
        ctypes.CDLL(None).syscall(_TGKILL[os.uname().machine], firing.pid, firing.tid, number)
        family.disarm(firing)
        family.release()
        process.wait(_ANSWER_S)
        if is_go:
            frames = _go_frames(errors().decode(errors="replace"))
        elif (stack := stack_file.read_bytes()).startswith(b"Stack ("):
            frames = _python_frames(_PYTHON_FRAME.findall(stack.decode(errors="replace"))[1:])  # past the question
        else:
            frames = _native_frames(stack, maps)
        return _site(frames)
    except (OSError, struct.error):
        return ""


def own_site(stack: Iterable[traceback.FrameSummary]) -> str:
    """Of a stack in this process, innermost frame first."""
    frames = ((frame.filename, str(frame.lineno), frame.name) for frame in stack)
    return _site(_python_frames(frame for frame in frames if not _FAKE_DISK.search(frame[0])))


def _site(frames: Iterable[str]) -> str:
    return ", from ".join(itertools.islice(frames, _SHOWN_FRAMES))


def _python_frames(frames: Iterable[tuple[str, str, str]]) -> Iterator[str]:
    for path, line, function in frames:
        if path.endswith(_OWN_FILES):  # a forked function's callers are chaoskit's
            return
        if not _PYTHON_LIBRARY.fullmatch(path):
            yield f"{os.path.basename(path)}:{line} in {function}"


def _go_frames(errors: str) -> Iterator[str]:
    for goroutine in errors.partition("SIGABRT")[2].split("\ngoroutine ")[1:3]:
        if frames := [frame for frame in _GO_FRAME.findall(goroutine) if not _GO_LIBRARY.fullmatch(frame[0])]:
            return (f"{os.path.basename(path)}:{line} in {os.path.basename(name)}" for name, path, line in frames)
    return iter(())


def _native_frames(stack: bytes, maps: str) -> Iterator[str]:
    regions = re.findall(r"^(\w+)-(\w+) ..x. (\w+) \S+ \d+ +(/.*)$", maps, re.MULTILINE)
    for (address,) in struct.iter_unpack("<Q", stack):
        for start, end, offset, path in regions:
            if int(start, 16) <= address < int(end, 16) and not _RUNTIME_FILE.fullmatch(os.path.basename(path)):
                # A return address may be the first of the next function.
                name = Elf(Path(path)).function_at(address - 1 - int(start, 16) + int(offset, 16))
                if name and not _RUNTIME_FUNCTION.fullmatch(name := _demangled(name)):
                    yield f"{name} in {os.path.basename(path)}"


def _demangled(name: str) -> str:
    if not (name.startswith(("_Z", "_R")) and shutil.which("c++filt")):
        return name
    return subprocess.run(["c++filt", "--no-params", name], capture_output=True, text=True).stdout.strip() or name

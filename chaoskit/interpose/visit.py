"""Has a supervisor attach to this very process for a while: to inject a fault, or to record what a test does.

A process can have only one tracer. So all the blocks of `chaoskit.inject` share one supervisor, and a recording gives
way to whatever else of chaoskit's needs to trace.
"""

import ctypes
import mmap
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from chaoskit.core.errors import NotApplicable
from chaoskit.core.op import Op
from chaoskit.core.rule import Rule
from chaoskit.core.run import Start
from chaoskit.interpose.process_tree import Launch, Method, ProcessTree
from chaoskit.interpose.records import RecordReader
from chaoskit.interpose.view import View

_PR_SET_PTRACER = 0x59616D61
_COUNTER_BYTES = 8


@contextmanager
def _visit(launch: Launch) -> Iterator[ProcessTree]:
    with closing(ProcessTree(launch, Method.VISITED, [f"-p{os.getpid()}"])) as own_process:
        # The supervisor is our child, and the kernel's Yama module lets it trace us only if we allow that.
        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(own_process.supervisor_pid))
        own_process.start()
        yield own_process


class OwnRecording:
    """Records what this process, and those that it starts, do in a directory."""

    def __init__(self, start: Start, ignore_patterns: Sequence[str]) -> None:
        self._has_given_way = False
        with ExitStack() as resources:
            trace_fd = resources.enter_context(tempfile.TemporaryFile()).fileno()
            self._reader = RecordReader(trace_fd, start.nodes, max(start.initial.bodies) + 1)
            view = View(ignored=ignore_patterns)
            launch = Launch([], start.root, {}, stdout=subprocess.DEVNULL, trace_fd=trace_fd, view=view)
            own_process = resources.enter_context(_visit(launch))
            resources.callback(own_process.flush)  # This raises what the supervisor has had to report.
            with open(own_process.shared_path, "rb") as shared_memory:
                counter = mmap.mmap(shared_memory.fileno(), _COUNTER_BYTES, prot=mmap.PROT_READ)
            self._resources = resources.pop_all()
        # Its one item is the length of the trace, which can be read without a system call. The operations that are
        # done by then have a `data_start` up to that.
        self.position = memoryview(counter).cast("Q")
        _recordings.append(self)

    def finish(self) -> list[Op]:
        _recordings.remove(self)
        self._resources.close()
        if self._has_given_way:
            raise NotApplicable("it uses chaoskit itself")
        return list(self._reader.catch_up())

    def give_way(self) -> None:
        self._has_given_way = True
        self._resources.close()


_recordings: list[OwnRecording] = []  # This holds the one that is under way.


def end_own_recording() -> None:
    """Lets chaoskit trace this process or its children, if a test that uses it is being recorded."""
    for recording in _recordings:
        recording.give_way()


class _Injections:
    """Keeps the supervisor for as long as any rule is armed. The blocks may be in different threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # It guards all that follows.
        self._resources = ExitStack()
        self._own_process: ProcessTree | None = None
        self._block_count = 0

    @contextmanager
    def armed(self, rule: Rule, directory: Path, seed: int) -> Iterator[Callable[[], int]]:
        """Gives a function that says how often the rule has fired."""

        def count() -> int:
            with self._lock:
                return own_process.count(firing)

        with self._joined(directory) as own_process:
            with self._lock:
                firing = own_process.arm(rule, seed, lambda index: own_process.scope(index, rule.looks, directory))
            try:
                yield count
            finally:
                with self._lock:
                    own_process.disarm(firing)

    @contextmanager
    def _joined(self, directory: Path) -> Iterator[ProcessTree]:
        with self._lock:
            if not self._own_process:
                end_own_recording()
                self._own_process = self._resources.enter_context(_visit(Launch([], directory, {})))
            self._block_count += 1
        try:
            yield self._own_process
        finally:
            with self._lock:
                self._block_count -= 1
                if self._block_count == 0:
                    self._own_process = None
                    self._resources.close()


injections = _Injections()

"""A running program and its rules, as a case script sees them while it executes a trial.

`Program` and `Armed` are the public wrappers around the private Recording of interpose/.
"""

import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from chaoskit.core.errors import UsageError
from chaoskit.core.fault import Need, Tampering
from chaoskit.core.op import LOOKS
from chaoskit.core.rule import Phase, Rule
from chaoskit.interpose.process_tree import Firing, ProcessTree
from chaoskit.interpose.recording import Recording

_REFUSALS = {
    Need.TAMPERING: "for {fault}, arm a pause and call unlink_open or kill_keeping_locks.",
    Need.FILES_AT_REST: "{fault} is not armed: call the case's damage_files when the work is done.",
}


def _wait(
    processes: ProcessTree, condition: Callable[[], object], timeout_s: float, unless: Future[Any] | None
) -> None:
    if unless:
        unless.add_done_callback(lambda _: processes.wake())
    processes.wait(lambda: condition() or (unless and unless.done()), timeout_s)


class Armed:
    """A rule that is in force."""

    def __init__(self, processes: ProcessTree, firing: Firing) -> None:
        self._processes = processes
        self._firing = firing

    @property
    def fired(self) -> bool:
        self._processes.flush()
        return self._firing.count > 0

    @property
    def pid(self) -> int:
        """The process in which the rule last fired."""
        return self._firing.pid

    def wait(self, timeout_s: float, *, unless: Future[Any] | None = None) -> bool:
        """Waits until the rule fires, and says if it has. Gives up when `unless` is done or the program ends."""
        _wait(self._processes, lambda: self._firing.count, timeout_s, unless)
        return self.fired

    def disarm(self) -> None:
        self._processes.disarm(self._firing)


class Program:
    """A running program. Each method returns once it has taken effect."""

    def __init__(
        self, recording: Recording, phases: Sequence[Phase], after_kill: Callable[[], None] = lambda: None
    ) -> None:
        self._recording = recording
        self._processes = recording.processes
        self._phases = phases
        self._after_kill = after_kill

    @property
    def pid(self) -> int:
        return self._processes.pid

    @property
    def running(self) -> bool:
        self._processes.flush()
        return not self._processes.ended

    @property
    def stdout(self) -> str:
        return self._recording.trace().output.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._recording.errors().decode(errors="replace")

    def start(self) -> None:
        self._processes.start()

    def arm(self, rule: str, *, seed: int = 0) -> Armed:
        """Takes `FAULT@PHASE` or `FAULT@OP:PATH#N`, before or after the start. Counting begins now."""
        parsed = Rule.parse(rule, self._phases)
        parsed.fault.require(_REFUSALS)
        if not parsed.fault.action:
            raise UsageError(f"{parsed.fault} is not armed: call the case's lose_power when the work is done.")
        if (
            not LOOKS.intersection(kind for step in parsed.steps for kind in step.kinds)
            <= self._recording.options.looks
        ):
            raise UsageError(f"{rule} could never fire: make the program with reads=True.")
        return Armed(self._processes, self._recording.arm(parsed, seed))

    def release(self) -> None:
        """Lets every paused call go on."""
        self._processes.release()

    def kill(self) -> None:
        """Sends SIGKILL to the whole process tree."""
        self._processes.kill()
        self._after_kill()

    def wait(self, timeout_s: float) -> int | None:
        """Gives the exit status, or None if the program still runs or was killed by chaoskit."""
        self._processes.wait(lambda: self._processes.status is not None, timeout_s)
        return self._processes.status

    def wait_for_pause(self, timeout_s: float, *, unless: Future[Any] | None = None) -> bool:
        """Says if a call is held. Gives up when `unless` is done or the program ends."""
        _wait(self._processes, lambda: self._processes.paused, timeout_s, unless)
        return self._processes.paused

    def wait_for_output(self, pattern: str, timeout_s: float) -> re.Match[str] | None:
        """Waits until stdout holds a match. Gives None if the program ends or is paused first, or on timeout."""
        deadline = time.monotonic() + timeout_s
        may_print_more = True
        while True:
            output = self._recording.trace().output
            match = re.search(pattern, output.decode(errors="replace"))
            if match or not may_print_more:
                return match
            may_print_more = self._processes.wait_for_output(len(output), deadline - time.monotonic())

    def unlink_open(self, pattern: str, *, nfs: bool = False) -> list[str]:
        """Does the `unlink-wal` fault to the open files that match. Returns their names."""
        return self._recording.tamper(Tampering.RENAME_LOG_AS_NFS if nfs else Tampering.UNLINK_LOG, pattern)

    def kill_keeping_locks(self, pattern: str = "**") -> list[str]:
        """Does the `stale-lock` fault to the files that match. Returns those whose locks stay held."""
        locked = self._recording.tamper(Tampering.KILL_KEEPING_LOCKS, pattern)
        self._after_kill()
        return locked

    def release_locks(self) -> None:
        """Ends the `stale-lock` fault."""
        self._recording.release_locks()

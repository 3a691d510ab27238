"""Runs that a person attends: the workload of `chaoskit inject`, and the pause of `repro --hold`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from chaoskit.core.fault import Tampering
from chaoskit.core.history import Exited, History
from chaoskit.core.rule import Rule
from chaoskit.core.run import Run
from chaoskit.interpose.process_tree import Firing
from chaoskit.interpose.recording import Recording, RecordingOptions

_FOREVER_S = 365 * 24 * 3600.0


class Attendant(Protocol):
    """Lets a person look at a paused program. The program goes on when `release` is called, or when this returns."""

    uses_debugger: bool

    def __call__(self, pid: int, tid: int, directory: Path, release: Callable[[], None]) -> None: ...


def attend_once(recording: Recording, pause: Firing, attendant: Attendant) -> None:
    """Hands over a program that `pause` holds, and lets it go on afterwards without pausing again."""
    recording.processes.disarm(pause)
    attendant(pause.pid, pause.tid, recording.start.root, recording.processes.release)
    recording.processes.release()


@dataclass(frozen=True)
class AttendedWorkload:
    """The program runs on the user's terminal. When a fault pauses it, this does the tampering or asks the user."""

    attendant: Attendant
    log_pattern: str | None  # This names the log to unlink. By default that is the file at the rule's point.
    timeout_s: float | None
    records: bool  # This is false with --soak, which keeps no trace.

    def adjust(self, options: RecordingOptions) -> RecordingOptions:
        return replace(options, streams="shared", records=self.records)

    def start(self, recording: Recording) -> None:
        recording.processes.start()

    def finish(self, recording: Recording, timeout_s: float) -> Run:
        """Ignores `timeout_s`, which is meant for trials. A person may take any time, unless they gave --timeout."""
        processes = recording.processes
        self._attend_until_the_end(recording)
        timed_out = not processes.ended and processes.status is None
        processes.kill()
        trace = recording.trace()
        exited = None if processes.status is None else Exited(len(trace.ops), processes.status)
        return Run(trace, History(exited=exited), recording.unfired, timed_out)

    def _attend_until_the_end(self, recording: Recording) -> None:
        processes = recording.processes
        attended_counts = {firing.rule_index: 0 for _, firing in recording.firings}

        def new_pauses() -> list[tuple[Rule, Firing]]:
            pauses = ((rule, firing) for rule, firing in recording.firings if rule.fault.pauses)
            return [(rule, firing) for rule, firing in pauses if firing.count > attended_counts[firing.rule_index]]

        while True:
            processes.wait(lambda: new_pauses() or processes.status is not None, self.timeout_s or _FOREVER_S)
            if not new_pauses():
                return
            for rule, firing in new_pauses():
                attended_counts[firing.rule_index] = firing.count
                self._complete(recording, rule, firing)
            processes.release()

    def _complete(self, recording: Recording, rule: Rule, firing: Firing) -> None:
        """Does the fault's tampering. Unless that only takes the log away, it then waits for the person."""
        tampering = rule.fault.tampering
        if tampering is Tampering.KILL_KEEPING_LOCKS:
            recording.tamper(tampering, "**")
        elif tampering:
            recording.tamper(tampering, self.log_pattern or rule.point.pattern)
            return
        self.attendant(firing.pid, firing.tid, recording.start.root, recording.processes.release)

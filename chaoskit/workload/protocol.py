"""What a system asks of a workload, between arming a schedule's rules and handing the run to the pipeline."""

from typing import Protocol

from chaoskit.core.run import Run
from chaoskit.interpose.recording import Recording, RecordingOptions

# Background processes may go on for this long after the work is done.
LINGER_S = 2.0


class Workload(Protocol):
    def adjust(self, options: RecordingOptions) -> RecordingOptions:
        """Says how the program's streams must be set up for this workload."""

    def start(self, recording: Recording) -> None:
        """Starts the program, and whatever gives it work."""

    def finish(self, recording: Recording, timeout_s: float) -> Run:
        """Waits until the work is done, kills what is left, and writes the history."""

"""The workload of a program that does its work by itself, prints its own acknowledgements, and exits."""

import time
from dataclasses import dataclass, replace

from chaoskit.core.run import Run
from chaoskit.core.trace import require_room
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.workload.acks import AckReader, without_successful_exit
from chaoskit.workload.protocol import LINGER_S


@dataclass(frozen=True)
class BatchWorkload:
    ack_pattern: str | None = None
    linger_s: float = LINGER_S
    needs_terminal: bool = False  # Any line may be an acknowledgement, since --verify is shown them all.

    def adjust(self, options: RecordingOptions) -> RecordingOptions:
        """On a terminal, a program does not hold its acknowledgements back in a buffer."""
        return replace(options, streams="terminal" if self.needs_terminal or self.ack_pattern is not None else "pipe")

    def start(self, recording: Recording) -> None:
        recording.processes.start()

    def finish(self, recording: Recording, timeout_s: float) -> Run:
        processes = recording.processes
        started = time.monotonic()
        has_exited = processes.wait(lambda: processes.status is not None, timeout_s)
        wall_s = time.monotonic() - started
        timed_out = not has_exited and not processes.ended
        if not timed_out:
            processes.wait(lambda: processes.ended, LINGER_S if recording.was_signalled else self.linger_s)
        left_processes = has_exited and not processes.ended
        processes.kill()
        trace = recording.trace()
        require_room(trace)
        history = AckReader(self.ack_pattern).history(trace)
        # A program that is asked to stop may well exit 0 when it has. With --ack, its lines say what was promised.
        if recording.was_signalled and self.ack_pattern is not None:
            history = without_successful_exit(history)
        return Run(trace, history, recording.unfired, timed_out, left_processes, recording.errors(), wall_s)

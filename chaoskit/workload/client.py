"""The workload of a server: --client drives it once it is --ready, and the client's output is the history."""

import shlex
import time
from dataclasses import dataclass, replace
from pathlib import Path

from chaoskit.core.op import Kind, Op
from chaoskit.core.run import Run
from chaoskit.core.trace import Trace, require_room
from chaoskit.interpose.launch import Watch
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.workload.acks import AckReader
from chaoskit.workload.answers import are_all_unknown, as_the_client_saw_it
from chaoskit.workload.batch import BatchWorkload
from chaoskit.workload.protocol import LINGER_S
from chaoskit.workload.script import Script, until_ready

_QUIET_S = 0.1


@dataclass(frozen=True)
class ClientWorkload:
    ready: str
    client: Script
    ack_pattern: str | None
    needs_terminal: bool = False

    def adjust(self, options: RecordingOptions) -> RecordingOptions:
        options = BatchWorkload(self.ack_pattern, needs_terminal=self.needs_terminal).adjust(options)
        # The trace must not be abridged, since `finish` builds a new one from its operations.
        return replace(options, has_client=True, abridges=False, watch=Watch.HANGUPS | (options.watch or 0))

    def start(self, recording: Recording) -> None:
        marker = shlex.quote(str(_end_marker(recording)))
        giving_up = f'if [ -e {marker} ]; then echo "the server ended before it was --ready" >&2; exit 1; fi'
        script = replace(self.client, prelude=until_ready(self.ready, giving_up))
        client = recording.launch_client(script.command, script.env)
        recording.processes.start()
        client.start()

    def finish(self, recording: Recording, timeout_s: float) -> Run:
        """Kills the server once the client is done. It is no hang if the client still waits for a dead server."""
        server, client = recording.processes, recording.client
        assert client
        started = time.monotonic()
        is_done = server.wait(lambda: client.status is not None, timeout_s, client)
        wall_s = time.monotonic() - started
        timed_out = not is_done and not server.ended
        if not timed_out:
            _wait_until_quiet(recording)
        if not timed_out and recording.was_signalled:
            server.wait(lambda: server.ended, LINGER_S)  # Its clean-up is what the fault is there to test.
        server.kill()
        trace = recording.trace()
        require_room(trace)

        _end_marker(recording).touch()
        client.wait(lambda: client.status is not None, LINGER_S)
        client.kill()
        timed_out |= not recording.has_fired and client.status is None

        # A client may well exit 0 although its server has failed. With --ack, its lines say what was promised.
        status = None if recording.has_fired and self.ack_pattern is not None else client.status
        port = int(recording.env["CHAOSKIT_PORT"])
        events = _with_clients_end(trace.ops, recording.unrecorded_output(), status)
        ops, has_answers = as_the_client_saw_it(events, recording.client_receipts(), (port, port + 1))
        trace = Trace(trace.initial, ops)
        history = AckReader(self.ack_pattern).history(trace)
        run = Run(trace, history, recording.unfired, timed_out, errors=recording.errors(), wall_s=wall_s)
        return replace(run, has_undated_output=not has_answers, has_unknown_sockets=are_all_unknown(trace.ops))


def _end_marker(recording: Recording) -> Path:
    """This file is made when the server has ended, so that the client stops waiting for it."""
    return recording.private_path("ended")


def _wait_until_quiet(recording: Recording) -> None:
    """Waits until the trace stops growing or a fault fires, since a server may go on writing after it answers."""
    for _ in range(round(LINGER_S / _QUIET_S)):
        bytes_before = recording.trace_bytes()
        if recording.processes.wait(lambda: recording.has_fired, _QUIET_S) or recording.trace_bytes() == bytes_before:
            return


def _with_clients_end(ops: list[Op], late_output: bytes, client_status: int | None) -> list[Op]:
    """Adds what the client has printed since the server ended, and puts its exit in place of the server's."""
    events = [op for op in ops if op.kind is not Kind.EXIT]
    if late_output:
        events.append(Op(Kind.PRINT, buffer=late_output, data_bytes=len(late_output)))
    if client_status is not None:
        events.append(Op(Kind.EXIT, length=client_status))
    return events

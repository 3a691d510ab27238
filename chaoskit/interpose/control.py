"""chaoskit's end of the protocol on the supervisor's control socket. `ProcessTree` drives each run through it.

Both sides send lines of words. chaoskit sends a request, and the supervisor replies `ok` or `refused` once the request
has taken effect. At any time the supervisor may also send events, which `ControlSocket` adds up in a `TreeState`.
"""

import enum
import os
import socket
from contextlib import suppress
from dataclasses import dataclass, field

from chaoskit.core.errors import ChangeStopped
from chaoskit.core.fault import Action
from chaoskit.core.op import kind_mask
from chaoskit.core.result import Usage
from chaoskit.core.rule import Rule
from chaoskit.interpose.failures import Failure

MAX_RULES = 64
MAX_STEPS = 16
_MILLIONTHS_PER_PERCENT = 10_000
_RECEIVE_BYTES = 1 << 16


class Reply(enum.StrEnum):
    OK = "ok"
    REFUSED = "refused"


@dataclass
class Firing:
    """How often an armed rule has fired, and in which process and thread it last did."""

    rule_index: int
    pauses: bool
    count: int = 0
    pid: int = 0
    tid: int = 0
    is_disarmed: bool = False


@dataclass
class TreeState:
    """All that the supervisor has said about its process tree so far."""

    pid: int = 0
    status: int | None = None
    usage: Usage = field(default_factory=Usage)
    firings: dict[int, Firing] = field(default_factory=dict)  # Each armed rule has one, under its rule index.
    last_count: int = 0  # This answers the latest `count` request.
    has_printed: bool = False  # This answers the latest `await` request.
    is_paused: bool = False
    has_ended: bool = False
    failure: Failure | None = None  # This and the next stay here until they have been raised.
    stop: ChangeStopped | None = None
    replies: list[Reply] = field(default_factory=list)


def arm_request(rule_index: int, rule: Rule, seed: int) -> str:
    """Spells a rule for the supervisor. A fault that tampers is armed as a pause, and the caller does the rest."""
    fault = rule.fault
    argument = fault.error or fault.delay_ms or fault.signal
    chance_millionths = round(rule.point.percent * _MILLIONTHS_PER_PERCENT)
    fields = [f"arm {rule_index} {fault.action or Action.NOTIFY} {argument} {chance_millionths} {seed}"]
    for step in rule.steps:
        fields.append(f"{kind_mask(step.kinds)} {step.first} {step.last} {step.pattern}")
    return "\t".join(fields)


class ControlSocket:
    """Sends requests, and keeps `state` up to date with what comes back."""

    def __init__(self, connection: socket.socket) -> None:
        self.state = TreeState()
        self._connection = connection
        self._incomplete_line = b""

    def fileno(self) -> int:
        return self._connection.fileno()

    def send(self, request: str) -> None:
        # A broken pipe means that the supervisor has just ended. Its last events are still there to be received.
        with suppress(BrokenPipeError):
            self._connection.sendall(os.fsencode(request) + b"\n", socket.MSG_NOSIGNAL)

    def receive(self) -> bool:
        """Takes in the lines that have arrived. Returns False if the supervisor has closed its end instead."""
        try:
            chunk = self._connection.recv(_RECEIVE_BYTES)
        except ConnectionResetError:
            return False
        *lines, self._incomplete_line = (self._incomplete_line + chunk).split(b"\n")
        for line in lines:
            self._apply(os.fsdecode(line).split(" "))
        return bool(chunk)

    def stop_sending(self) -> None:
        """Makes the supervisor kill its process tree and end. Any thread may call this, any number of times."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._connection.close()

    def _apply(self, words: list[str]) -> None:
        state = self.state
        match words:
            case ["started", pid]:
                state.pid = int(pid)
            case ["exited", status]:
                state.status = int(status)
            case ["count", _, count]:
                state.last_count = int(count)
            case ["printed"]:
                state.has_printed = True
            case ["ended", cpu_us, peak_bytes]:
                state.usage = Usage(0, int(cpu_us) / 1e6, int(peak_bytes))
                state.has_ended = True
            case ["failed", step, number]:
                state.failure = Failure(step, int(number))
            case ["died", number, *text]:
                state.failure = Failure("died", int(number), " ".join(text))
                state.has_ended = True
            case ["stopped", *paths]:
                state.stop = ChangeStopped(*(os.fsdecode(bytes.fromhex(path)) for path in paths))
            case ["fired", rule_index, pid, tid]:
                firing = state.firings[int(rule_index)]
                firing.count += 1
                firing.pid = int(pid)
                firing.tid = int(tid)
                if firing.pauses:
                    state.is_paused = True
            case [reply]:
                state.replies.append(Reply(reply))

"""One life of the store in a round of exploration: it is started, gets the calls of its clients, and ends.

One thread drives it and writes the log. Each client has a thread of its own, which only makes that client's calls.
"""

import math
import time
from collections.abc import Container
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from chaoskit.core.calls import Entries
from chaoskit.core.errors import Inconclusive
from chaoskit.core.excerpts import excerpt
from chaoskit.core.fault import PAUSE, Fault
from chaoskit.core.op import CHANGES, SYNCS, Flag, Op
from chaoskit.core.pattern import escape
from chaoskit.core.rule import Rule
from chaoskit.core.story import Call, Calls, Ending
from chaoskit.interpose.activity import is_anything_at_work
from chaoskit.interpose.recording import Recording
from chaoskit.oracle.key_values import possible_values
from chaoskit.targets.program import Armed, Program
from chaoskit.targets.stage import Stage
from chaoskit.targets.target import Target
from chaoskit.workload.answers import possible_answers
from chaoskit.workload.call_log import CallLog, Line

_POLL_S = 0.05
_AFTER_A_FAULT_S = 1.0  # A store may stop answering after a fault, so a call is then given only this long.
_STOP_S = 5.0  # A server that takes longer to shut down is killed.
# A call that fails later than this may only have timed out, and may still be at work in the store.
_REFUSAL_S = 1.0
_MAX_FAILED_CALLS = 4
# A store that spins never comes to rest, so a call beside a held one is waited for at most this long.
_LONGEST_WAIT_BESIDE_S = 1.0


class Objection(NamedTuple):
    """The store has failed although no fault has struck in this life."""

    detail: str
    is_hang: bool = False


@dataclass
class _Pending:
    line: Line
    client: int
    began_s: float
    may_fail: bool


class Life:
    def __init__(
        self,
        stage: Stage,
        recording: Recording,
        connection: Target,
        log: CallLog,
        origin: int,
        patience_s: float,
    ) -> None:
        """`origin` is the log's position of the first operation. A store is not taken to rest before `patience_s`."""
        self.objection: Objection | None = None
        self.telling_positions: list[int] = []  # A power cut at one of these is the likeliest to show something.
        self.up_at = math.inf  # The store has told what it holds at this position.
        self.last_act_began = origin
        self._recording = recording
        self._program = Program(recording, ())
        self._stage = stage
        self._first = connection
        self._connections = {0: connection}
        self._log = log
        self._origin = origin
        self._patience_s = patience_s
        self._threads = ThreadPoolExecutor()
        self._pending: dict[Future[str | None], _Pending] = {}
        self._armed: list[tuple[Rule, Armed]] = []
        self._told_faults = 0
        self._held: set[int] = set()  # These are the indexes of the operations that were only held.
        self._failed_calls = 0
        self._is_up = False

    @property
    def fired(self) -> list[Fault]:
        return [rule.fault for rule, armed in self._armed if armed.fired]

    def _ops(self) -> list[Op]:
        return self._recording.trace().ops

    def start(self, fault: str) -> tuple[int, Entries] | None:
        """Gives what the recovered store holds, and the position at which it has said so."""
        self._arm(fault)
        self._program.start()
        found = self._stage.access.come_up(self._program, self._first, self._stage.start_timeout_s)
        self._tell_of_faults()
        if isinstance(found, str):
            self._object(found)
            return None
        self._is_up = True
        self.up_at = position = self._position_of_last_answer(self._origin)
        self.telling_positions.append(position)
        return position, found

    def _arm(self, fault: str) -> None:
        if fault:
            self._armed.append((Rule.parse(fault), self._program.arm(fault)))

    def _object(self, detail: str, *, is_hang: bool = False) -> None:
        self._stage.require_uncut()
        if not self.fired:
            self.objection = self.objection or Objection(detail, is_hang)

    def make(self, act: Calls) -> None:
        """Does nothing once the store is down, or no longer answers."""
        is_worn_out = self._pending or self._failed_calls >= _MAX_FAILED_CALLS or self.objection
        if not self._is_up or is_worn_out or self.is_killed or not self._program.running:
            return
        self.last_act_began = self._origin + len(self._ops())
        self._arm(act.fault)
        if act.hold and act.overlaps:
            self._make_beside_a_held_call(act)
        else:
            for client, call in enumerate(act.calls):
                self._send(client, call, "  at the same time, " if client else "", may_fail=act.overlaps)
        self._await_answers()
        if act.overlaps or act.calls[0].kind == "read":
            self.telling_positions.append(self._origin + len(self._ops()) - 1)
        if act.calls[0].is_wide:
            # If the store commits it in pieces, then from about the middle on some are there and some are not.
            op_count = self._origin + len(self._ops()) - self.last_act_began
            self.telling_positions += [self.last_act_began + op_count * sixths // 6 for sixths in (3, 4, 5)]
        self._tell_of_faults()

    @property
    def is_killed(self) -> bool:
        return any(fault.kills for fault in self.fired)

    def _make_beside_a_held_call(self, act: Calls) -> None:
        hold = self._program.arm(f"{PAUSE}@{act.hold}")
        first = self._send(0, act.calls[0], "", may_fail=True)
        is_held = hold.wait(_AFTER_A_FAULT_S, unless=first)
        held_at = len(self._ops())
        if not is_held:
            hold.disarm()
            self._program.release()
            self._await_answers()
        point = Rule.parse(f"{PAUSE}@{act.hold}").point
        prefix = f"  while a {'sync' if point.kind in SYNCS else 'write'} of that is under way, " if is_held else ""
        for client, call in enumerate(act.calls[1:], 1):
            self._await_end_or_rest(self._send(client, call, prefix, may_fail=True))
            self._take_answers()
        released_at = len(self._ops())
        self._program.release()
        self._await_answers()
        hold.disarm()
        if is_held:
            self.telling_positions.append(self._origin + released_at - 1)
            self._note_hold(point.kinds, held_at, released_at)

    def _await_end_or_rest(self, call: Future[str | None]) -> None:
        """Waits until the call has got as far as it can beside the held one, however busy the machine is."""
        give_up_at = time.monotonic() + _LONGEST_WAIT_BESIDE_S
        while not wait([call], self._patience_s).done and is_anything_at_work() and time.monotonic() < give_up_at:
            pass

    def _note_hold(self, kinds: Container[object], held_at: int, released_at: int) -> None:
        """A held sync is made only at its release. The program has called it before, so it can't count on it for more.

        A slow disk could just as well have made it at once, and have returned late.
        """
        ops = self._ops()
        later = range(released_at, len(ops))
        index = next((at for at in later if ops[at].flags & Flag.FAULTED and ops[at].kind in kinds), None)
        # An operation that a signal has struck looks just like the one that was held.
        if index is None or any(fault.signal for fault in self.fired):
            return
        if not ops[index].error:
            self._held.add(index)
        if ops[index].kind in SYNCS:
            meanwhile = (op for op in ops[held_at:released_at] if op.kind in CHANGES)
            ops[index].concurrent = (*meanwhile, *ops[index].concurrent)

    def _send(self, client: int, call: Call, prefix: str, *, may_fail: bool) -> Future[str | None]:
        """Calls that conflict may fail. So may the delete of a key that is not there."""
        deleted = [key for key, size in call.keys if size is None and call.kind != "read"]
        possible = possible_values(self._log.events) if deleted else {}
        may_fail = may_fail or any(None in possible.get(key, {None}) for key in deleted)
        line = self._log.sent(self._origin + len(self._ops()), call, prefix)
        is_new = client not in self._connections
        if is_new:
            self._connections[client] = self._stage.access.new_connection(self._first.directory, self._first.port)
        future = self._threads.submit(_carry_out, self._connections[client], line, connects=is_new)
        self._pending[future] = _Pending(line, client, time.monotonic(), may_fail)
        return future

    def _await_answers(self) -> None:
        """A call that gets no answer stays pending, which ends the work of this life."""
        give_up_at = time.monotonic() + self._first.timeout_s + _AFTER_A_FAULT_S
        while self._pending and time.monotonic() < give_up_at:
            if not wait(self._pending, _POLL_S, FIRST_COMPLETED).done and self.fired:
                give_up_at = min(give_up_at, time.monotonic() + _AFTER_A_FAULT_S)
            self._take_answers()
            self._stage.require_uncut()
        for pending in self._pending.values():
            self._object(f"{pending.line.text.strip()} gets no answer", is_hang=True)

    def _take_answers(self) -> None:
        for future in [future for future in self._pending if future.done()]:
            pending = self._pending.pop(future)
            position = self._position_of_last_answer(pending.line.position)
            if error := future.exception():
                self._take_failure(pending, position, str(error) or type(error).__name__)
            elif isinstance(future.result(), str | None):
                self._log.answered(position, pending.line, future.result())
            else:
                raise Inconclusive("the target's read must give a str, or None.")

    def _take_failure(self, pending: _Pending, position: int, error: str) -> None:
        self._failed_calls += 1
        _close(self._connections.pop(pending.client, None))
        waited_s = time.monotonic() - pending.began_s
        if waited_s < _REFUSAL_S and self._is_up and not self.is_killed:
            self._log.failed(position, pending.line, error)
        is_hang = waited_s >= self._first.timeout_s
        if self._is_up and (is_hang or not pending.may_fail):
            self._object(f"{pending.line.text.strip()} fails: {error}", is_hang=is_hang)

    def _position_of_last_answer(self, earliest: int) -> int:
        """A client may learn of its answer late, so that counts from when the server last sent anything."""
        ops, start = self._ops(), earliest - self._origin
        answers = [index for index in possible_answers(ops, {self._first.port}) if index >= start]
        return self._origin + (answers[-1] if answers else max(start, len(ops) - 1))

    def _tell_of_faults(self) -> None:
        fired = self.fired
        if len(fired) > self._told_faults:
            self._told_faults = len(fired)
            ops = self._ops()
            struck = (at for at, op in enumerate(ops) if op.flags & Flag.FAULTED and at not in self._held)
            if (index := next(struck, None)) is not None:
                place = f"{ops[index].kind} {escape(ops[index].path)}"
                self._log.remark(self._origin + index, f"{fired[-1]} strikes: {place}")

    def end(self, ending: Ending) -> None:
        if self._is_up and not self._program.running:
            self._object(f"the store ends by itself\n{excerpt(self._recording.errors())}".strip())
        elif self._is_up and ending is Ending.STOPPED and not self._pending and not self.is_killed:
            self._stop()
        self.close()
        self._take_answers()
        self._tell_of_faults()

    def _stop(self) -> None:
        """A server may wait for its clients to leave."""
        while self._connections:
            _close(self._connections.popitem()[1])
        self._stage.access.ask_to_stop(self._program, self._first)
        self._program.wait(_STOP_S)

    def close(self) -> None:
        """The server goes first, so that no thread is left waiting for an answer."""
        self._is_up = False
        self._program.kill()
        self._threads.shutdown()
        while self._connections:
            _close(self._connections.popitem()[1])


def _carry_out(connection: Target, line: Line, *, connects: bool) -> str | None:
    assert line.call
    if connects:
        connection.connect()
    match line.call.kind, line.changes:
        case "read", [(key, _)]:
            return connection.read(key)
        case "put", [(key, str(value))]:
            connection.write(key, value)
        case "delete", [(key, _)]:
            connection.delete(key)
        case "batch", changes:
            connection.write_batch(dict(changes))
        case _:
            connection.checkpoint()
    return None


def _close(connection: Target | None) -> None:
    with suppress(Exception):
        if connection:
            connection.close()

"""Notes what happens in a round, each event at its place among the file operations of all the store's lives.

From those notes it gives the history for the oracle, and the story for a person, as they stood at any moment.
"""

import hashlib
import itertools
import math
from collections.abc import Container
from dataclasses import dataclass

from chaoskit.core.calls import (
    Changes,
    Entries,
    Event,
    ReadAnswered,
    ReadSent,
    Recovered,
    WriteAcknowledged,
    WriteFailed,
    WriteSent,
    abridged,
    shown,
)
from chaoskit.core.history import BEFORE_THE_RUN, Acknowledged, History, Placed
from chaoskit.core.story import Call
from chaoskit.core.timeline import printable

_MAX_ERROR_CHARACTERS = 70
_NO_ANSWER = "no answer"


@dataclass
class Line:
    """A line of the story. That of a call has an outcome, once the call has ended."""

    act_index: int
    position: int
    text: str
    call: Call | None = None
    changes: Changes = ()
    ended_at: float = math.inf
    outcome: str = ""


class CallLog:
    def __init__(self, own_keys: Container[str]) -> None:
        """The story shows only the round's own keys, and none that the target's `setup` has written."""
        self._own_keys = own_keys
        self.act_index = -1  # This act of the round is being played. The first start comes before them all.
        self.acknowledged_writes = 0
        self._placed: list[Placed] = []
        self._lines: list[Line] = []
        self._value_numbers = itertools.count(1)

    @property
    def events(self) -> list[Event]:
        return [each.event for each in self._placed]

    @property
    def call_count(self) -> int:
        return len([line for line in self._lines if line.call])

    def history(self, origin: int) -> History:
        """Gives the history for a trace that begins at this position."""
        placed = tuple(Placed(max(BEFORE_THE_RUN, position - origin), event) for position, event in self._placed)
        told = [each for each in placed if isinstance(each.event, WriteAcknowledged | ReadAnswered | Recovered)]
        told.sort(key=lambda each: each.position)
        return History(acknowledged=tuple(Acknowledged(*each) for each in told), placed_calls=placed)

    def there_from_the_start(self, entries: Entries) -> None:
        for key, value in entries:
            events = WriteSent(key, ((key, value),)), WriteAcknowledged(key)
            self._placed += [Placed(BEFORE_THE_RUN, event) for event in events]

    def recovered(self, position: int, entries: Entries) -> None:
        self._placed.append(Placed(position, Recovered(entries)))
        if self.act_index >= 0:
            found = abridged(
                [
                    f"{key} = {shown(value)}"
                    for key, value in sorted(entries, key=_shortest_key_first)
                    if key in self._own_keys
                ]
            )
            self.remark(position, f"the recovery finds {found or 'nothing'}")

    def remark(self, position: int, text: str) -> None:
        self._lines.append(Line(self.act_index, position, f"-- {text} --"))

    def sent(self, position: int, call: Call, prefix: str = "") -> Line:
        """Gives each write values that no other has."""
        changes = tuple((key, None if size is None else self._new_value(size)) for key, size in call.keys)
        line = Line(self.act_index, position, prefix + _in_words(call, changes), call, changes)
        self._lines.append(line)
        if call.kind == "read":
            self._placed.append(Placed(position, ReadSent(id(line), changes[0][0])))
        elif changes:
            self._placed.append(Placed(position, WriteSent(id(line), changes)))
        return line

    def _new_value(self, size: int) -> str:
        """The bytes after the label look random, so that a store can't compress the value below the size aimed at."""
        label = f"v{next(self._value_numbers)};" if size else ""
        return (label + hashlib.shake_128(label.encode()).hexdigest(size))[:size]

    def answered(self, position: int, line: Line, value: str | None) -> None:
        assert line.call
        line.ended_at = position
        if line.call.kind == "read":
            line.outcome = f"gives {shown(value)}"
            self._placed.append(Placed(position, ReadAnswered(id(line), value)))
        elif line.changes:
            self.acknowledged_writes += 1
            self._placed.append(Placed(position, WriteAcknowledged(id(line))))

    def failed(self, position: int, line: Line, error: str) -> None:
        assert line.call
        first_line = error.partition("\n")[0]
        line.ended_at, line.outcome = position, f"fails: {first_line[:_MAX_ERROR_CHARACTERS]}"
        if line.changes and line.call.kind != "read":
            self._placed.append(Placed(position, WriteFailed(id(line))))

    def last_act_begun_by(self, done: float) -> int:
        return max((line.act_index for line in self._lines if line.position < done), default=-1)

    def story(self, done: float = math.inf) -> list[str]:
        """Tells what had happened when so many operations were done. A call without a remark was acknowledged."""
        story = []
        for line in self._lines:
            if line.position < done:
                outcome = line.outcome if line.ended_at < done or not line.call else _NO_ANSWER
                story.append(printable(f"{line.text}  <- {outcome}" if outcome else line.text))
        return story


def _shortest_key_first(entry: tuple[str, str]) -> tuple[int, str]:
    """The keys that most calls are about have one letter, and must not be the ones that a long list leaves out."""
    return len(entry[0]), entry[0]


def _in_words(call: Call, changes: Changes) -> str:
    if call.kind == "read":
        return f"read {changes[0][0]}"
    parts = abridged([f"delete {key}" if value is None else f"put {key} = {shown(value)}" for key, value in changes])
    return f"batch: {parts}" if call.kind == "batch" else parts or call.kind

"""Says whether a history of a key-value store has an explanation. key_values.py names what is wrong if it has none.

An explanation puts the calls in one order, in which each read and each recovery finds what the writes before it left.

- A call that was answered takes effect at one instant, between its sending and its answer. A batch does so as a whole.
- Any other write takes effect at one instant after its sending, or never. The next recovery settles which.
- A write that has failed may still be in the store's log, and so may show late. It then leaves alone each key whose
  value comes from a write that was sent after the failure.

The search follows the events in order, and keeps every state that the calls so far can have led to.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from chaoskit.core.calls import Event, ReadAnswered, ReadSent, Recovered, WriteAcknowledged, WriteFailed, WriteSent
from chaoskit.core.errors import Inconclusive

_MAX_STATES = 200_000
_NEVER_WRITTEN = -1


class _State(NamedTuple):
    writers: tuple[int, ...]  # For each key, this is the index of the event that has sent its value.
    done: frozenset[int]  # These calls are not answered yet, and have taken effect.


def first_unexplained(events: Sequence[Event], keys: Sequence[str]) -> int | None:
    """Gives the index of the first read or recovery that no order explains. It looks only at these keys."""
    return _Search(events, keys).first_unexplained()


def independent_keys(events: Sequence[Event]) -> list[list[str]]:
    """Groups the keys that batches tie together. Each group can be explained by itself, which is far cheaper."""
    groups: dict[str, list[str]] = {}
    for event in events:
        if isinstance(event, WriteSent):
            joined = list(dict.fromkeys(other for key, _ in event.changes for other in groups.get(key, [key])))
            groups |= dict.fromkeys(joined, joined)
        elif isinstance(event, ReadSent):
            groups.setdefault(event.key, [event.key])
    return list({id(group): group for group in groups.values()}.values())


class _Search:
    """A call is known here by the index of the event that has sent it."""

    def __init__(self, events: Sequence[Event], keys: Sequence[str]) -> None:
        self._events = events
        self._keys = {key: place for place, key in enumerate(keys)}
        self._answers = {event.call: event.value for event in events if isinstance(event, ReadAnswered)}
        self._changes: defaultdict[int, Mapping[str, str | None]] = defaultdict(dict)
        self._open: dict[Hashable, int] = {}
        self._failed_at: dict[int, int] = {}

    def first_unexplained(self) -> int | None:
        states = {_State((_NEVER_WRITTEN,) * len(self._keys), frozenset())}
        for index, event in enumerate(self._events):
            states = self._after(index, event, states)
            if not states:
                return index
        return None

    def _after(self, index: int, event: Event, states: set[_State]) -> set[_State]:
        match event:
            case WriteSent(call, changes) if any(key in self._keys for key, _ in changes):
                self._open[call] = index
                self._changes[index] = dict(changes)
            case ReadSent(call, key) if key in self._keys and call in self._answers:
                self._open[call] = index
            case WriteFailed(call) if call in self._open:
                self._failed_at[self._open[call]] = index
            case WriteAcknowledged(call) | ReadAnswered(call) if call in self._open:
                reachable, sent = self._reachable_from(states), self._open.pop(call)
                return {_State(state.writers, state.done - {sent}) for state in reachable if sent in state.done}
            case Recovered(entries):
                found, reachable = dict(entries), self._reachable_from(states)
                self._open.clear()
                fitting = (each for each in reachable if all(self._value(each, k) == found.get(k) for k in self._keys))
                return {_State(state.writers, frozenset()) for state in fitting}
        return states

    def _reachable_from(self, states: set[_State]) -> set[_State]:
        """Lets any of the open calls take effect, in any order."""
        reached, unexpanded = set(states), list(states)
        while unexpanded:
            for following in self._next_to(unexpanded.pop()):
                if following not in reached:
                    reached.add(following)
                    unexpanded.append(following)
            if len(reached) > _MAX_STATES:
                raise Inconclusive("too many writes to the same keys are unacknowledged at once to judge them.")
        return reached

    def _next_to(self, state: _State) -> Iterator[_State]:
        for call, sent in self._open.items():
            if sent in state.done:
                continue
            event = self._events[sent]
            if not isinstance(event, ReadSent):
                yield _State(self._writers_after(sent, state.writers), state.done | {sent})
            elif self._value(state, event.key) == self._answers[call]:
                yield _State(state.writers, state.done | {sent})

    def _writers_after(self, sent: int, writers: tuple[int, ...]) -> tuple[int, ...]:
        failed_at = self._failed_at.get(sent, math.inf)
        return tuple(
            sent if key in self._changes[sent] and writer < failed_at else writer
            for key, writer in zip(self._keys, writers, strict=True)
        )

    def _value(self, state: _State, key: str) -> str | None:
        return self._changes[state.writers[self._keys[key]]].get(key)

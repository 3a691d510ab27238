"""The oracle of a key-value store: it judges a history of calls and recoveries, and names the promise that is broken.

orderings.py decides whether anything is wrong. If so, the history is tried again with less and less left out of it. The
first part that makes it wrong gives the kind of finding.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from chaoskit.core.calls import (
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
from chaoskit.core.errors import Violation
from chaoskit.core.history import History
from chaoskit.core.run import Observation
from chaoskit.oracle.orderings import first_unexplained, independent_keys
from chaoskit.oracle.protocol import ACCEPTED, Oracle, Outcome

_MAX_KEY_CHARACTERS = 40


class KeyValueOracle(Oracle):
    """Judges the entries that a crash state's recovery has found, by the calls that had been made before the crash."""

    def judge(self, observation: Observation, history: History) -> Outcome:
        if observation.entries is None:
            assert observation.objection
            return observation.objection
        return first_violation([*history.calls, Recovered(observation.entries)]) or ACCEPTED

    def relevant_part(self, history: History) -> Hashable:
        return history.calls


@dataclass
class _Write:
    value: str | None
    sent_at: int
    is_acknowledged: bool = False
    ended_at: int | None = None


def _writes_by_key(events: Sequence[Event]) -> defaultdict[str, list[_Write]]:
    by_key: defaultdict[str, list[_Write]] = defaultdict(list)
    unanswered: dict[Hashable, list[_Write]] = {}
    for index, event in enumerate(events):
        ended = []
        match event:
            case WriteSent(call, changes):
                unanswered[call] = [_Write(value, index) for _, value in changes]
                for (key, _), write in zip(changes, unanswered[call], strict=True):
                    by_key[key].append(write)
            case WriteAcknowledged(call) | WriteFailed(call):
                ended = unanswered.pop(call, [])
            case Recovered():
                ended, unanswered = [write for writes in unanswered.values() for write in writes], {}
        for write in ended:
            write.is_acknowledged, write.ended_at = isinstance(event, WriteAcknowledged), index
    return by_key


def _still_standing(writes: Sequence[_Write]) -> list[_Write]:
    """Leaves out each write that had ended before an acknowledged one was sent."""
    last_sent = max((write.sent_at for write in writes if write.is_acknowledged), default=-1)
    return [write for write in writes if write.ended_at is None or write.ended_at > last_sent]


def _possible_after(writes: Sequence[_Write]) -> set[str | None]:
    values = {write.value for write in _still_standing(writes)}
    return values if any(write.is_acknowledged for write in writes) else values | {None}


def possible_values(events: Sequence[Event]) -> dict[str, set[str | None]]:
    """Gives each key's last acknowledged value, and those in flight. It goes by the writes alone, key by key."""
    return {key: _possible_after(writes) for key, writes in _writes_by_key(events).items()}


def has_promised_nothing(events: Sequence[Event]) -> bool:
    """A store that crashes so early may be only half made. It holds no data yet, and need not open again."""
    return not any(isinstance(event, WriteAcknowledged) for event in events)


def first_violation(events: Sequence[Event]) -> Violation | None:
    unexplained = ((first_unexplained(events, keys), keys) for keys in _keys_in_doubt(events))
    wrong = [(index, keys) for index, keys in unexplained if index is not None]
    if not wrong:
        return _strange_entry(events)
    last, wrong_keys = min(wrong)
    events = events[: last + 1]
    if strange := _strange_entry(events):
        return strange
    if isinstance(events[-1], Recovered):
        return _wrong_recovery(events, dict(events[-1].entries), wrong_keys)
    return _wrong_read(events)


def _keys_in_doubt(events: Sequence[Event]) -> list[list[str]]:
    """Leaves out the groups of keys that need no search. In a crash state of the matrix, that is nearly all.

    If nothing is read before the one recovery, it is enough that the acknowledged writes, in the order of their
    answers, lead to what was found.
    """
    groups = independent_keys(events)
    looks = [event for event in events if isinstance(event, ReadAnswered | Recovered)]
    if len(looks) != 1 or not isinstance(last := events[-1], Recovered):
        return groups
    changes = {event.call: event.changes for event in events if isinstance(event, WriteSent)}
    answered = (event.call for event in events if isinstance(event, WriteAcknowledged))
    expected, found = dict(change for call in answered for change in changes.get(call, ())), dict(last.entries)
    return [keys for keys in groups if any(expected.get(key) != found.get(key) for key in keys)]


def _named(key: str) -> str:
    return repr(key[:_MAX_KEY_CHARACTERS])


def _strange_entry(events: Sequence[Event]) -> Violation | None:
    """Looks for a key that is there twice, and for a value that nobody has written."""
    written: set[tuple[str, str | None]] = set()
    read_keys = {}
    for event in events:
        found: Sequence[tuple[str, str]] = ()
        match event:
            case WriteSent(_, changes):
                written.update(changes)
            case ReadSent(call, key):
                read_keys[call] = key
            case ReadAnswered(call, str(value)) if call in read_keys:
                found = [(read_keys[call], value)]
            case Recovered(entries):
                found = entries
        counts = Counter(key for key, _ in found)
        for key, value in found:
            if (key, value) not in written:
                detail = f"unexpected: {_named(key)} holds {shown(value)}, with bytes that were never written to it"
                return Violation("unexpected-write", detail)
            if counts[key] > 1:
                return Violation("duplicate-write", f"duplicated: {_named(key)} is there {counts[key]} times")
    return None


def _wrong_read(events: Sequence[Event]) -> Violation:
    answer = events[-1]
    assert isinstance(answer, ReadAnswered)
    key = next(event.key for event in events if isinstance(event, ReadSent) and event.call == answer.call)
    detail = f"a read of {_named(key)} gives {shown(answer.value)}, although an earlier call has shown a newer state"
    return Violation("stale-read", detail)


def _wrong_recovery(events: Sequence[Event], found: dict[str, str], keys: Sequence[str]) -> Violation:
    def holds(key: str) -> str:
        return f"{_named(key)} holds {shown(found.get(key))}"

    writes = _writes_by_key(events)
    for key in keys:
        if found.get(key) not in _possible_after(writes[key]):
            last = [write.value for write in _still_standing(writes[key]) if write.is_acknowledged][-1]
            if last is None:
                return Violation("deleted-key-revived", f"{holds(key)}, although its delete was acknowledged")
            return Violation("lost-write", f"lost: {holds(key)}, although {shown(last)} was acknowledged")
    without_reads = [event for event in events if not isinstance(event, ReadAnswered)]
    for key in keys:
        if first_unexplained(without_reads, [key]) is not None:
            earlier = [dict(event.entries).get(key) for event in events[:-1] if isinstance(event, Recovered)]
            if not earlier:
                return Violation("lost-write", f"lost: {holds(key)}, although a later write was acknowledged")
            return Violation("recovery-undone", f"{holds(key)}, where the recovery before found {shown(earlier[-1])}")
    if first_unexplained(without_reads, keys) is not None:
        torn = _torn_keys(events, found, keys)
        return Violation("torn-batch", f"a batch is there only in part: {abridged([holds(key) for key in torn])}")
    read_keys = {event.call: event.key for event in events if isinstance(event, ReadSent) and event.key in keys}
    seen = {
        read_keys[each.call]: each.value for each in events if isinstance(each, ReadAnswered) and each.call in read_keys
    }
    key = min(seen, key=lambda key: (first_unexplained(events, [key]) is None, seen[key] == found.get(key)))
    return Violation("seen-value-lost", f"{holds(key)}, where a reader has seen {shown(seen[key])}")


def _torn_keys(events: Sequence[Event], found: dict[str, str], keys: Sequence[str]) -> Sequence[str]:
    """Gives the keys of the last batch that shows in some of them, and not in all. One of each sort leads."""
    for event in reversed(events):
        if isinstance(event, WriteSent) and {found.get(key) == value for key, value in event.changes} == {True, False}:
            shows = {key: found.get(key) == value for key, value in event.changes}
            first, *others = shows
            unlike = next(key for key in others if shows[key] != shows[first])
            return list(dict.fromkeys([first, unlike, *others]))
    return keys

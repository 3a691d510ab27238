"""The client's own record of what it wrote to a key-value store, and of what was acknowledged.

A case script fills a ledger in, and compares it with what the recovered store holds. It is public API.
"""

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping
from typing import NamedTuple

from chaoskit.core.calls import Changes, Recovered, WriteAcknowledged, WriteSent
from chaoskit.core.errors import UsageError, Violation
from chaoskit.oracle.key_values import first_violation, possible_values

# These groups of `Ledger.compare` are violations, of these kinds. If several have keys, the first one here is raised.
_VIOLATIONS = (("lost", "lost-write"), ("unexpected", "unexpected-write"), ("duplicated", "duplicate-write"))
_MAX_LISTED_KEYS = 4
_MAX_KEY_CHARACTERS = 40


class Ledger:
    """Each write has a name. One that was attempted but not acknowledged may survive or vanish."""

    def __init__(self) -> None:
        self._events: list[WriteSent | WriteAcknowledged] = []
        self._attempted: dict[Hashable, Changes] = {}
        self._acknowledged: dict[Hashable, bool] = {}  # For each write, this says whether it was said to be synced.
        self._changing: set[Hashable] = set()  # These writes have come through `attempt_changes`.

    def attempt(self, key: str, value: str) -> None:
        """Records the first write of a key, whose name is that key. Call this before the write is sent."""
        if key in self._attempted:
            raise UsageError(f"the key {key!r} is already in the ledger. To write it again, call attempt_changes.")
        self._add(WriteSent(key, ((key, value),)))

    def attempt_changes(self, name: str, changes: Mapping[str, str | None]) -> None:
        """Records an overwrite, a delete or a batch, under a new name. A value of None deletes its key."""
        if name in self._attempted:
            raise UsageError(f"the name {name!r} is already in the ledger. Give each write its own name.")
        self._changing.add(name)
        self._add(WriteSent(name, tuple(changes.items())))

    def _add(self, sent: WriteSent) -> None:
        self._attempted[sent.call] = sent.changes
        self._events.append(sent)

    def acknowledge(self, key: str, *, synced: bool = True) -> None:
        """Records that the store has confirmed the write with this key, or this name.

        Pass `synced=False` if the store syncs it only later, for example on a timer. Such a write must survive a kill,
        and may vanish in a power loss.
        """
        self._acknowledged[key] = synced
        self._events.append(WriteAcknowledged(key))

    @property
    def acknowledged(self) -> dict[str, str]:
        """What the acknowledged writes have left: each key with its value."""
        writes = (changes for name, changes in self._attempted.items() if name in self._acknowledged)
        last = {key: value for changes in writes for key, value in changes}
        return {key: value for key, value in last.items() if value is not None}

    def after_power_loss(self, acknowledged: Container[object]) -> "Ledger":
        """Returns the ledger for a power loss at a time when only the writes with these names had been acknowledged.

        Changes that were attempted after any other acknowledgement had not been sent by then, and excuse nothing.
        """
        ledger = Ledger()
        ledger._changing = set(self._changing)
        is_after_the_loss = False
        for event in self._events:
            if isinstance(event, WriteSent):
                if not (is_after_the_loss and event.call in self._changing and event.call not in acknowledged):
                    ledger._add(event)
            elif event.call not in acknowledged:
                is_after_the_loss = True
            elif self._acknowledged[event.call]:
                ledger._acknowledged[event.call] = True
                ledger._events.append(event)
        return ledger

    def compare(self, found: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
        """Returns the keys that are lost, unexpected, duplicated, and recovered though never acknowledged.

        A deleted key that is back counts as lost. Only `judge` looks at several keys together, as a batch needs.
        """
        pairs = Counter(found)
        present = {key for key, _ in pairs}
        attempted = {pair for changes in self._attempted.values() for pair in changes}
        confirmed = {pair for name in self._acknowledged for pair in self._attempted.get(name, ())}
        confirmed_keys = {key for key, _ in confirmed}

        def holds(key: str, value: str | None) -> bool:
            return key not in present if value is None else (key, value) in pairs

        return {
            "lost": [
                key
                for key, values in possible_values(self._events).items()
                if key in confirmed_keys and not any(holds(key, value) for value in values)
            ],
            "unexpected": [key for key, value in pairs if (key, value) not in attempted],
            "duplicated": [key for (key, _), count in pairs.items() if count > 1],
            "recovered": [pair[0] for pair in pairs if pair in attempted and pair not in confirmed],
        }

    def judge(self, found: Iterable[tuple[str, str]]) -> list[str]:
        """Raises Violation unless the writes can have left what was found. Returns the keys that were recovered."""
        entries = tuple((key, value) for key, value in found)
        if self._changing and (violation := first_violation([*self._events, Recovered(entries)])):
            raise violation
        groups = self.compare(entries)
        kinds = [kind for group, kind in _VIOLATIONS if groups[group]]
        if kinds:
            detail = "; ".join(f"{group}: {_some_keys(keys)}" for group, keys in groups.items() if keys)
            raise Violation(kinds[0], f"{detail} (of {len(self._acknowledged)} acknowledged)")
        return groups["recovered"]


class Write(NamedTuple):
    """One write in a ledger."""

    key: str
    value: str
    acknowledged: bool
    synced: bool  # The acknowledgement said that the write was on disk.


def writes_of(ledger: Ledger) -> list[Write]:
    """Returns the writes in the order of their attempts. It is no method, since those of `Ledger` are public API."""
    if ledger._changing:
        raise UsageError("a report can keep only a ledger in which each key is written once.")
    return [
        Write(key, value or "", acknowledged=key in ledger._acknowledged, synced=ledger._acknowledged.get(key, False))
        for changes in ledger._attempted.values()
        for key, value in changes
    ]


def _some_keys(keys: list[str]) -> str:
    listed = ", ".join(repr(key[:_MAX_KEY_CHARACTERS]) for key in keys[:_MAX_LISTED_KEYS])
    if len(keys) <= _MAX_LISTED_KEYS:
        return listed
    return f"{listed} and {len(keys) - _MAX_LISTED_KEYS} more"

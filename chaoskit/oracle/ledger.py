"""The client's own record of what it wrote to a key-value store, and of what was acknowledged.

A case script fills a ledger in, and compares it with what the recovered store holds. It is public API.
"""

from collections import Counter
from collections.abc import Container, Iterable
from typing import NamedTuple

from chaoskit.core.errors import UsageError, Violation

# These groups of `Ledger.compare` are violations, of these kinds. If several have keys, the first one here is raised.
_VIOLATIONS = (("lost", "lost-write"), ("unexpected", "unexpected-write"), ("duplicated", "duplicate-write"))
_MAX_LISTED_KEYS = 4
_MAX_KEY_CHARACTERS = 40


class Ledger:
    """Each key is written once. A write that was attempted but not acknowledged may survive or vanish."""

    def __init__(self) -> None:
        self._attempted: dict[str, str] = {}
        self._acknowledged: dict[str, bool] = {}  # For each key, this says whether its write was said to be synced.

    def attempt(self, key: str, value: str) -> None:
        """Records a write. Call this before the write is sent."""
        if key in self._attempted:
            raise UsageError(f"the key {key!r} is already in the ledger. Give each write its own key.")
        self._attempted[key] = value

    def acknowledge(self, key: str, *, synced: bool = True) -> None:
        """Records that the store has confirmed the write.

        Pass `synced=False` if the store syncs it only later, for example on a timer. Such a write must survive a kill,
        and may vanish in a power loss.
        """
        self._acknowledged[key] = synced

    @property
    def acknowledged(self) -> dict[str, str]:
        """The value of each key whose write was acknowledged."""
        return {key: value for key, value in self._attempted.items() if key in self._acknowledged}

    def after_power_loss(self, acknowledged: Container[object]) -> "Ledger":
        """Returns the ledger for a power loss at a time when only these keys had been acknowledged."""
        ledger = Ledger()
        ledger._attempted = dict(self._attempted)
        ledger._acknowledged = {
            key: True for key, synced in self._acknowledged.items() if synced and key in acknowledged
        }
        return ledger

    def compare(self, found: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
        """Returns the keys that are lost, unexpected, duplicated, and recovered though never acknowledged."""
        pairs = Counter(found)
        return {
            "lost": [key for key, value in self.acknowledged.items() if (key, value) not in pairs],
            "unexpected": [key for key, value in pairs if self._attempted.get(key) != value],
            "duplicated": [key for (key, _), count in pairs.items() if count > 1],
            "recovered": [
                key for key, value in pairs if key not in self._acknowledged and self._attempted.get(key) == value
            ],
        }

    def judge(self, found: Iterable[tuple[str, str]]) -> list[str]:
        """Raises Violation if a write is lost, unexpected or there twice. Returns the keys that were recovered."""
        groups = self.compare(found)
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
    return [
        Write(key, value, acknowledged=key in ledger._acknowledged, synced=ledger._acknowledged.get(key, False))
        for key, value in ledger._attempted.items()
    ]


def _some_keys(keys: list[str]) -> str:
    listed = ", ".join(repr(key[:_MAX_KEY_CHARACTERS]) for key in keys[:_MAX_LISTED_KEYS])
    if len(keys) <= _MAX_LISTED_KEYS:
        return listed
    return f"{listed} and {len(keys) - _MAX_LISTED_KEYS} more"

"""The client's own record of what it wrote to a key-value store, and of what was acknowledged."""

from collections import Counter
from collections.abc import Container, Iterable
from typing import NamedTuple

from chaoskit.core.errors import UsageError, Violation


class Ledger:
    """Each key is written once. A write that was attempted but not acknowledged may survive or vanish."""

    def __init__(self) -> None:
        self._attempted: dict[str, str] = {}
        self._acknowledged: dict[str, bool] = {}  # whether it was said to be synced

    def attempt(self, key: str, value: str) -> None:
        """Call this before the write is sent."""
        if key in self._attempted:
            raise UsageError(f"the key {key!r} is already in the ledger. Give each write its own key.")
        self._attempted[key] = value

    def acknowledge(self, key: str, *, synced: bool = True) -> None:
        """Without `synced`, as when a timer syncs it, it must survive a kill and may vanish in a power loss."""
        self._acknowledged[key] = synced

    @property
    def acknowledged(self) -> dict[str, str]:
        return {key: value for key, value in self._attempted.items() if key in self._acknowledged}

    def after_power_loss(self, acknowledged: Container[object]) -> "Ledger":
        """What still binds if the power went when only these keys had been acknowledged."""
        ledger = Ledger()
        ledger._attempted = dict(self._attempted)
        ledger._acknowledged = {
            key: True for key, synced in self._acknowledged.items() if synced and key in acknowledged
        }
        return ledger

    def compare(self, found: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
        """The keys that are lost, unexpected, duplicated, and recovered though never acknowledged."""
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
        detail = "; ".join(f"{word}: {_some(keys)}" for word, keys in groups.items() if keys)
        for kind, keys in zip(("lost-write", "unexpected-write", "duplicate-write"), groups.values(), strict=False):
            if keys:
                raise Violation(kind, f"{detail} (of {len(self._acknowledged)} acknowledged)")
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


def _some(keys: list[str]) -> str:
    return ", ".join(repr(key[:40]) for key in keys[:4]) + f" and {len(keys) - 4} more" * (len(keys) > 4)

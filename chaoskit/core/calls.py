"""What the clients of a key-value store have asked and were told, as the events of a history.

A list of events is in the order of time. Each names its call, which may be any hashable value.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from chaoskit.core.timeline import printable

Changes = tuple[tuple[str, str | None], ...]  # Each key comes with its new value. None deletes it.
Entries = tuple[tuple[str, str], ...]
_MAX_LISTED = 4
_SHOWN_CHARACTERS = 12


@dataclass(frozen=True)
class WriteSent:
    """A put, a delete or a batch is about to be sent."""

    call: Hashable
    changes: Changes


@dataclass(frozen=True)
class WriteAcknowledged:
    call: Hashable


@dataclass(frozen=True)
class WriteFailed:
    """The store has answered with an error. A write that gets no answer at all has no second event."""

    call: Hashable


@dataclass(frozen=True)
class ReadSent:
    call: Hashable
    key: str


@dataclass(frozen=True)
class ReadAnswered:
    call: Hashable
    value: str | None


@dataclass(frozen=True)
class Recovered:
    """The store has been stopped and started, and all of it has been read."""

    entries: Entries


Event = WriteSent | WriteAcknowledged | WriteFailed | ReadSent | ReadAnswered | Recovered


def shown(value: str | None) -> str:
    """Puts a value into a few words. Those that chaoskit writes begin with a label, which ends at a semicolon."""
    if value is None:
        return "nothing"
    label, semicolon, _ = value[:_SHOWN_CHARACTERS].partition(";")
    if semicolon:
        return f"{printable(label)} ({len(value)} bytes)"
    return repr(value) if len(value) <= _SHOWN_CHARACTERS else f"{label!r}... ({len(value)} bytes)"


def abridged(parts: Sequence[str]) -> str:
    """Lists something about each of several keys. A wide batch has too many to show them all."""
    if len(parts) <= _MAX_LISTED:
        return ", ".join(parts)
    return f"{', '.join(parts[: _MAX_LISTED - 1])}, and {len(parts) - _MAX_LISTED + 1} more"

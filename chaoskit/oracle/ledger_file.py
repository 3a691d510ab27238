"""The stored form of a ledger and of what was found after recovery, so that `chaoskit judge` can compare them again.

Each line is JSON. The first gives the version. Each of the others is `[event, key, value]`, where the event is
"attempted", "synced" or "timer-synced" for a write, and "found" for a pair that the recovered store held.
"""

import json
from collections.abc import Iterable

from chaoskit.core.errors import UsageError
from chaoskit.oracle.ledger import Ledger, Write, writes_of

_HEADER = ["chaoskit-history", 1]
_IS_SYNCED = {"synced": True, "timer-synced": False}  # These are the events of acknowledged writes.


def _event_of(write: Write) -> str:
    if not write.acknowledged:
        return "attempted"
    return "synced" if write.synced else "timer-synced"


def encode(ledger: Ledger, found: Iterable[tuple[str, str]]) -> bytes:
    writes = ([_event_of(write), write.key, write.value] for write in writes_of(ledger))
    lines = [_HEADER, *writes, *(["found", key, value] for key, value in found)]
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def decode(history: bytes) -> tuple[Ledger, list[tuple[str, str]]]:
    ledger = Ledger()
    found = []
    try:
        header, *lines = map(json.loads, history.splitlines())
        if header != _HEADER:
            raise ValueError(f"it begins with {header!r}, and this chaoskit reads {_HEADER!r}")
        for event, key, value in lines:
            if not isinstance(key, str) or not isinstance(value, str):
                raise TypeError("a key or a value is no text")
            if event == "found":
                found.append((key, value))
                continue
            ledger.attempt(key, value)
            if event != "attempted":
                ledger.acknowledge(key, synced=_IS_SYNCED[event])
    except (ValueError, TypeError, KeyError) as error:
        raise UsageError(f"cannot read the history: {error}.") from None
    return ledger, found

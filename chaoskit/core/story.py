"""The plan of one round of exploration: calls and faults, over several lives of a store. A report stores it.

A round starts the store, and goes through its acts in order. The last act is always a restart.
"""

import enum
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_KEYS_IN_A_PLAIN_BATCH = 3
_Size = Annotated[int, Meta(ge=0, le=1 << 20)]


class Call(Struct, frozen=True, omit_defaults=True):
    kind: Literal["put", "delete", "batch", "read", "checkpoint"]
    # Each key comes with the size of its new value in bytes. A key that is deleted, or only read, has None.
    keys: tuple[tuple[str, _Size | None], ...] = ()

    @property
    def is_wide(self) -> bool:
        return len(self.keys) > MAX_KEYS_IN_A_PLAIN_BATCH


class Calls(Struct, frozen=True, omit_defaults=True, tag="calls"):
    """One call, or several that as many clients make at once."""

    calls: Annotated[tuple[Call, ...], Meta(min_length=1, max_length=16)]
    hold: str = ""  # The first call is held at this point while the others are made.
    fault: str = ""  # This rule is armed before the calls, and stays so until the store ends.

    @property
    def overlaps(self) -> bool:
        return len(self.calls) > 1


class Ending(enum.StrEnum):
    """The mildest comes first."""

    STOPPED = "stopped"
    KILLED = "killed"
    POWER_CUT = "power lost"


class Restart(Struct, frozen=True, omit_defaults=True, tag="restart"):
    ending: Ending
    loss_seed: int = 0  # This chooses what a power cut leaves. With 0, all that is unsynced is lost.
    cut_at: str = ""  # The power is also cut at the operations of this sort that the act before has made.
    fault: str = ""  # This rule is armed for the start that follows.


Act = Calls | Restart


def has_overlaps(acts: Sequence[Act]) -> bool:
    """Such acts may go another way each time, since the store's threads race each other."""
    return any(isinstance(act, Calls) and act.overlaps for act in acts)

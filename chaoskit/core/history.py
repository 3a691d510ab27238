"""What a program printed and acknowledged in a run. A workload writes the history, and an oracle judges by it.

Each event has a position, which is the index of the operation that made it. So the history at any moment of a crash
is a prefix of the whole.
"""

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from chaoskit.core.calls import Event

# This is the position of an event from before the trace began.
BEFORE_THE_RUN = -1
# A run may have many thousands of events, and these take their fields several times faster than a comprehension does.
_position = itemgetter(0)
_content = itemgetter(1)


class Ack(NamedTuple):
    """What a program promises by a line of output, or by exit status 0."""

    text: str  # Only the part that matched is kept, so that a timestamp beside it does not count.
    captured: str = ""  # This is what the first group of --ack matched. --observe must show it.


class Printed(NamedTuple):
    position: int
    data: bytes


class Acknowledged(NamedTuple):
    position: int
    promise: Hashable  # This is an Ack, or whatever a case script has passed to `promised`.


class Placed(NamedTuple):
    position: int
    event: Event


class Exited(NamedTuple):
    position: int
    status: int


@dataclass(frozen=True)
class History:
    printed: tuple[Printed, ...] = ()
    acknowledged: tuple[Acknowledged, ...] = ()
    exited: Exited | None = None
    # A generated workload has these too. They are in the order in which its clients have noted them.
    placed_calls: tuple[Placed, ...] = ()

    @property
    def calls(self) -> tuple[Event, ...]:
        return tuple(map(_content, self.placed_calls))

    @property
    def output(self) -> bytes:
        return b"".join(map(_content, self.printed))

    @property
    def exit_status(self) -> int | None:
        """This is None if the program has not exited by itself."""
        return self.exited.status if self.exited else None

    @property
    def promises(self) -> tuple[Hashable, ...]:
        return tuple(map(_content, self.acknowledged))

    @property
    def acks(self) -> list[Ack]:
        return [promise for promise in self.promises if isinstance(promise, Ack)]

    @property
    def acknowledged_at(self) -> list[int]:
        return [event.position for event in self.acknowledged]

    def after(self, op_count: int) -> "History":
        """Gives the history as it was when the first `op_count` operations were done."""
        return History(
            self.printed[: bisect_left(self.printed, op_count, key=_position)],
            self.acknowledged[: bisect_left(self.acknowledged, op_count, key=_position)],
            self.exited if self.exited and self.exited.position < op_count else None,
            tuple(each for each in self.placed_calls if each.position < op_count),
        )

    def with_first_acks(self, count: int) -> "History":
        return History(self.printed, self.acknowledged[:count], self.exited)

    def in_the_past(self) -> "History":
        """Dates all events before the start of a later run, such as a recovery, which must keep the same promises."""
        return History(
            (Printed(BEFORE_THE_RUN, self.output),),
            tuple(Acknowledged(BEFORE_THE_RUN, promise) for promise in self.promises),
            Exited(BEFORE_THE_RUN, self.exited.status) if self.exited else None,
        )

"""The moments at which the power may go, and what is unsynced at each. The search stage starts from these.

A moment is a place between two operations of a trace, or inside a synchronous write. A user names a fault point
instead, such as `rename:f#1`, and each point has one or more moments.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from chaoskit.core.op import LOOKS, SYNCS, Flag, Kind, Op
from chaoskit.core.result import Model
from chaoskit.core.trace import Trace
from chaoskit.crash.page_cache import PageCache
from chaoskit.crash.unsynced import Unsynced

BEFORE_FIRST_POINT = -1
UNMODELLED = "no model says what a power loss leaves after an fallocate that inserts or removes a range."


class Moment(NamedTuple):
    """The time at which the first `done` operations have taken effect. Moments compare in the order of time."""

    done: int
    returned: bool = True  # If this is false, the last of them is a synchronous write that is still under way.


def is_power_loss_point(op: Op) -> bool:
    """Opens, reads and locks change nothing on disk, so the power is not cut at them."""
    return op.is_point and op.kind not in LOOKS


def point_before(ops: Sequence[Op], index: int) -> int:
    """Returns the index of the last fault point up to and including `index`, or -1 if there is none."""
    return next((at for at in range(index, -1, -1) if is_power_loss_point(ops[at])), BEFORE_FIRST_POINT)


def moments_of(ops: Sequence[Op], index: int) -> list[Moment]:
    """Returns the moments of the fault point at `index`, earliest first.

    The last one is just before the next point, so that whatever the program acknowledges until then counts. A
    synchronous write also has a moment before it returns, since it can be torn only then.
    """
    next_point = next((at for at in range(index + 1, len(ops)) if is_power_loss_point(ops[at])), len(ops))
    during_writes = [
        Moment(at + 1, returned=False)
        for at in range(index, next_point)
        if ops[at].kind is Kind.WRITE and ops[at].flags & Flag.SYNCED and ops[at].node == ops[index].node
    ]
    # An asynchronous write with O_SYNC is a plain write, and an implied sync where the program learns of its end.
    before_syncs = [Moment(at) for at in range(index + 1, next_point) if ops[at].kind in SYNCS]
    return [*sorted([*during_writes, *before_syncs]), Moment(next_point)]


def follow(trace: Trace, model: Model, moments: Iterable[Moment]) -> Iterator[tuple[Moment, Unsynced]]:
    """Yields each moment with what is unsynced then, in the order of time, from one pass over the trace."""
    cache = PageCache(trace.initial, model)
    begun = finished = 0
    for moment in sorted(set(moments)):
        while begun < moment.done or (moment.returned and finished < begun):
            if finished < begun:
                cache.finish(trace.ops[finished])
                finished += 1
            else:
                cache.begin(begun, trace.ops[begun])
                begun += 1
        yield moment, cache.unsynced()


def unsynced_at(trace: Trace, model: Model, moment: Moment) -> Unsynced:
    _, unsynced = next(follow(trace, model, [moment]))
    return unsynced


def first_unmodelled(trace: Trace) -> float:
    """Gives the index of the first operation after which the crash states are not known, or infinity.

    The trace has a moved tail as a rewrite. The kernel shifts extents instead, which can tear in other ways.
    """
    moves = (index for index, op in enumerate(trace.ops) if op.flags & Flag.MOVES_TAIL and not op.error)
    return next(moves, math.inf)

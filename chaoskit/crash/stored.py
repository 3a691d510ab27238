"""Turns a crash state into the terms of a report, and back again for another recording of the same program.

The explain stage describes each failing state, and `repro` rebuilds it. Indexes shift from one recording to the next,
for example when the program prints more, so an operation is stored as the id of a fault point.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from chaoskit.core.errors import Inconclusive
from chaoskit.core.op import Op
from chaoskit.core.result import Crash, Loss
from chaoskit.core.rule import Point, locate
from chaoskit.core.trace import Trace
from chaoskit.crash.explore import CrashState
from chaoskit.crash.moments import BEFORE_FIRST_POINT, moments_of, point_before, unsynced_at
from chaoskit.crash.unsynced import Change, Part


def describe(trace: Trace, points: Mapping[int, Point], state: CrashState) -> Crash:
    """Gives the state as a report stores it. Only the roots of the loss are kept, since the model implies the rest."""
    ops = trace.ops
    change_counts = Counter(change.index for change in state.unsynced.changes)
    losses = []
    roots = state.unsynced.roots(state.lost)
    for (index, is_time), group in itertools.groupby(roots, lambda change: (change.index, change.part is Part.TIME)):
        lost = list(group)
        # An implied operation has no id. It is stored as the nth changing operation after the last one that has.
        point_index = point_before(ops, index)
        point_id = str(points.get(point_index, ""))
        later = len([op for op in ops[point_index + 1 : index + 1] if op.changes])
        if is_time:
            losses.append(Loss(point_id, later, time=True))
        elif len(lost) == change_counts[index]:
            losses.append(Loss(point_id, later, whole=True))
        else:
            blocks = [change.number for change in lost if change.part is Part.BLOCK]
            sizes = [change.number for change in lost if change.part is not Part.BLOCK]
            losses.append(Loss(point_id, later, blocks=blocks, sizes=sizes))
    crash_index = point_before(ops, state.moment.done - 1)
    # Every point has a last moment, and only some have earlier ones. So the moments are counted from the last.
    moment_from_last = moments_of(ops, crash_index)[::-1].index(state.moment)
    return Crash(model=state.unsynced.model, point=str(points[crash_index]), moment=moment_from_last, lost=losses)


def rebuild(trace: Trace, crash: Crash) -> CrashState:
    """Builds the stored state from a new trace. A change that the program now syncs is not lost, so a fix passes."""
    last_first = moments_of(trace.ops, _index_of_point(trace.ops, crash.point))[::-1]
    moment = last_first[max(0, min(crash.moment, len(last_first) - 1))]
    unsynced = unsynced_at(trace, crash.model, moment)
    lost: list[Change] = []
    for loss in crash.lost:
        index = _index_of_loss(trace.ops, loss)
        candidates = unsynced.times if loss.time else unsynced.changes
        lost += [change for change in candidates if change.index == index and _includes(loss, change)]
    return CrashState(moment, unsynced, unsynced.with_consequences(lost))


def _includes(loss: Loss, change: Change) -> bool:
    numbers = loss.blocks if change.part is Part.BLOCK else loss.sizes
    return loss.whole or loss.time or change.number in numbers


def _index_of_loss(ops: Sequence[Op], loss: Loss) -> int | None:
    """Returns the index of the operation that the loss is about, or None if this trace ends before it."""
    point_index = _index_of_point(ops, loss.op) if loss.op else BEFORE_FIRST_POINT
    if loss.later <= 0:
        return point_index
    changing = (at for at in range(point_index + 1, len(ops)) if ops[at].changes)
    return next(itertools.islice(changing, loss.later - 1, None), None)


def _index_of_point(ops: Sequence[Op], point_id: str) -> int:
    index = locate([Point.parse(point_id)], ops)
    if index is None:
        raise Inconclusive(f"the program no longer reaches {point_id}, so the state can't be rebuilt. Check it anew.")
    return index

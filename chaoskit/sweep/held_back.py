"""Records a program once more with its syncs held back, and finds the points at which that has made a difference.

A sync is quick under chaoskit, so a thread that fails to wait for another's sync is seldom seen to. In this recording
each sync returns only once the rest of the program has gone as far as it can, so it is seen every time.
"""

from collections.abc import Sequence

from chaoskit.core.fault import POWER_LOSS_IN_SLOW_SYNC
from chaoskit.core.op import CHANGES, SEEN_BY_CLIENTS, SYNCS, Flag, Kind, Op
from chaoskit.core.rule import Point, Rule
from chaoskit.core.schedule import Schedule
from chaoskit.crash.moments import BEFORE_FIRST_POINT, is_power_loss_point
from chaoskit.interpose.launch import WATCHING_INTERPOSER
from chaoskit.sweep.record import record
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.system.protocol import System

_CAN_RELY_ON_A_SYNC = CHANGES | SYNCS | SEEN_BY_CLIENTS
_ANYWHERE = Schedule.of(Rule(POWER_LOSS_IN_SLOW_SYNC, (Point(Kind.FSYNC, "**"),)))


def may_overtake_syncs(system: System, runs: Sequence[VerifiedRun]) -> bool:
    """Only the tracer can tell whether another thread could have gone on, so under any other interposer it is asked."""
    if system.request.interposer == WATCHING_INTERPOSER:
        return any(run.trace.indexes_of(Kind.CONCURRENT) for run in runs)
    return any(op.kind in SYNCS or op.flags & Flag.SYNCED for op in runs[0].trace.ops)


def record_held_back(system: System) -> VerifiedRun:
    return record(system, _ANYWHERE)


def points_during_syncs(ops: Sequence[Op]) -> set[int]:
    """A power cut at any other point leaves what it would leave in a run with quick syncs."""
    points = set()
    point = BEFORE_FIRST_POINT
    for index, op in enumerate(ops):
        if is_power_loss_point(op):
            point = index
        if op.overtakes_a_sync and op.kind in _CAN_RELY_ON_A_SYNC:
            points.add(point)
    return points - {BEFORE_FIRST_POINT}

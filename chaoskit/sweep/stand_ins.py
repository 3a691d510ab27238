"""Chooses what the execute stage tries when a run has not come to its fault point.

That is normal in a program with timers, threads, or temporary names that vary in length.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from chaoskit.core.naming import Naming
from chaoskit.core.op import Op
from chaoskit.core.rule import Point, Rule, locate
from chaoskit.core.schedule import Schedule
from chaoskit.crash.aim import Aim

_OTHER_MEMBERS = 2
_SECOND_TRIES = 2


def stand_ins(
    schedule: Schedule, missed: Sequence[Op], ops: Sequence[Op], aim: Aim, naming: Naming
) -> Iterator[Schedule]:
    """`missed` are the operations of the run that has not come to the point, and `ops` those of the clean run.

    A point that the clean run does not have has no class, and so no stand-in.
    """
    fault = schedule.rule.fault
    index = locate(schedule.rule.steps, ops)
    if index is None or schedule.rule.point.first != schedule.rule.point.last:
        return
    point = schedule.rule.point
    count = sum(map(point.counts, missed))
    # In a shorter run, the last operation of its sort has a lower number.
    if count and not any(map(point.counts, ops[index + 1 :])):
        yield schedule.lead_up.then(Rule(fault, (replace(point, first=count, last=count),)))
    # The earliest members are the likeliest to be reached.
    earlier = (each for each in aim.class_of(index).members[:_OTHER_MEMBERS] if each < index)
    members = [each for each in earlier if fault.is_planned_at(ops[each])]
    points = naming.points(ops)
    for each in [index, *members] if "?" in point.pattern else [*members, *[index] * _SECOND_TRIES]:
        yield schedule.lead_up.then(Rule(fault, (_for_any_length(points[each], ops, each),)))


def _for_any_length(point: Point, ops: Sequence[Op], index: int) -> Point:
    """The clean runs may have agreed on the length of a temporary name only by chance."""
    if "?" not in point.pattern:
        return point
    wider = replace(point, pattern=re.sub(r"\?+", "*", point.pattern))
    number = sum(map(wider.counts, ops[: index + 1]))
    return replace(wider, first=number, last=number)

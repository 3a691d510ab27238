"""Chooses the floor of a plan, which is what a pass needs, and puts all schedules in the order of suspicion.

The floor has each fault at the first and the last point of each class that it can strike. It also has a power cut after
every acknowledgement whose own changes are still unsynced. `check` and `run` both plan with this.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence, Set

from chaoskit.core.fault import Action
from chaoskit.core.op import Op
from chaoskit.core.schedule import Schedule
from chaoskit.crash.aim import Aim, PointClass, Suspicion
from chaoskit.crash.moments import BEFORE_FIRST_POINT, moments_of, point_before

Rank = tuple[int, bool, int, Suspicion, int]
_IN_THE_FLOOR = 0
_UNRANKED: Rank = (1 << 30, False, 0, Suspicion.NONE, 0)


class Ranking:
    def __init__(
        self, ops: Sequence[Op], aim: Aim, indexes: Mapping[Schedule, int], uncertain: Set[Schedule] = frozenset()
    ) -> None:
        """`indexes` has each schedule's point in `ops`. A point that some runs miss is avoided, if there are others."""
        self.floor: dict[Schedule, Hashable] = {}
        self._ranks: dict[Schedule, Rank] = {}
        members: defaultdict[tuple[str, tuple[PointClass, ...]], list[Schedule]] = defaultdict(list)
        for schedule, index in sorted(indexes.items(), key=lambda item: item[1]):
            members[str(schedule.fault), _classes_at(ops, aim, schedule, index)].append(schedule)
        for key, schedules in members.items():
            is_late, suspicion = min(point_class.urgency for point_class in key[1])
            reliable = [schedule for schedule in schedules if schedule not in uncertain] or schedules
            turns = {reliable[-1]: 1, reliable[0]: 0}
            for position, schedule in enumerate(schedules):
                index = indexes[schedule]
                if schedule in turns or (schedule.ends_in_a_power_cut and index in aim.exposed_acks):
                    self.floor[schedule] = key
                    self._ranks[schedule] = _IN_THE_FLOOR, is_late, turns.get(schedule, 2), suspicion, index
                else:
                    # The first few of each class come before the next few dozen, so that no loop uses up the budget.
                    tier = _IN_THE_FLOOR + 1 + position.bit_length() // 3
                    self._ranks[schedule] = tier, is_late, 0, suspicion, index

    def rank_of(self, schedule: Schedule) -> Rank:
        """The lowest is tried first. A point that the first clean run does not have comes last."""
        return self._ranks.get(schedule, _UNRANKED)

    def urgency_of(self, schedule: Schedule) -> tuple[bool, Suspicion]:
        """Ranks a schedule by its class alone."""
        _, is_late, _, suspicion, _ = self.rank_of(schedule)
        return is_late, suspicion


def _classes_at(ops: Sequence[Op], aim: Aim, schedule: Schedule, index: int) -> tuple[PointClass, ...]:
    """A kill before a call leaves what the point before has done, so the class of that counts too."""
    previous = point_before(ops, index - 1) if schedule.rule.fault.action is Action.KILL else BEFORE_FIRST_POINT
    return (aim.class_of(index),) if previous == BEFORE_FIRST_POINT else (aim.class_of(index), aim.class_of(previous))


def acks_checked_by(
    ops: Sequence[Op], acknowledged_at: Sequence[int], indexes: Mapping[Schedule, int]
) -> dict[Schedule, range]:
    """Gives the acknowledgements that come just before each schedule's fault, by their numbers from 0."""
    checked = {}
    for schedule, index in indexes.items():
        if schedule.ends_in_a_power_cut or schedule.rule.fault.action is Action.KILL_AFTER:
            start, end = index, moments_of(ops, index)[-1].done
        else:
            start, end = max(0, point_before(ops, index - 1)), index
        if numbers := range(bisect_left(acknowledged_at, start), bisect_left(acknowledged_at, end)):
            checked[schedule] = numbers
    return checked

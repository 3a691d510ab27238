"""The plan stage of `check`: joins the trials that are planned on each recording, and those of damage at rest."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from chaoskit.core.fault import KILL_AFTER, Fault
from chaoskit.core.op import Op
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.crash.aim import Suspicion
from chaoskit.sweep.baselines import Baselines, SidePlan
from chaoskit.sweep.chosen_faults import ChosenFaults, can_follow_another
from chaoskit.sweep.floor import Rank, Ranking, acks_checked_by
from chaoskit.sweep.plan import NO_POINT, Plan, PointPlan

# Damage is tried after the first of each class of points, and what is beyond its floor after those of most loops.
_RANK_OF_DAMAGE = {True: 0, False: 2}


class CheckPlan:
    """Make it once, and call `draw_up` again whenever there are more clean runs."""

    def __init__(
        self,
        baselines: Baselines,
        chosen: ChosenFaults,
        damage: Mapping[Schedule, Hashable | None],
        *,
        may_overtake_syncs: bool,
    ) -> None:
        """`damage` has the trials of damage at rest. Those in the floor have their classes."""
        self._baselines = baselines
        self._chosen = chosen
        self._damage = damage
        at_calls = [fault for fault in chosen.faults if not fault.corruptions]
        self._plain = [fault for fault in at_calls if not fault.cuts_power and not fault.own_looks]
        power_cuts = [fault for fault in at_calls if fault.cuts_power]
        # The power cuts are all simulated from one recording, so further clean runs can't change them.
        ops = baselines.main.clean.trace.ops
        self._power_cuts = self._point_plan([ops], [fault for fault in power_cuts if not fault.holds_syncs])
        self._sides: list[SidePlan] = [
            *(baselines.plan_held_back() if power_cuts and may_overtake_syncs else ()),
            *baselines.plan(CLEAN, [fault for fault in at_calls if fault.own_looks]),
        ]
        on_top = [fault for fault in at_calls if can_follow_another(fault) and not fault.holds_syncs]
        for lead_up in self._point_plan([ops], [fault for fault in at_calls if fault.changes_the_machine]).schedules:
            self._sides += baselines.plan(lead_up, on_top)
        self.indexes: dict[Schedule, int] = {}  # This has each trial's point in the recording that it is planned on.
        self.floor: dict[Schedule, Hashable] = {}
        self.certain: set[Schedule] = set()
        self._rankings: list[Ranking] = []

    def _point_plan(self, runs: Sequence[Sequence[Op]], faults: Sequence[Fault]) -> PointPlan:
        main = self._baselines.main
        return PointPlan(runs, faults, main.search.naming, main.aim)

    def draw_up(self, ops_by_run: Sequence[Sequence[Op]], workers: int, *, kills_at_the_end: bool) -> Plan:
        main, faults = self._baselines.main, self._chosen.faults
        ops, acknowledged_at = main.clean.trace.ops, main.clean.history.acknowledged_at
        plain = self._point_plan(ops_by_run, self._plain)
        if kills_at_the_end:
            plain.add_kill_at_the_end(ops)
        on_sides = {schedule: index for side in self._sides for schedule, index in side.indexes.items()}
        names = [*(fault.name for fault in faults), KILL_AFTER.name]
        schedules = sorted(
            [*self._power_cuts.schedules, *plain.schedules, *on_sides, *self._damage],
            key=lambda schedule: names.index(_name_of(schedule)),
        )
        self.certain = plain.certain.union(
            self._power_cuts.certain, self._damage, *(side.certain for side in self._sides)
        )
        uncertain = {
            schedule for schedule in schedules if schedule not in self.certain and not schedule.ends_in_a_power_cut
        }
        on_main = self._power_cuts.indexes | plain.indexes
        self.indexes = on_main | on_sides
        self._rankings = [Ranking(ops, main.aim, on_main, uncertain), *(side.ranking for side in self._sides)]
        self.floor = {schedule: key for ranking in self._rankings for schedule, key in ranking.floor.items()}
        self.floor |= {schedule: key for schedule, key in self._damage.items() if key is not None}
        idle = {fault.name for fault in faults} - set(map(_name_of, schedules))
        last_ack = range(len(acknowledged_at))[-1:]
        return Plan(
            schedules,
            uncertain,
            required=[schedule for schedule in schedules if schedule in self.certain and not schedule.holds_syncs],
            floor=self.floor,
            ack_count=len(acknowledged_at),
            acks=acks_checked_by(ops, acknowledged_at, on_main) | dict.fromkeys(self._damage, last_ack),
            left_out=sum((Counter(side.left_out) for side in self._sides), self._power_cuts.left_out + plain.left_out),
            workers=workers,
            not_applicable={fault.name: NO_POINT for fault in faults if fault.name in idle}
            | self._chosen.not_applicable,
            why_empty=f"the program does nothing that {' or '.join(map(str, faults))} can strike. Try other --faults.",
        )

    def rank_of(self, schedule: Schedule) -> Rank:
        """The lowest is tried first."""
        if schedule.damage:
            return _RANK_OF_DAMAGE[schedule in self.floor], False, 1, Suspicion.NONE, 0
        return min(ranking.rank_of(schedule) for ranking in self._rankings)


def _name_of(schedule: Schedule) -> str:
    assert schedule.fault
    return schedule.fault.name

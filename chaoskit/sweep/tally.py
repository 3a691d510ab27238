"""Compares the trials that were made with the plan, for the report: what was covered, and whether that earns a pass."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from chaoskit.core.budget import Budget
from chaoskit.core.result import Extent, Trial
from chaoskit.core.schedule import Schedule, is_a_round
from chaoskit.sweep.fewest_faults import SingleFaults
from chaoskit.sweep.plan import Plan

# A fault that has no trial yet is taken to cost this many of the slowest steps without a fault.
_STEPS_IN_A_TRIAL = 2
_SCENARIOS = "scenarios"


class Tally:
    """The results of one shard."""

    def __init__(self, plan: Plan, due: Sequence[Schedule], results: Mapping[str, Trial]) -> None:
        self.trials: list[Trial] = []
        self.not_applicable: list[Trial] = []
        self.untried = Counter(plan.left_out)
        self._plan = plan
        self._due = set(due)
        self._tried: set[Schedule] = set()
        self._without_result: list[Schedule] = []
        for schedule in due:
            trial = results.get(str(schedule))
            if trial is None:
                self._without_result.append(schedule)
            if trial is None or (trial.unreached and schedule in plan.uncertain):
                self.untried[_column_of(schedule)] += 1
            else:
                self._tried.add(schedule)
                (self.not_applicable if trial.not_applicable else self.trials).append(trial)
        # A failing sequence is in no plan. And a new plan may name a point differently, while what was found stands.
        due_ids = set(map(str, due))
        others = [trial for trial in results.values() if trial.id not in due_ids and trial.verdict == "violation"]
        self.trials += filter(None, map(SingleFaults(results.values()).rest_of, others))
        # Neither are the rounds of exploration that there was time for beyond the needed ones.
        further = (trial for trial in results.values() if trial.id not in due_ids and is_a_round(trial.id))
        self.trials += [trial for trial in further if trial.verdict != "violation" and not trial.unreached]

    def extent(self) -> Extent:
        """A class is counted by the shard that has its first schedule, so that the shards' counts add up."""
        members: defaultdict[Hashable, list[Schedule]] = defaultdict(list)
        for schedule, point_class in self._plan.floor.items():
            if not schedule.scenario:
                members[point_class].append(schedule)
        ours = [schedules for schedules in members.values() if schedules[0] in self._due]
        missing = set(self._without_result)
        tried = [each for each in ours if missing.isdisjoint(each) and not self._tried.isdisjoint(each)]
        acks = {number for schedule in self._tried for number in self._plan.acks.get(schedule, ())}
        return Extent(len(ours), len(tried), self._plan.ack_count, len(acks), dict(+self.untried))

    def reasons_for_doubt(self, budget: Budget, *, is_partial: bool) -> list[str]:
        """Gives the reasons why the run is no pass, even if each of its trials is."""
        reasons = self._idle_faults() if self._plan.has_every_phase and not is_partial else []
        missing_floor = [schedule for schedule in self._without_result if schedule in self._plan.floor]
        if self._without_result and not budget.is_limited:
            # This is said even beside a violation, since a waiver may excuse that one.
            findings = (finding for trial in self.trials for finding in trial.findings)
            has_hung = any(finding.kind == "hang" and finding.crashes for finding in findings)
            why = (
                " The search stops after a few recoveries that hang. Mend that, or raise --timeout." if has_hung else ""
            )
            reasons.append(f"{self._without_result[0]} was planned, and no trial of it was made.{why}")
        elif missing_floor:
            reasons.append(self._describe_missing(missing_floor, budget))
        elif not self.trials and self._without_result:
            reasons.append("nothing was checked: no trial ran before the budget was spent. Raise --budget.")
        elif not self.trials and self.untried.total():
            reasons.append("nothing was checked: no run came to any of the planned points again.")
        elif not self.trials:
            reasons.append(f"nothing was checked: {self._plan.why_empty}")
        return reasons

    def _idle_faults(self) -> list[str]:
        """A fault that applies at no phase may mean that the target has misspelt a pattern, so the run is no pass."""
        applied = {trial.fault for trial in self.trials} | self.untried.keys()
        idle = {
            trial.fault: trial.reason for trial in self.not_applicable if trial.fault and trial.fault not in applied
        }
        return [
            f"{fault} applied at no phase: {why} Check the target's `wal` and `lock`." for fault, why in idle.items()
        ]

    def _describe_missing(self, missing: Sequence[Schedule], budget: Budget) -> str:
        counts = Counter(map(_column_of, missing))
        work_s = sum(count * self._trial_s(column, budget) for column, count in counts.items())
        more_s = math.ceil(work_s / self._plan.workers)
        listed = ", ".join(f"{count} of {column}" for column, count in counts.items())
        opening = "" if self.trials else "nothing was checked: "
        return (
            f"{opening}the budget ended before the trials that a pass needs. Missing: {listed}, such as {missing[0]}. "
            f"They would take about {more_s} s more, so try --budget {math.ceil(budget.elapsed_s) + more_s}."
        )

    def _trial_s(self, column: str, budget: Budget) -> float:
        own = (trial for trial in self.trials if (trial.fault or _SCENARIOS) == column)
        times_s = [trial.usage.wall_s for trial in own if trial.usage]
        return statistics.fmean(times_s) if times_s else _STEPS_IN_A_TRIAL * budget.trial_s


def _column_of(schedule: Schedule) -> str:
    return schedule.fault.name if schedule.fault else _SCENARIOS

"""Says where a case's power is cut and how many states are tried there, and hands that to the search stage."""

import math
from collections.abc import Sequence
from dataclasses import replace

from chaoskit.core.fault import OnDisk
from chaoskit.core.naming import Naming
from chaoskit.core.op import Kind
from chaoskit.core.result import Crash
from chaoskit.core.rule import locate
from chaoskit.core.schedule import Schedule
from chaoskit.crash import stored
from chaoskit.crash.moments import moments_of, point_before
from chaoskit.oracle.scripted import ScriptedOracle
from chaoskit.sweep.allowed import worth_showing
from chaoskit.sweep.explain_crash import Explaining
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.search import CrashSearch, points_from
from chaoskit.sweep.search_result import SearchResult
from chaoskit.sweep.search_run import Scope
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.catalogue import catalogue
from chaoskit.targets.second_faults import models_of, recovery_faults_of
from chaoskit.targets.system import TargetSystem

# The likeliest states of each point are always judged. Further states are judged up to these totals, by profile.
_STATES_FOR_POWER_CUTS = {"quick": 400, "nightly": 5000}
_STATES_AFTER_A_FAULT = {"quick": 0, "nightly": 40}
# The total is divided by this for a store that must start a process for each recovery.
_SLOW_RECOVERY_DIVISOR = 10
# The total is divided by this for a scenario.
_SCENARIO_DIVISOR = 4


class PowerCuts:
    def __init__(self, case_run: CaseRun, system: TargetSystem) -> None:
        """Raises Inconclusive if the last program's trace is not fit to build states from."""
        self._case_run = case_run
        self._system = system
        self._request = request = case_run.config.request
        self._recovers_quickly = request.target in catalogue().QUICKLY_RECOVERED_TARGETS
        self._budget = case_run.config.budget()
        self._run = case_run.verified_run()
        first = case_run.schedules[0]
        # After an error the power cut is the second fault already.
        deep = recovery_faults_of(case_run, system) if first.first_fault and first.first_fault.on_disk else None
        self._search = CrashSearch(
            Judge(system, ScriptedOracle()),
            request,
            models_of(request),
            Naming([], case_run.config.temporary_names),
            deep_test=deep.as_deep_test if deep else None,
        )

    def search(self) -> dict[Schedule, SearchResult]:
        """Gives the result for each schedule. A power cut whose point the run never reached is left out."""
        schedules, config = self._case_run.schedules, self._case_run.config
        first = schedules[0]
        if first.in_recovery and not first.rule.fault.on_disk:
            return {}
        if config.crashes:
            return {first: self._judge_and_keep(config.crashes[0])}
        if first.cuts_power:
            results = self._at_points(schedules)
        elif first.rules:
            results = {first: self._after_the_fault(first)}
        else:
            results = {first: self._at_every_point()}
        if config.keep and first in results and results[first].findings:
            self._judge_and_keep(worth_showing(results[first].findings, self._request)[0].crashes[0])
        return results

    def _judge_and_keep(self, described: Crash) -> SearchResult:
        self._case_run.keep(self._system.build(self._run.crash_state(stored.rebuild(self._run.trace, described)).tree))
        return replace(self._search, deep_cache={}).recorded(self._run, described, Explaining(self._budget))[1]

    def _states(self, by_profile: dict[str, int]) -> int:
        states = by_profile[self._request.profile]
        return self._request.states or (states if self._recovers_quickly else states // _SLOW_RECOVERY_DIVISOR)

    def _at_points(self, schedules: Sequence[Schedule]) -> dict[Schedule, SearchResult]:
        indexes = {}
        for schedule in schedules:
            start = self._case_run.phases_start if schedule.rule.phase else 0
            index = locate(schedule.rule.steps, self._run.trace.ops, start)
            if index is not None:
                indexes[schedule] = index
        share = len(schedules) / max(len(schedules), sum(map(len, self._case_run.config.power_cut_parts)))
        scope = Scope(set(indexes.values()), math.ceil(share * self._states(_STATES_FOR_POWER_CUTS)), self._budget)
        by_index = self._search.at_points(self._run, scope)
        results = {schedule: by_index[index] for schedule, index in indexes.items()}
        for schedule, result in results.items():
            if result.is_cut_short and not result.findings and not result.inconclusive_reason:
                results[schedule] = replace(result, inconclusive_reason="a recovery hangs.")
                if self._budget.is_spent:
                    self._case_run.untried.add(schedule)
        return results

    def _at_every_point(self) -> SearchResult:
        states = self._states(_STATES_FOR_POWER_CUTS) // _SCENARIO_DIVISOR + 1
        return self._search.after_point(self._run, Scope(set(points_from(self._run.trace)), states, self._budget))

    def _after_the_fault(self, schedule: Schedule) -> SearchResult:
        """Cuts the power at the points from the fault on.

        To save time the quick profile leaves points out. A store that is slow to recover gets only the last point. Any
        other also gets the first at which it has just answered its client. After a lost sync it gets all of those, and
        every point if that was at a phase.
        """
        trace = self._run.trace
        loses_sync = schedule.rules[0].fault.on_disk is OnDisk.SYNC_LOST
        faulted = trace.first_faulted()
        indexes = [] if faulted is None else points_from(trace, point_before(trace.ops, faulted))
        if schedule.ends_in_a_power_cut:
            start = self._case_run.phases_start if schedule.rule.phase else 0
            indexes = [index for index in indexes if index == locate(schedule.rule.steps, trace.ops, start)]
        elif self._request.profile == "quick" and not self._recovers_quickly:
            indexes = indexes[-1:]
        elif self._request.profile == "quick" and not (loses_sync and schedule.phase):
            answered = [index for index in indexes[:-1] if self._is_answered(index)]
            indexes = (answered if loses_sync else answered[:1]) + indexes[-1:]
        scope = Scope(set(indexes), self._states(_STATES_AFTER_A_FAULT), self._budget)
        return self._search.after_point(self._run, scope, failed_syncs_lose_data=loses_sync)

    def _is_answered(self, index: int) -> bool:
        """Says whether the store answers its client just before the fault point that follows the one at `index`."""
        ops = self._run.trace.ops
        return ops[moments_of(ops, index)[-1].done - 1].kind is Kind.SEND

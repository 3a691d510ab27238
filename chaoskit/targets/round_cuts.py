"""Cuts the power, on copies, at some points of one life in a round. The search stage builds and judges the states."""

import random
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.history import History
from chaoskit.core.naming import Naming
from chaoskit.core.op import Op
from chaoskit.core.result import Finding
from chaoskit.core.run import Observation
from chaoskit.core.tree import Tree
from chaoskit.crash.aim import Aim
from chaoskit.crash.moments import BEFORE_FIRST_POINT, Moment, point_before
from chaoskit.oracle.key_values import KeyValueOracle, has_promised_nothing
from chaoskit.oracle.protocol import ACCEPTED, Outcome
from chaoskit.sweep.explain_crash import Explaining
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.search import CrashSearch, points_from
from chaoskit.sweep.search_run import Scope
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.targets.stage import EntriesSystem, Stage

# Besides those that the life itself names, the power is cut at so many points of each.
_POINTS_BY_SUSPICION = 2
_POINTS_BY_CHANCE = 1
_MAX_POINTS_AIMED_AT = 6
IsExcused = Callable[[Violation], bool]


class FailingState(BaseException):
    """Ends the search at its first failing state."""

    def __init__(self, moment: Moment, violation: Violation, files: Tree) -> None:
        self.moment = moment
        self.violation = violation
        self.files = files


@dataclass(frozen=True, kw_only=True)
class _Judge(Judge):
    is_excused: IsExcused

    def decide(self, observation: Observation, history: History) -> Outcome:
        outcome = super().decide(observation, history)
        is_half_made = observation.entries is None and has_promised_nothing(history.calls)
        return ACCEPTED if isinstance(outcome, Violation) and (is_half_made or self.is_excused(outcome)) else outcome


@dataclass
class RoundCuts:
    stage: Stage
    run: VerifiedRun  # This holds the lives since the last real power cut.
    has_lost_a_sync: bool
    is_excused: IsExcused
    states: int = 0

    def sample(self, chance: random.Random, start: int, telling: Sequence[int]) -> set[int]:
        """Takes the points of the `telling` indexes, and from `start` on the most suspicious and some by chance."""
        ops, acknowledged_at = self.run.trace.ops, self.run.history.acknowledged_at
        chosen = {point_before(ops, min(index, len(ops) - 1)) for index in telling} - {BEFORE_FIRST_POINT}
        up_at = min(acknowledged_at, default=len(ops))  # Before that, a new store is still being made.
        others = [index for index in points_from(self.run.trace, max(start, up_at)) if index not in chosen]
        chance.shuffle(others)
        by_chance, others = others[:_POINTS_BY_CHANCE], others[_POINTS_BY_CHANCE:]
        aim = Aim(self.run.trace, acknowledged_at, self.stage.model_name, str)
        others.sort(key=lambda index: (index not in aim.exposed_acks, aim.class_of(index).suspicion))
        return {*chosen, *by_chance, *others[:_POINTS_BY_SUSPICION]}

    def points_like(self, sort: str, start: int) -> set[int]:
        """Gives the points of that sort from `start` on, with the one before each, and the very last."""
        ops, half = self.run.trace.ops, _MAX_POINTS_AIMED_AT // 2
        alike = [index for index in points_from(self.run.trace, start) if _sort_of(ops[index]) == sort]
        aimed = {*alike[:half], *alike[-half:]}
        others = {point_before(ops, index - 1) for index in (*aimed, start, len(ops))}
        return aimed | others - {BEFORE_FIRST_POINT}

    def sort_at(self, moment: Moment) -> str:
        return _sort_of(self.run.trace.ops[point_before(self.run.trace.ops, moment.done - 1)])

    def try_at(self, indexes: set[int]) -> None:
        """Raises FailingState."""

        def stop(moment: Moment, violation: Violation) -> None:
            raise FailingState(moment, violation, system.last_tree)

        system = EntriesSystem(self.stage)
        self._findings_at(indexes, system, Explaining(self.stage.budget, on_found=stop))

    def explain(self, moment: Moment, kind: str) -> Finding | None:
        """Gives a finding with the file operations, if it can name a missing sync that cures the failure."""
        point = point_before(self.run.trace.ops, moment.done - 1)
        with suppress(Inconclusive):
            findings = self._findings_at({point}, EntriesSystem(self.stage), Explaining(self.stage.budget))
            return next((finding for finding in findings if finding.kind == kind and finding.fix), None)
        return None

    def _findings_at(self, indexes: set[int], system: EntriesSystem, how: Explaining) -> Sequence[Finding]:
        config, judge = self.stage.case_run.config, _Judge(system, KeyValueOracle(), is_excused=self.is_excused)
        search = CrashSearch(judge, config.request, [self.stage.model_name], Naming([], config.temporary_names))
        scope = Scope(indexes, config.request.states or 0, how.budget)
        try:
            by_index = search.at_points(self.run, scope, failed_syncs_lose_data=self.has_lost_a_sync, how=how)
        finally:
            system.clear()
            self.states += len(judge.cache)
        result = search.as_one(by_index, how.budget)
        if result.inconclusive_reason and not result.findings:
            how.budget.require_time()
            raise Inconclusive(result.inconclusive_reason)
        return result.findings


def _sort_of(op: Op) -> str:
    """Describes an operation in terms that still hold when the acts before it are left out."""
    return f"{op.kind}:{re.sub('[0-9A-F]*[0-9][0-9A-Fa-f]*', '*', op.path)}"

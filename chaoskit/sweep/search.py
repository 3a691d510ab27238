"""The search stage: simulates a power loss at points of a verified run, and judges the crash states that it may leave.

`check` and `run` both search with this. It chooses the models, and with --depth 2 has each recovery struck in turn.
search_run.py goes through the states, and explain_crash.py makes findings of those that fail.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.fault import Fault
from chaoskit.core.naming import Naming
from chaoskit.core.request import Options
from chaoskit.core.result import Coverage, Crash, Model
from chaoskit.core.run import Run, State
from chaoskit.core.trace import Trace
from chaoskit.crash import stored
from chaoskit.crash.aim import Aim
from chaoskit.crash.explore import CrashState, Exploration
from chaoskit.crash.moments import is_power_loss_point
from chaoskit.oracle.protocol import Outcome
from chaoskit.sweep.allowed import allows_a_cause, has_standing
from chaoskit.sweep.explain_crash import CrashExplainer, Explaining
from chaoskit.sweep.judge import Judge, StateKey, VerdictCache
from chaoskit.sweep.search_result import SearchResult, combined
from chaoskit.sweep.search_run import JudgeAll, RunSearch, Scope
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.system.protocol import Recovery


def points_from(trace: Trace, start: int = 0) -> list[int]:
    """Gives the indexes, from `start` on, of the operations after which the power can be cut."""
    return [index for index, op in enumerate(trace.ops) if index >= start and is_power_loss_point(op)]


@dataclass(frozen=True)
class CrashSearch:
    plain_judge: Judge  # This judges only the state itself. The `judge` property adds what --depth 2 asks for.
    options: Options
    model_names: Sequence[str]
    naming: Naming
    clean: Run | None = None  # This is a run without any fault. It shows what a stopped one was about to do.
    # With --depth 2, this strikes the recovery of each accepted state. It is given the plain judge.
    deep_test: Callable[[Judge, State], Outcome] | None = None
    # A state that is acceptable itself may not be so with --depth 2, so those outcomes are kept apart.
    deep_cache: VerdictCache = field(default_factory=dict)
    counted: set[StateKey] = field(default_factory=set)

    def on(self, system: Recovery) -> "CrashSearch":
        """Gives the same search for another replica of the system. The two share their caches."""
        return replace(self, plain_judge=self.plain_judge.on(system))

    def after(self, fault: Fault | None) -> "CrashSearch":
        return replace(self, plain_judge=self.plain_judge.after(fault))

    @property
    def judge(self) -> Judge:
        plain, deep_test = self.plain_judge, self.deep_test
        if not deep_test:
            return plain
        tests = (*plain.further_tests, lambda _, state: deep_test(plain, state))
        return replace(plain, cache=self.deep_cache, further_tests=tests)

    def begin(self, run: VerifiedRun, aim: Aim, scope: Scope, how: Explaining, judge_all: JudgeAll) -> RunSearch:
        """Gives a search under the one model of a `check`, for the caller to take through its stages."""
        (model,) = self._models()
        return replace(self._search_under(model, run, scope, how, aim), judge_all=judge_all)

    def at_points(
        self, run: VerifiedRun, scope: Scope, *, failed_syncs_lose_data: bool = False, how: Explaining | None = None
    ) -> dict[int, SearchResult]:
        """Gives a result for each index. What lies beyond the floor gets at most half of the time that is left."""
        how = how or Explaining(scope.budget)
        searches = [self._search_under(model, run, scope, how) for model in self._models(failed_syncs_lose_data)]
        return _results_of(searches, scope)

    def after_point(self, run: VerifiedRun, scope: Scope, *, failed_syncs_lose_data: bool = False) -> SearchResult:
        """Merges the results of all the indexes into one, for a trial that cuts the power anywhere after its fault."""
        return self.as_one(self.at_points(run, scope, failed_syncs_lose_data=failed_syncs_lose_data), scope.budget)

    def recorded(self, run: VerifiedRun, described: Crash, how: Explaining) -> tuple[CrashState, SearchResult]:
        """Judges exactly the state that a report describes."""
        crash = stored.rebuild(run.trace, described)
        explainer = self._explainer(run, self.judge, how)
        outcome = self.judge.judge(run.crash_state(crash))
        if isinstance(outcome, Violation):
            explainer.add(crash, outcome)
        reason = str(outcome) if isinstance(outcome, Inconclusive) else ""
        return crash, SearchResult(explainer.findings().get(crash.moment, []), reason, Coverage(1, False), 1)

    def _models(self, failed_syncs_lose_data: bool = False) -> list[Model]:
        return [Model(name, self.options.block_bytes, failed_syncs_lose_data) for name in self.model_names]

    def _search_under(
        self, model: Model, run: VerifiedRun, scope: Scope, how: Explaining, aim: Aim | None = None
    ) -> RunSearch:
        return RunSearch(
            run=run,
            judge=self.judge,
            aim=aim or Aim(run.trace, run.history.acknowledged_at, model.name, self.naming.pattern),
            exploration=Exploration(run.trace, model, self.options.seed),
            scope=scope,
            new_explainer=lambda: self._explainer(run, self.judge, how),
            counted=self.counted,
        )

    def _explainer(self, run: VerifiedRun, judge: Judge, how: Explaining) -> CrashExplainer:
        needs_causes = allows_a_cause(self.options)
        how = replace(how, needs_causes=needs_causes, presumes=not needs_causes and not self.options.suite)
        return CrashExplainer(run, self.naming, judge, self.plain_judge, self.clean, how)

    def as_one(self, results: Mapping[int, SearchResult], budget: Budget) -> SearchResult:
        """Combines the results. Raises BudgetSpent if that has cut them short, and they show nothing wrong."""
        result = combined(results.values())
        if not result.is_cut_short or result.inconclusive_reason:
            return result
        if budget.is_spent and not has_standing(result.findings, self.options):
            raise BudgetSpent
        return replace(result, inconclusive_reason="a recovery hangs, so the power was not cut at every later point.")


def _results_of(searches: Sequence[RunSearch], scope: Scope) -> dict[int, SearchResult]:
    for search in searches:
        search.try_floor()
    halfway = time.monotonic() + scope.budget.left_s / 2
    for search in searches:
        search.try_the_rest(halfway)
    if any(search.has_run_out_of_time for search in searches) and not scope.budget.is_limited:
        raise BudgetSpent  # It is the budget of the whole sweep, which this scope does not go by.
    by_model = [search.results() for search in searches]
    return {index: combined(results[index] for results in by_model) for index in by_model[0]}

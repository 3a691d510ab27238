"""The search stage: simulates a power loss at points of a verified run, and judges the crash states that it may leave.

`check` and `run` both search with this. It chooses the models, and with --depth 2 crashes each recovery in turn.
search_run.py goes through the states, and explain_crash.py makes findings of those that fail.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec.structs import replace as replace_fields

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.naming import Naming
from chaoskit.core.op import Kind
from chaoskit.core.request import Options
from chaoskit.core.result import Coverage, Crash, Model
from chaoskit.core.run import State
from chaoskit.core.trace import Trace
from chaoskit.crash import stored
from chaoskit.crash.aim import Aim
from chaoskit.crash.explore import CrashState, Exploration
from chaoskit.crash.moments import is_power_loss_point
from chaoskit.oracle.protocol import ACCEPTED, Outcome
from chaoskit.sweep.allowed import allows_a_cause, has_standing, worth_showing
from chaoskit.sweep.explain_crash import CrashExplainer, Explaining, FailedInRecovery
from chaoskit.sweep.judge import Judge, StateKey, VerdictCache
from chaoskit.sweep.search_result import SearchResult, combined
from chaoskit.sweep.search_run import JudgeAll, RunSearch, Scope
from chaoskit.sweep.verify import VerifiedRun, verify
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
    states_in_a_recovery: int  # This is `Scope.states` for each recovery that --depth 2 crashes.
    # With a clean run to compare to, a cause can be named for a state that fails although nothing is lost in it.
    clean: VerifiedRun | None = None
    # A state that is acceptable itself may not be so with --depth 2, so those outcomes are kept apart.
    deep_cache: VerdictCache = field(default_factory=dict)
    counted: set[StateKey] = field(default_factory=set)

    def on(self, system: Recovery) -> "CrashSearch":
        """Gives the same search for another replica of the system. The two share their caches."""
        return replace(self, plain_judge=self.plain_judge.on(system))

    @property
    def judge(self) -> Judge:
        if self.options.depth == 1:
            return self.plain_judge
        return replace(self.plain_judge, cache=self.deep_cache, further_test=self._crash_the_recovery)

    def begin(self, run: VerifiedRun, aim: Aim, scope: Scope, how: Explaining, judge_all: JudgeAll) -> RunSearch:
        """Gives a search under the one model of a `check`, for the caller to take through its stages."""
        (model,) = self._models()
        return replace(self._search_under(model, run, scope, how, aim), judge_all=judge_all)

    def at_points(
        self, run: VerifiedRun, scope: Scope, *, failed_syncs_lose_data: bool = False
    ) -> dict[int, SearchResult]:
        """Gives a result for each index. What lies beyond the floor gets at most half of the time that is left."""
        how = Explaining(scope.budget)
        searches = [self._search_under(model, run, scope, how) for model in self._models(failed_syncs_lose_data)]
        return _results_of(searches, scope)

    def after_point(self, run: VerifiedRun, scope: Scope, *, failed_syncs_lose_data: bool = False) -> SearchResult:
        """Merges the results of all the indexes into one, for a trial that cuts the power anywhere after its fault."""
        return self._as_one(self.at_points(run, scope, failed_syncs_lose_data=failed_syncs_lose_data), scope.budget)

    def recorded(
        self, run: VerifiedRun, crashes: Sequence[Crash], how: Explaining
    ) -> tuple[VerifiedRun, CrashState, SearchResult]:
        """Judges exactly the state that a report describes. With two crashes, the run that it gives is the recovery."""
        crash = stored.rebuild(run.trace, crashes[0])
        explainer = self._explainer(run, self.plain_judge, how)
        if crashes[1:]:
            first_state = run.crash_state(crash)
            run = self._record_recovery(first_state)
            crash = stored.rebuild(run.trace, crashes[1])
            explainer = self._recovery_explainer(run, first_state)
        outcome = self.plain_judge.judge(run.crash_state(crash))
        if isinstance(outcome, Violation):
            explainer.add(crash, outcome)
        reason = str(outcome) if isinstance(outcome, Inconclusive) else ""
        return run, crash, SearchResult(explainer.findings().get(crash.moment, []), reason, Coverage(1, False), 1)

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
        how = replace(how, needs_causes=allows_a_cause(self.options))
        return CrashExplainer(run, self.naming, judge, self.clean.trace.final if self.clean else None, how)

    def _as_one(self, results: Mapping[int, SearchResult], budget: Budget) -> SearchResult:
        """Combines the results. Raises BudgetSpent if that has cut them short, and they show nothing wrong."""
        result = combined(results.values())
        if not result.is_cut_short or result.inconclusive_reason:
            return result
        if budget.is_spent and not has_standing(result.findings, self.options):
            raise BudgetSpent
        return replace(result, inconclusive_reason="a recovery hangs, so the power was not cut at every later point.")

    def _crash_the_recovery(self, state: State) -> Outcome:
        """Records the recovery of an accepted state, and searches the crash states of that recovery."""
        recovery = self._record_recovery(state)
        scope = Scope(set(points_from(recovery.trace)), self.states_in_a_recovery)
        shallow = replace(self, options=replace_fields(self.options, depth=1), counted=set())
        searches = [
            replace(
                shallow._search_under(model, recovery, scope, Explaining()),
                new_explainer=lambda: self._recovery_explainer(recovery, state),
            )
            for model in self._models()
        ]
        results = _results_of(searches, scope)
        if any(search.has_run_out_of_time for search in searches):
            raise BudgetSpent
        result = self._as_one(results, scope.budget)
        if result.findings:
            return FailedInRecovery(worth_showing(result.findings, self.options)[0])
        return Inconclusive(result.inconclusive_reason) if result.inconclusive_reason else ACCEPTED

    def _record_recovery(self, state: State) -> VerifiedRun:
        """A recovery promises nothing itself. It is bound by what was promised before the first crash."""
        system = self.plain_judge.system
        run = system.record_recovery(state)
        if run.timed_out:
            raise Inconclusive("a recovery does not end while it is recorded for --depth 2. Raise --timeout.")
        return verify(replace(run, history=state.history.in_the_past()), system.current_files())

    def _recovery_explainer(self, recovery: VerifiedRun, state: State) -> CrashExplainer:
        """If the recovery makes files, it is recorded again to see which names are temporary, so that ids hold."""
        runs = [recovery]
        if any(op.kind in (Kind.CREATE, Kind.MKDIR) for op in recovery.trace.ops):
            runs.append(self._record_recovery(state))
        naming = Naming([run.trace.ops for run in runs], self.naming.wildcards)
        intended_result = recovery.trace.final if self.clean else None
        return CrashExplainer(recovery, naming, self.plain_judge, intended_result, Explaining(needs_causes=True))


def _results_of(searches: Sequence[RunSearch], scope: Scope) -> dict[int, SearchResult]:
    for search in searches:
        search.try_floor()
    halfway = time.monotonic() + scope.budget.left_s / 2
    for search in searches:
        search.try_the_rest(halfway)
    by_model = [search.results() for search in searches]
    return {index: combined(results[index] for results in by_model) for index in by_model[0]}

"""The power cuts of a `check`. They are built from one clean run, so one search serves all their trials."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import Violation
from chaoskit.core.fault import POWER_LOSS
from chaoskit.core.result import Usage
from chaoskit.core.schedule import Schedule
from chaoskit.crash.moments import Moment, point_before
from chaoskit.oracle.protocol import Outcome
from chaoskit.sweep.allowed import allows_a_cause, has_standing
from chaoskit.sweep.execute import Executor, with_evidence
from chaoskit.sweep.explain_crash import Explaining, FailedInRecovery
from chaoskit.sweep.pool import Pool
from chaoskit.sweep.progress import Progress
from chaoskit.sweep.search_run import Candidate, Scope, TakeOutcome
from chaoskit.sweep.verdict import Attempt
from chaoskit.system.protocol import System

_MIN_STATES = 1000
_STATES_FOR_EACH_POWER_CUT = 10


class PowerCuts:
    """The caller takes `search` through its stages, and then calls `deliver`."""

    def __init__(
        self,
        executor: Executor,
        pool: Pool,
        indexes: Mapping[Schedule, int],
        floor: Set[Schedule],
        budget: Budget,
        progress: Progress,
    ) -> None:
        self._executor = executor = executor.after(POWER_LOSS)
        self._request = executor.system.request
        self._pool = pool
        self._judges = {system: executor.search.on(system).judge for system in pool.systems}
        self._budget = budget
        self._progress = progress
        self._undelivered = dict(indexes)
        self._schedules = {index: schedule for schedule, index in indexes.items()}
        self._usage_by_point: defaultdict[int, Usage] = defaultdict(Usage)
        states = self._request.states or max(_MIN_STATES, _STATES_FOR_EACH_POWER_CUT * len(indexes))
        scope = Scope(self._schedules.keys(), states, budget, {indexes[each] for each in indexes.keys() & floor})
        self.search = executor.search.begin(
            executor.clean, executor.aim, scope, Explaining(budget, on_found=self._announce), self._judge_all
        )

    def deliver(self, take: Callable[[Attempt], None], *, only_findings: bool = False) -> None:
        """Gives each trial once. One whose likeliest states were not all judged is left out, unless it has failed."""
        results = self.search.results() if self._undelivered else {}
        # The trials share one recording, so only the first that fails keeps it.
        has_kept_evidence = False
        for schedule, index in self._undelivered.items():
            result = results[index]
            is_over = not only_findings and (not result.is_cut_short or bool(result.inconclusive_reason))
            if is_over or has_standing(result.findings, self._request):
                attempt = Attempt(schedule=schedule, fired=True, search=result, usage=self._usage_by_point[index])
                take(attempt if has_kept_evidence else with_evidence(attempt, self._executor.clean.run))
                has_kept_evidence |= attempt.has_failed
        self._undelivered = {}

    def _point_at(self, moment: Moment) -> int:
        return point_before(self._executor.clean.trace.ops, moment.done - 1)

    def _announce(self, moment: Moment, violation: Violation) -> None:
        # A failure in the recovery is announced with the id of its sequence, once that is known.
        is_of_this_point = not isinstance(violation, FailedInRecovery)
        if is_of_this_point and violation.kind not in self._request.allow and not allows_a_cause(self._request):
            self._budget.reserve(self._budget.trial_s)  # This is for its call site.
            self._progress.found(str(self._schedules[self._point_at(moment)]), violation.kind, violation.detail)

    def _judge_all(self, candidates: Iterable[Candidate], take: TakeOutcome) -> None:
        def count_and_take(candidate: Candidate, result: tuple[Outcome | None, Usage]) -> None:
            outcome, usage = result
            self._usage_by_point[self._point_at(candidate.moment)] += usage
            self._progress.expect(1)
            self._progress.advance()
            if outcome is not None:
                take(candidate.key, outcome)

        self._pool.work_off(candidates, self._judge_one, count_and_take)

    def _judge_one(self, system: System, candidate: Candidate) -> tuple[Outcome | None, Usage]:
        usage = system.meter()
        try:
            return self._judges[system].judge(candidate.state, candidate.key), usage()
        except BudgetSpent:
            return None, usage()

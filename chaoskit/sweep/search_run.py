"""The inner loop of the search stage: goes through the crash states of one run, and has each distinct one judged.

It goes in three stages, so that a caller can do other work in between:

1. The suspicious states of the points that stand for their classes.
2. The rest of the floor: the likeliest states of each point that a pass needs.
3. All the other points, and more and more states of each, up to a limit.
"""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.result import Coverage
from chaoskit.core.run import Death, State
from chaoskit.core.trace import AbridgedTrace
from chaoskit.crash.aim import Aim, Suspicion
from chaoskit.crash.explore import CrashState, Exploration
from chaoskit.crash.moments import UNMODELLED, Moment, first_unmodelled, moments_of
from chaoskit.crash.unsynced import Change, Part, change_id
from chaoskit.oracle.protocol import Accepted, Outcome
from chaoskit.sweep.explain_crash import CrashExplainer
from chaoskit.sweep.judge import Judge, StateKey
from chaoskit.sweep.search_result import SearchResult, combined
from chaoskit.sweep.verify import VerifiedRun

# Many states turn out to be duplicates, so a search also stops once it has met this many times `Scope.states`.
_MET_PER_JUDGED = 20
_MAX_HANGS = 3
# To explain a state takes the search's own replica. The first of a kind is explained at once, and others in batches.
_EXPLAINED_TOGETHER = 16
_MAX_REMEMBERED_CHANGES = 256
Suspicions = Mapping[Moment, Suspicion]


@dataclass(frozen=True)
class Scope:
    """Where a search looks, and when it stops.

    The likeliest states of every point are tried whatever `states` says. Further ones are tried until that many
    distinct states have been judged. The budget stops any stage.
    """

    indexes: Set[int]
    states: int
    budget: Budget = field(default_factory=Budget)
    floor: Set[int] | None = None  # Without a floor, the points are simply taken in the order of the trace.


@dataclass(frozen=True)
class Candidate:
    """A state that no one has judged yet, and the moment of its crash."""

    state: State
    key: StateKey
    moment: Moment


TakeOutcome = Callable[[StateKey, Outcome], None]
# This judges the candidates in any order, and leaves out those that the budget cuts off. `check` passes one that
# spreads them over its replicas.
JudgeAll = Callable[[Iterable[Candidate], TakeOutcome], None]


@dataclass(slots=True)
class _Visit:
    """What the states of one moment have shown so far."""

    keys: set[StateKey] = field(default_factory=set)
    judged: int = 0
    new: int = 0  # No other moment, and no other search, had come to these states.
    reason: str = ""
    sequences: int = 0
    death: Death | None = None


@dataclass(kw_only=True)
class RunSearch:
    """The search of one run under one model."""

    run: VerifiedRun
    judge: Judge
    aim: Aim
    exploration: Exploration
    scope: Scope
    new_explainer: Callable[[], CrashExplainer]  # This is called only once a state fails. It may record a recovery.
    counted: set[StateKey]  # The searches of one sweep share this, so that each state is counted once.
    judge_all: JudgeAll | None = None

    def __post_init__(self) -> None:
        assert not isinstance(self.run.trace, AbridgedTrace)
        self.has_run_out_of_time = False
        self._moments = {index: moments_of(self.run.trace.ops, index) for index in sorted(self.scope.indexes)}
        self._first_unmodelled = first_unmodelled(self.run.trace)
        self._visits: defaultdict[Moment, _Visit] = defaultdict(_Visit)
        self._covered: set[Moment] = set()  # The likeliest states of these have all been judged.
        self._digests: dict[Hashable, bytes] = {}
        # The states of one moment come one after another.
        self._relevant_history = lru_cache(1)(lambda done: self.judge.relevant_part(self.run.history.after(done)))
        self._waiting: dict[StateKey, list[CrashState]] = {}
        self._unexplained: list[tuple[CrashState, Violation, bool]] = []
        self._explained_kinds: set[str] = set()
        self._explainer: CrashExplainer | None = None
        self._met_count = self._new_count = self._hang_count = 0
        self._floor_states = self._states_of_floor()
        self._further_states = self._states_beyond_floor()

    def try_suspicious(self) -> None:
        groups = self._by_urgency(index for index in self._representatives if not self.aim.class_of(index).is_late)
        suspicious = (group for group in groups if Suspicion.NONE not in group.values())
        self._go_through(itertools.chain.from_iterable(map(self.exploration.suspicious, suspicious)), math.inf)

    def try_floor(self, pause_at: float = math.inf) -> bool:
        """Works until `pause_at` (time.monotonic) at the latest, and says whether there is more to do."""
        return self._go_through(self._floor_states, pause_at)

    def try_the_rest(self, pause_at: float = math.inf) -> bool:
        return self._go_through(self._further_states, pause_at)

    def results(self) -> dict[int, SearchResult]:
        findings = self._explainer.findings() if self._explainer else {}
        unjudged = {crash.moment for crashes in self._waiting.values() for crash in crashes}
        unjudged.update(crash.moment for crash, _, _ in self._unexplained)

        def result_at(moment: Moment) -> SearchResult:
            visit = self._visits[moment]
            coverage = Coverage(visit.new, moment in self.exploration.exhausted and moment not in unjudged)
            return SearchResult(
                findings.get(moment, ()),
                visit.reason,
                coverage,
                visit.judged,
                moment not in self._covered,
                visit.sequences,
                visit.death,
            )

        return {index: combined(map(result_at, moments)) for index, moments in self._moments.items()}

    @property
    def has_findings(self) -> bool:
        return bool(self._explained_kinds)

    @property
    def _representatives(self) -> set[int]:
        return self.aim.representatives(self.scope.floor or ())

    def _suspicions_at(self, indexes: Iterable[int]) -> dict[Moment, Suspicion]:
        return {moment: self.aim.class_of(index).suspicion for index in indexes for moment in self._moments[index]}

    def _by_urgency(self, indexes: Iterable[int]) -> list[Suspicions]:
        """Each group costs a pass over the trace."""
        groups = defaultdict(list)
        for index in indexes:
            groups[self.aim.class_of(index).urgency].append(index)
        return [self._suspicions_at(groups[urgency]) for urgency in sorted(groups)]

    def _states_of_floor(self) -> Iterator[CrashState]:
        if self.scope.floor is None:
            groups: list[Suspicions] = [self._suspicions_at(self._moments)]
        else:
            first = {index for index in self._representatives if not self.aim.class_of(index).is_late}
            groups = [*self._by_urgency(first), *self._by_urgency(self.scope.floor - first)]
        for group in groups:
            yield from self.exploration.next_round(group)

    def _states_beyond_floor(self) -> Iterator[CrashState]:
        """More states of a new class are likelier to show a bug than the same states of another of its points."""
        if self.scope.floor is not None:
            yield from self._while_wanted(self._suspicions_at(self._representatives))
            for group in self._by_urgency(self.scope.indexes - self.scope.floor):
                yield from self.exploration.next_round(group)
        everywhere = self._suspicions_at(self._moments)
        while self._wants_more and everywhere.keys() - self.exploration.exhausted:
            yield from self._while_wanted(everywhere)

    @property
    def _wants_more(self) -> bool:
        return self._new_count < self.scope.states and self._met_count < _MET_PER_JUDGED * self.scope.states

    def _while_wanted(self, suspicions: Suspicions) -> Iterator[CrashState]:
        if self._wants_more:
            yield from itertools.takewhile(lambda _: self._wants_more, self.exploration.next_round(suspicions))

    def _go_through(self, states: Iterator[CrashState], pause_at: float) -> bool:
        has_more = True

        def candidates() -> Iterator[Candidate]:
            nonlocal has_more
            while self._may_go_on and not self._is_time_to_explain and time.monotonic() < pause_at:
                crash = next(states, None)
                if crash is None:
                    has_more = False
                    return
                if candidate := self._meet(crash):
                    yield candidate

        while has_more and self._may_go_on and time.monotonic() < pause_at:
            try:
                (self.judge_all or self._judge_in_turn)(candidates(), self._take)
                self._explain_failures()
            finally:
                pending = [*itertools.chain(*self._waiting.values()), *(crash for crash, _, _ in self._unexplained)]
                self._covered |= self.exploration.taken.keys() - {crash.moment for crash in pending}
            # Only the budget leaves a candidate without an outcome.
            self.has_run_out_of_time |= bool(self._waiting)
        self.has_run_out_of_time |= has_more and self.scope.budget.is_spent
        return has_more and self._may_go_on

    @property
    def _may_go_on(self) -> bool:
        return self._hang_count < _MAX_HANGS and not self.has_run_out_of_time and not self.scope.budget.is_spent

    @property
    def _is_time_to_explain(self) -> bool:
        has_new_kind = any(violation.kind not in self._explained_kinds for _, violation, _ in self._unexplained)
        return has_new_kind or len(self._unexplained) >= _EXPLAINED_TOGETHER

    def _judge_in_turn(self, candidates: Iterable[Candidate], take: TakeOutcome) -> None:
        with suppress(BudgetSpent):
            for candidate in candidates:
                take(candidate.key, self.judge.judge(candidate.state, candidate.key))

    def _meet(self, crash: CrashState) -> Candidate | None:
        """Notes a state at its moment, and gives it if it is still to be judged."""
        self._met_count += 1
        visit = self._visits[crash.moment]
        key, state = self._identify(crash)
        if key in visit.keys:
            return None
        visit.keys.add(key)
        if key in self._waiting:
            self._waiting[key].append(crash)
            return None
        self._waiting[key] = [crash]
        if key not in self.counted:
            self._new_count += 1
        if key in self.judge.cache:
            self._take(key, self.judge.cache[key])
            return None
        return Candidate(state or self.run.crash_state(crash), key, crash.moment)

    def _identify(self, crash: CrashState) -> tuple[StateKey, State | None]:
        """Most states are duplicates, so one is built only if no earlier one has had the same changes showing."""
        shown = crash.unsynced.shown(crash.lost)
        recipe = (crash.unsynced.generation, *map(_recipe_of, shown)) if len(shown) <= _MAX_REMEMBERED_CHANGES else None
        if recipe in self._digests:
            return (self._digests[recipe], self._relevant_history(crash.moment.done)), None
        state = self.run.crash_state(crash)
        key = state.tree.fingerprint(), self._relevant_history(crash.moment.done)
        if recipe:
            self._digests[recipe] = key[0]
        return key, state

    def _take(self, key: StateKey, outcome: Outcome) -> None:
        for crash in self._waiting.pop(key):
            visit = self._visits[crash.moment]
            is_new = key not in self.counted
            self.counted.add(key)
            visit.judged += 1
            if is_new:
                visit.new += 1
                visit.sequences += outcome.sequences if isinstance(outcome, Accepted) else 0
            if crash.moment.done > self._first_unmodelled:
                visit.reason = UNMODELLED
            elif isinstance(outcome, Inconclusive):
                visit.reason = str(outcome)
            elif isinstance(outcome, Accepted):
                visit.death = visit.death or outcome.death
            else:
                self._unexplained.append((crash, outcome, is_new))
                if is_new and outcome.kind == "hang":
                    self._hang_count += 1

    def _explain_failures(self) -> None:
        while self._unexplained:
            crash, violation, is_new = self._unexplained[0]
            self._explained_kinds.add(violation.kind)
            try:
                self._explainer = self._explainer or self.new_explainer()
                self._explainer.add(crash, violation, is_new=is_new)
            except Inconclusive as reason:
                self._visits[crash.moment].reason = str(reason)
            del self._unexplained[0]


def _recipe_of(change: Change) -> Hashable:
    """A change of time keeps its id when a later write replaces it."""
    return (change.index, id(change.op)) if change.part is Part.TIME else change_id(change)

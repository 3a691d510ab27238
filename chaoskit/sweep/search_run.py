"""The inner loop of the search stage: goes through the crash states of one run, and has each distinct one judged."""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.naming import Naming
from chaoskit.core.op import SEEN_BY_CLIENTS
from chaoskit.core.result import Coverage, Finding, Model
from chaoskit.core.run import State
from chaoskit.core.trace import AbridgedTrace
from chaoskit.crash.explore import CrashState, Exploration
from chaoskit.crash.moments import Moment, moments_of
from chaoskit.oracle.protocol import Outcome
from chaoskit.sweep.explain_crash import CrashExplainer
from chaoskit.sweep.judge import Judge, StateKey
from chaoskit.sweep.plan import pattern_repeats
from chaoskit.sweep.verify import VerifiedRun

# Many states turn out to be duplicates, so a search also stops once it has built this many times `Limit.states`.
_BUILT_PER_JUDGED = 20
_MAX_HANGS = 3


@dataclass(frozen=True)
class Limit:
    """When a search stops.

    The first round, which tries the likeliest states of every moment, is made whatever `states` says. Later rounds stop
    once that many distinct states have been judged. The deadline stops any round.
    """

    states: int
    deadline: float = math.inf


@dataclass(frozen=True)
class SearchResult:
    """What the states at one point, or at several, have shown."""

    findings: Sequence[Finding] = ()  # A group has one for each kind. allowed.py chooses among them.
    inconclusive_reason: str = ""
    coverage: Coverage = field(default_factory=Coverage)
    # Unlike the coverage, this also counts the states whose outcome was known from an earlier point or trial.
    states_seen: int = 0

    def __add__(self, other: "SearchResult") -> "SearchResult":
        return SearchResult(
            merged([*self.findings, *other.findings], key=lambda finding: (finding.group, finding.kind)),
            self.inconclusive_reason or other.inconclusive_reason,
            self.coverage + other.coverage,
            self.states_seen + other.states_seen,
        )


def merged(findings: Iterable[Finding], key: Callable[[Finding], Hashable]) -> list[Finding]:
    """Keeps one finding for each key: the first that is shrunk, or else the first. It counts the states of all."""
    by_key: dict[Hashable, Finding] = {}
    for finding in findings:
        if kept := by_key.get(key(finding)):
            better = finding if finding.shrunk and not kept.shrunk else kept
            finding = msgspec.structs.replace(better, states=kept.states + finding.states)
        by_key[key(finding)] = finding
    return list(by_key.values())


def combined(results: Iterable[SearchResult]) -> SearchResult:
    return sum(results, SearchResult())


@dataclass(frozen=True)
class Candidate:
    """A state that no one has judged yet, and the moment of its crash."""

    state: State
    key: StateKey
    moment: Moment


# This judges the candidates, in any order. `check` passes one that spreads them over its replicas.
JudgeAll = Callable[[Iterable[Candidate]], Iterator[tuple[Candidate, Outcome]]]


@dataclass(frozen=True)
class RunSearch:
    """The search of one run. `new_explainer` is called only once a state fails, since it may record a recovery."""

    run: VerifiedRun
    judge: Judge
    naming: Naming
    new_explainer: Callable[[], CrashExplainer]
    seed: int

    def under_each(
        self, models: Sequence[Model], indexes: Sequence[int], limit: Limit, judge_all: JudgeAll | None = None
    ) -> dict[int, SearchResult]:
        """Searches under each model. An index gets a result if every model reached it, or if it has a finding."""
        assert not isinstance(self.run.trace, AbridgedTrace)
        moments = {index: moments_of(self.run.trace.ops, index) for index in indexes}
        by_model = [self._search_under(model, moments, limit, judge_all or self._judge_in_turn) for model in models]
        results = {}
        for index, own in moments.items():
            unvisited = SearchResult(coverage=Coverage(0, complete=False))
            result = combined(by_moment.get(moment, unvisited) for by_moment in by_model for moment in own)
            if result.findings or all(own[-1] in by_moment for by_moment in by_model):
                results[index] = result
        return results

    def _judge_in_turn(self, candidates: Iterable[Candidate]) -> Iterator[tuple[Candidate, Outcome]]:
        return ((candidate, self.judge.judge_uncached(candidate.state)) for candidate in candidates)

    def _search_under(
        self, model: Model, moments: Mapping[int, list[Moment]], limit: Limit, judge_all: JudgeAll
    ) -> dict[Moment, SearchResult]:
        exploration = Exploration(self.run.trace, model, self._by_priority(moments), self.seed)
        # A state is listed in `visits` under every moment that can leave it, and is judged only at the first of them.
        visits: dict[Moment, dict[StateKey, CrashState]] = {}
        first_seen: dict[StateKey, Moment] = {}
        hangs = 0

        def candidates() -> Iterator[Candidate]:
            for built, crash in enumerate(exploration):
                has_enough = len(first_seen) >= limit.states or built >= _BUILT_PER_JUDGED * limit.states
                if (exploration.rounds and has_enough) or hangs >= _MAX_HANGS or time.monotonic() > limit.deadline:
                    return
                state = self.run.crash_state(crash)
                key = self.judge.key(state)
                visits.setdefault(crash.moment, {}).setdefault(key, crash)
                if key not in self.judge.cache and key not in first_seen:
                    first_seen[key] = crash.moment
                    yield Candidate(state, key, crash.moment)

        for candidate, outcome in judge_all(candidates()):
            self.judge.cache[candidate.key] = outcome
            if isinstance(outcome, Violation) and outcome.kind == "hang":
                hangs += 1
        return self._results(visits, first_seen, exploration)

    def _by_priority(self, moments: Mapping[int, list[Moment]]) -> list[list[Moment]]:
        """Groups the moments by urgency, in case the deadline comes during the first round.

        First come the end of the run and the points that `pattern_repeats` counts as new. Next come the points after
        which the program prints, answers or exits, since it may have acknowledged something there.
        """
        ops = self.run.trace.ops
        repeats = pattern_repeats(ops, self.naming.points(ops))
        novel: list[Moment] = []
        acknowledging: list[Moment] = []
        others: list[Moment] = []
        for index, own in moments.items():
            done = own[-1].done
            if repeats.get(index) == 1 or done == len(ops):
                novel += own
            elif ops[done - 1].kind in SEEN_BY_CLIENTS:
                acknowledging += own
            else:
                others += own
        return [novel, acknowledging, others]

    def _results(
        self,
        visits: Mapping[Moment, Mapping[StateKey, CrashState]],
        first_seen: Mapping[StateKey, Moment],
        exploration: Exploration,
    ) -> dict[Moment, SearchResult]:
        """Gathers the outcomes by moment, and has the failing states explained."""
        explainer: CrashExplainer | None = None
        results = {}
        for moment, crashes in sorted(visits.items()):
            new_keys = {key for key in crashes if first_seen.get(key) == moment}
            reason = ""
            for key, crash in crashes.items():
                outcome = self.judge.cache[key]
                if isinstance(outcome, Inconclusive):
                    reason = str(outcome)
                elif isinstance(outcome, Violation):
                    explainer = explainer or self.new_explainer()
                    try:
                        explainer.add(crash, outcome, is_new=key in new_keys)
                    except Inconclusive as flakiness:
                        reason = str(flakiness)
            results[moment] = SearchResult(
                (), reason, Coverage(len(new_keys), moment not in exploration.open), len(crashes)
            )
        findings = explainer.findings() if explainer else {}
        return {moment: replace(result, findings=findings.get(moment, ())) for moment, result in results.items()}

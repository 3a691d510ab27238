"""The judge stage: the system recovers a state, and the oracle says whether what that shows is acceptable."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.run import State
from chaoskit.oracle.protocol import ACCEPTED, Accepted, Oracle, Outcome
from chaoskit.system.protocol import Recovery

# A state is known by the digest of its files, and by the part of its history that the oracle looks at.
StateKey = tuple[bytes, Hashable]
# Outcomes are cached, since a recovery is the slowest thing that chaoskit does, and most crash states recur.
VerdictCache = dict[StateKey, Outcome]


@dataclass(frozen=True)
class Judge:
    """Joins a system, which recovers a state, to an oracle, which decides on what the recovery has shown."""

    system: Recovery
    oracle: Oracle
    cache: VerdictCache = field(default_factory=dict)
    # With --depth 2, this is called with each accepted state. It crashes the state's recovery, and has the last word.
    further_test: Callable[[State], Outcome] | None = None

    def on(self, system: Recovery) -> "Judge":
        """Gives a judge for another replica of the system. The two share their cache."""
        return replace(self, system=system)

    def key(self, state: State) -> StateKey:
        return state.tree.digest(), self.oracle.relevant_part(state.history)

    def judge(self, state: State) -> Outcome:
        key = self.key(state)
        if key not in self.cache:
            self.cache[key] = self.judge_uncached(state)
        return self.cache[key]

    def judge_uncached(self, state: State) -> Outcome:
        try:
            outcome = self._recover_and_judge(state)
            if isinstance(outcome, Violation) and self._is_excused(state, outcome):
                outcome = ACCEPTED
            if isinstance(outcome, Accepted) and self.further_test:
                outcome = self.further_test(state)
        except Inconclusive as reason:
            # The exception is cached as the outcome, and its traceback would keep every frame alive.
            return reason.with_traceback(None)
        return outcome

    def accepts(self, state: State) -> bool:
        return isinstance(self.judge_uncached(state), Accepted)

    def _recover_and_judge(self, state: State) -> Outcome:
        return self.oracle.judge(self.system.recover(state), state.history)

    def _is_excused(self, state: State, violation: Violation) -> bool:
        """Says whether the state is acceptable with fewer acknowledgements, which --promise atomic allows."""
        histories = self.oracle.lenient_histories(violation, state.history)
        return any(isinstance(self._recover_and_judge(State(state.tree, each)), Accepted) for each in histories)

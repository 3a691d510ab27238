"""The judge stage: the system recovers a state, and the oracle says whether what that shows is acceptable."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.fault import Fault
from chaoskit.core.history import History
from chaoskit.core.run import Observation, State
from chaoskit.oracle.protocol import ACCEPTED, Accepted, Oracle, Outcome
from chaoskit.sweep.expectations import Expectations, ExpectedOn
from chaoskit.sweep.recoveries import Recoveries
from chaoskit.system.protocol import Recovery

# A state is known by the fingerprint of its files, and by the part of its history that the oracle looks at.
StateKey = tuple[bytes, Hashable]
# Outcomes are cached, since a recovery is the slowest thing that chaoskit does, and most crash states recur.
VerdictCache = dict[StateKey, Outcome]


@dataclass(frozen=True)
class Judge:
    """Joins a system, which recovers a state, to an oracle, which decides on what the recovery has shown."""

    system: Recovery
    oracle: Oracle
    recoveries: Recoveries | None = None  # Only a system that runs a checker has these.
    expectations: Expectations | None = None  # Only --observe has these.
    cache: VerdictCache = field(default_factory=dict)
    # Each is called in turn with a state that is accepted so far, and has the last word. See again.py and search.py.
    further_tests: tuple[Callable[["Judge", State], Outcome], ...] = ()
    fault: str = ""  # This has left the states. It is empty unless the oracle sees it.
    watches: bool = False  # Each fresh recovery is traced, so that a crash shows in any of its processes.

    def on(self, system: Recovery) -> "Judge":
        """Gives a judge for another replica of the system. The two share their cache."""
        return replace(self, system=system)

    def after(self, fault: Fault | None) -> "Judge":
        """Gives a judge for the states that this fault leaves. The two share their cache."""
        # To hold syncs back is chaoskit's own business, so the checker hears of a plain power loss.
        told = fault.name if fault and fault.holds_syncs else str(fault or "")
        return replace(self, fault=told) if self.oracle.sees_fault else self

    def key(self, state: State) -> StateKey:
        return state.tree.fingerprint(), self.relevant_part(state.history)

    def relevant_part(self, history: History) -> Hashable:
        part = self.oracle.relevant_part(history)
        return (part, self.fault) if self.fault else part

    def judge(self, state: State, key: StateKey | None = None) -> Outcome:
        """Takes every shortcut. A caller that has the state's key already may pass it."""
        key = key or self.key(state)
        if key not in self.cache:
            self.cache[key] = self._outcome(state, key)
        return self.cache[key]

    def judge_afresh(self, state: State) -> Outcome:
        """Really recovers this very state."""
        return self._outcome(state, None)

    def accepts(self, state: State) -> bool:
        return isinstance(self.judge_afresh(state), Accepted)

    def decide(self, observation: Observation, history: History) -> Outcome:
        if self.expectations:
            observation = replace(observation, expected=ExpectedOn(self.expectations, self.system))
        outcome = self.oracle.judge(observation, history)
        if isinstance(outcome, Accepted) and observation.objection:
            return observation.objection
        return outcome

    def _outcome(self, state: State, key: StateKey | None) -> Outcome:
        state = replace(state, fault=self.fault)
        try:
            outcome = self._recover_and_decide(state, key)
            if isinstance(outcome, Violation) and self._is_excused(state, outcome, afresh=key is None):
                outcome = ACCEPTED
            for test in self.further_tests:
                if isinstance(outcome, Accepted):
                    outcome = test(self, replace(state, in_place=False))
        except Inconclusive as reason:
            # The exception is cached as the outcome, and its traceback would keep every frame alive.
            return reason.with_traceback(None)
        return outcome

    def _recover_and_decide(self, state: State, key: StateKey | None) -> Outcome:
        if not self.recoveries:
            observation = self.system.recover(state)
        elif key:
            observation = self.recoveries.observe(self.system, state, key)
        else:
            observation = self.recoveries.afresh(self.system, state, watch=self.watches)
        return self.decide(observation, state.history)

    def _is_excused(self, state: State, violation: Violation, *, afresh: bool) -> bool:
        """Says whether the state is acceptable with fewer acknowledgements, which --promise atomic allows."""
        for history in self.oracle.lenient_histories(violation, state.history):
            lenient = State(state.tree, history, fault=state.fault)
            if isinstance(self._recover_and_decide(lenient, None if afresh else self.key(lenient)), Accepted):
                return True
        return False


def flaky_checker(violation: Violation) -> Inconclusive:
    """Serves a state that has shown this violation, and has then been accepted."""
    return Inconclusive(f"a state was rejected once, and then accepted: the checker is flaky. {violation.detail}")

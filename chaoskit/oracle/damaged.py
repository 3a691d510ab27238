"""The oracle for a damaged file: the store must give the right data or else fail loudly, and must not crash."""

from collections.abc import Hashable, Iterable

from chaoskit.core.errors import Violation
from chaoskit.core.history import History
from chaoskit.core.run import Death, Observation
from chaoskit.oracle.protocol import REFUSED, Accepted, Oracle, Outcome


class DamageOracle(Oracle):
    """--verify is told of the damage, and decides for itself. Only a crash that it has accepted is noted."""

    def __init__(self, of_sound_states: Oracle, usual_death: str) -> None:
        """A process of the checker's dies of the signal `usual_death` even when nothing is damaged."""
        self._of_sound_states = of_sound_states
        self._usual_death = usual_death
        self.sees_fault = of_sound_states.sees_fault

    def judge(self, observation: Observation, history: History) -> Outcome:
        checker = observation.checker
        assert checker
        died_of = "" if checker.died_of == self._usual_death else checker.died_of
        if self.sees_fault:
            outcome = self._of_sound_states.judge(observation, history)
            return Accepted(death=Death(died_of)) if died_of and isinstance(outcome, Accepted) else outcome
        if died_of:
            return Violation("crash", checker.describe("--observe"))
        if checker.status:
            return REFUSED
        outcome = self._of_sound_states.judge(observation, history)
        if isinstance(outcome, Violation) and outcome.kind == "neither-old-nor-new":
            return Violation("damage-served", outcome.detail)
        return outcome

    def relevant_part(self, history: History) -> Hashable:
        return self._of_sound_states.relevant_part(history)

    def lenient_histories(self, violation: Violation, history: History) -> Iterable[History]:
        return self._of_sound_states.lenient_histories(violation, history)

"""The oracle for --observe on a damaged file: it must print the right data, or else fail loudly."""

from chaoskit.core.errors import Violation
from chaoskit.core.history import History
from chaoskit.core.run import Observation, crash_signal_in
from chaoskit.oracle.protocol import REFUSED, Oracle, Outcome


class RefusalOracle(Oracle):
    def __init__(self, of_sound_states: Oracle) -> None:
        self._of_sound_states = of_sound_states

    def judge(self, observation: Observation, history: History) -> Outcome:
        checker = observation.checker
        assert checker
        if crash_signal_in(checker.status):
            return Violation("crash", checker.describe("--observe"))
        if checker.status:
            return REFUSED
        outcome = self._of_sound_states.judge(observation, history)
        if isinstance(outcome, Violation) and outcome.kind == "neither-old-nor-new":
            return Violation("damage-served", outcome.detail)
        return outcome

"""The oracle for the crash states of `run`. The case script judges as it recovers, so this passes on what it raised."""

from chaoskit.core.history import History
from chaoskit.core.run import Observation
from chaoskit.oracle.protocol import ACCEPTED, Oracle, Outcome


class ScriptedOracle(Oracle):
    def judge(self, observation: Observation, history: History) -> Outcome:
        return observation.objection or ACCEPTED

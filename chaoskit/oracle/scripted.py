"""The oracle of `run`: a case script recovers the store, holds it to its ledger, and raises if anything is wrong."""

from chaoskit.core.history import History
from chaoskit.core.run import Observation
from chaoskit.oracle.protocol import ACCEPTED, Oracle, Outcome


class ScriptedOracle(Oracle):
    def judge(self, observation: Observation, history: History) -> Outcome:
        return observation.objection or ACCEPTED

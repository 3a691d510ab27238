"""What --observe prints at each acknowledgement of the clean run. The oracle compares every other state with that.

Each costs a recovery, and there may be thousands. So one is learned only when a state needs it.
"""

import hashlib
from dataclasses import dataclass

from chaoskit.core.errors import Inconclusive
from chaoskit.core.run import Observation, State
from chaoskit.sweep.recoveries import Recoveries
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.system.protocol import Recovery


class Expectations:
    """All the replicas of a system share one of these."""

    def __init__(self, clean: VerifiedRun, recoveries: Recoveries, first: Observation, last: Observation) -> None:
        """`first` and `last` are the observations of the initial state and of the clean result."""
        self._clean = clean
        self._recoveries = recoveries
        self._positions = clean.history.acknowledged_at
        self._digests: dict[int, bytes] = {}
        self._outputs: dict[int, bytes] = {}  # Only those at the two ends are kept here.
        for count, observation in ((0, first), (len(self._positions), last)):
            assert observation.checker
            recoveries.remember((self.state_at(count).tree.fingerprint(), count), observation)
            self._outputs[count] = observation.checker.output

    def expect_at_the_end(self, output: bytes) -> None:
        self._outputs[len(self._positions)] = output
        self._digests.pop(len(self._positions), None)

    def state_at(self, ack_count: int) -> State:
        if ack_count == 0:
            return self._clean.initial_state()
        if ack_count == len(self._positions):
            return self._clean.final_state()
        state = self._clean.state_after(self._positions[ack_count - 1] + 1)
        # Several acknowledgements may have been printed at once.
        return State(state.tree, state.history.with_first_acks(ack_count))

    def output(self, system: Recovery, ack_count: int) -> bytes:
        if ack_count in self._outputs:
            return self._outputs[ack_count]
        state = self.state_at(ack_count)
        checker = self._recoveries.observe(system, state, (state.tree.fingerprint(), ack_count)).checker
        assert checker
        if checker.status != 0:
            raise Inconclusive(
                f"with no fault, at acknowledgement {ack_count}, {checker.describe_without_fault('--observe')}"
            )
        return checker.output

    def digest(self, system: Recovery, ack_count: int) -> bytes:
        if ack_count not in self._digests:
            self._digests[ack_count] = hashlib.sha256(self.output(system, ack_count)).digest()
        return self._digests[ack_count]


@dataclass(frozen=True)
class ExpectedOn:
    """This is an Expected: it learns what is missing on one replica."""

    expectations: Expectations
    system: Recovery

    def output(self, ack_count: int) -> bytes:
        return self.expectations.output(self.system, ack_count)

    def digest(self, ack_count: int) -> bytes:
        return self.expectations.digest(self.system, ack_count)

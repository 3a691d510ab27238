"""The oracle for --verify: the user's checker is shown the history, and its exit status decides."""

import hashlib
from collections.abc import Hashable, Iterator

from chaoskit.core.errors import Violation
from chaoskit.core.history import BEFORE_THE_RUN, History, Printed
from chaoskit.core.run import Observation
from chaoskit.oracle.protocol import ACCEPTED, Oracle, Outcome


class ExitStatusOracle(Oracle):
    sees_fault = True

    def __init__(self, *, durable: bool) -> None:
        self._durable = durable

    def judge(self, observation: Observation, history: History) -> Outcome:
        checker = observation.checker
        assert checker
        if checker.status == 0:
            return ACCEPTED
        return Violation("hang" if checker.status is None else "rejected", checker.describe("--verify"))

    def relevant_part(self, history: History) -> Hashable:
        """The checker may read any of the output."""
        return hashlib.sha256(history.output).digest(), history.exit_status

    def lenient_histories(self, violation: Violation, history: History) -> Iterator[History]:
        """Without a promise of durability, the state need only be right for some earlier part of the output."""
        if self._durable or violation.kind == "hang":
            return
        lines = history.output.splitlines(keepends=True)
        for count in range(len(lines), -1, -1):
            yield History(printed=(Printed(BEFORE_THE_RUN, b"".join(lines[:count])),))

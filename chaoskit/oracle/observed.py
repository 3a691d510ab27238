"""The oracle for --observe: it must print what it printed in the clean run at the last acknowledgement, or at the next.

The next is allowed because a write may be complete before it is acknowledged.
"""

import copy
import hashlib
import os
from collections.abc import Hashable, Sequence
from typing import Self

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.history import Ack, History
from chaoskit.core.run import Expected, Observation
from chaoskit.core.timeline import quoted
from chaoskit.oracle.protocol import ACCEPTED, Oracle, Outcome

_CONTEXT_BYTES = 20
# To tell a lost write from other damage, an output is compared with those at this many earlier acknowledgements.
_LOOK_BACK = 32
# While a sync is held back, a program may write for up to this many acknowledgements that are still to come.
_LOOK_AHEAD = 64
_LATE_ACKS = (
    "all acknowledgements are printed at once, at the end, so it is not known which states are right before that. "
    "Flush each line, or narrow --ack to the last one."
)


class ObserveOracle(Oracle):
    def __init__(
        self, clean_acks: Sequence[Ack], *, durable: bool, needs_exact_kinds: bool = False, has_late_acks: bool = False
    ) -> None:
        """With `needs_exact_kinds`, a wrong output is compared with all earlier ones, however long that takes.

        With `has_late_acks`, the clean run has not shown the states between its first and its last.
        """
        self._has_late_acks = has_late_acks
        self._clean_acks = tuple(clean_acks)
        self._durable = durable
        self._look_back = len(clean_acks) if needs_exact_kinds or not durable else _LOOK_BACK
        self._look_ahead = 1

    def for_run_ahead(self, history: History) -> Self:
        """Gives the oracle for a run in which the writes may be far ahead of their acknowledgements."""
        if history.promises != self._clean_acks:
            raise Inconclusive("the program then prints other acknowledgements.")
        oracle = copy.copy(self)
        oracle._look_ahead = _LOOK_AHEAD
        return oracle

    def judge(self, observation: Observation, history: History) -> Outcome:
        checker, expected = observation.checker, observation.expected
        assert checker and expected
        if checker.status != 0:
            return Violation("hang" if checker.status is None else "recovery-failed", checker.describe("--observe"))
        departure = None if self._follows_clean_run(history) else self._departure_from_clean_run(history.acks)
        return departure or self._judge_output(checker.output, len(history.acknowledged), expected)

    def relevant_part(self, history: History) -> Hashable:
        return len(history.acknowledged) if self._follows_clean_run(history) else history.promises

    def _follows_clean_run(self, history: History) -> bool:
        return history.promises == self._clean_acks[: len(history.acknowledged)]

    def _departure_from_clean_run(self, acks: Sequence[Ack]) -> Inconclusive | None:
        for index, ack in enumerate(acks):
            clean = self._clean_acks[index] if index < len(self._clean_acks) else None
            if ack != clean:
                expected = repr(clean.text) if clean else "none"
                return Inconclusive(
                    f"acknowledgement {index + 1} is {ack.text!r}, where the clean run had {expected}, "
                    "so the expected state is unknown. Use --verify, which reads $CHAOSKIT_STDOUT."
                )
        return None

    def _judge_output(self, output: bytes, count: int, expected: Expected) -> Outcome:
        digest = hashlib.sha256(output).digest()
        allowed = range(count, min(count + 1, len(self._clean_acks)) + 1)
        ahead = range(allowed.stop, min(count + self._look_ahead, len(self._clean_acks)) + 1)
        if digest not in map(expected.digest, allowed):
            earlier = [0, *range(count - 1, max(0, count - 1 - self._look_back), -1)]
            is_earlier = digest in map(expected.digest, earlier)
            if (is_earlier and not self._durable) or (not is_earlier and digest in map(expected.digest, ahead)):
                return ACCEPTED
            if self._has_late_acks and count == 0:
                return Inconclusive(_LATE_ACKS)
            outputs = list(dict.fromkeys(map(expected.output, allowed)))
            return Violation("lost-write" if is_earlier else "neither-old-nor-new", contrast(output, outputs))
        captured = next((ack.captured for ack in reversed(self._clean_acks[:count]) if ack.captured), "")
        if self._durable and captured.encode() not in output:
            # The write in flight may have replaced the acknowledged text.
            in_flight = self._clean_acks[count].captured if count < len(self._clean_acks) else ""
            if not (in_flight and in_flight.encode() in output) or digest == expected.digest(count):
                return Violation("lost-write", f"{captured!r} was acknowledged, and is not in {quoted(output)}")
        return ACCEPTED


def contrast(output: bytes, allowed: list[bytes], verb: str = "recovered") -> str:
    """Long outputs are shown from just before where they begin to differ."""
    start = max(0, len(os.path.commonprefix([output, *allowed])) - _CONTEXT_BYTES)
    ellipsis = b"..." if start else b""
    recovered, *expected = (quoted(ellipsis + each[start:]) for each in (output, *allowed))
    return f"{verb} {recovered}, expected {' or '.join(expected)}"

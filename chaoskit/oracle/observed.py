"""The oracle for --observe: it must print what it printed in the clean run at the last acknowledgement, or at the next.

The next is allowed because a write may be complete before it is acknowledged.
"""

import os
from collections.abc import Sequence

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.history import Ack, History
from chaoskit.core.run import Observation
from chaoskit.core.timeline import quoted
from chaoskit.oracle.protocol import ACCEPTED, Oracle, Outcome

_CONTEXT_BYTES = 20


class ObserveOracle(Oracle):
    def __init__(self, clean_acks: Sequence[Ack], expected: Sequence[bytes], *, durable: bool) -> None:
        """`expected` has what --observe printed in the clean run: at its start, and then at each of `clean_acks`."""
        assert len(expected) == len(clean_acks) + 1
        self._clean_acks = clean_acks
        self._expected = expected
        self._durable = durable

    def judge(self, observation: Observation, history: History) -> Outcome:
        checker = observation.checker
        assert checker
        if checker.status != 0:
            return Violation("hang" if checker.status is None else "recovery-failed", checker.describe("--observe"))
        acks = history.acks
        return self._departure_from_clean_run(acks) or self._judge_output(checker.output, acks)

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

    def _judge_output(self, output: bytes, acks: Sequence[Ack]) -> Outcome:
        count = len(acks)
        oldest_allowed = count if self._durable else 0
        allowed = self._expected[oldest_allowed : count + 2]
        if output not in allowed:
            kind = "lost-write" if output in self._expected[:count] else "neither-old-nor-new"
            newest_two = list(dict.fromkeys(allowed))[-2:]
            return Violation(kind, _contrast(output, newest_two))
        captured = [ack.captured for ack in acks if ack.captured]
        if self._durable and captured and not self._shows(output, captured[-1], count):
            return Violation("lost-write", f"{captured[-1]!r} was acknowledged, and is not in {quoted(output)}")
        return ACCEPTED

    def _shows(self, output: bytes, text: str, ack_count: int) -> bool:
        """Says whether the output holds the acknowledged text, or that of the write in flight, which may replace it."""
        if text.encode() in output:
            return True
        has_moved_on = output != self._expected[ack_count]
        in_flight = self._clean_acks[ack_count].captured if ack_count < len(self._clean_acks) else ""
        return has_moved_on and bool(in_flight) and in_flight.encode() in output


def _contrast(output: bytes, allowed: list[bytes]) -> str:
    """Long outputs are shown from just before where they begin to differ."""
    start = max(0, len(os.path.commonprefix([output, *allowed])) - _CONTEXT_BYTES)
    ellipsis = b"..." if start else b""
    recovered, *expected = (quoted(ellipsis + each[start:]) for each in (output, *allowed))
    return f"recovered {recovered}, expected {' or '.join(expected)}"

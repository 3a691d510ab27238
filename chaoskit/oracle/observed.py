"""The oracle for --observe: it must print what it printed in the clean run at the last acknowledgement, or at the next.

The next is allowed because a write may be complete before it is acknowledged.

That takes writes which come one after another. Where they are seen not to, any_order.py judges instead.
"""

import copy
import hashlib
import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.history import Ack, History
from chaoskit.core.run import Expected, Observation
from chaoskit.core.timeline import quoted
from chaoskit.oracle.any_order import AnyOrder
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


@dataclass
class Concurrency:
    """What is known of a program whose --ack captures texts that can be judged in any order. Its oracles share this."""

    any_order: AnyOrder
    reorders: bool  # Two runs without a fault have acknowledged in different orders.
    overlaps: bool  # It has gone on beside a sync, or two such runs have made their operations in different orders.
    was_needed: bool = False

    def differ_only_in_order(self, one: bytes, other: bytes) -> bool:
        return (self.reorders or self.overlaps) and self.any_order.pieces(one) == self.any_order.pieces(other)


class ObserveOracle(Oracle):
    def __init__(
        self,
        clean_acks: Sequence[Ack],
        *,
        durable: bool,
        needs_exact_kinds: bool = False,
        has_late_acks: bool = False,
        concurrency: Concurrency | None = None,
    ) -> None:
        """With `needs_exact_kinds`, a wrong output is compared with all earlier ones, however long that takes.

        With `has_late_acks`, the clean run has not shown the states between its first and its last.
        """
        self.concurrency = concurrency
        self._has_late_acks = has_late_acks
        self._clean_acks = tuple(clean_acks)
        self._durable = durable
        self._look_back = len(clean_acks) if needs_exact_kinds or not durable else _LOOK_BACK
        self._look_ahead = 1

    @property
    def knows_of_races(self) -> bool:
        return bool(self.concurrency and self.concurrency.reorders)

    def for_run_ahead(self, history: History, *, overlaps: bool = False) -> Self:
        """Gives the oracle for a run in which the writes may be far ahead of their acknowledgements."""
        if self.concurrency and self.concurrency.any_order.knows(history.acks):
            self.concurrency.reorders |= history.promises != self._clean_acks
            self.concurrency.overlaps |= overlaps
        elif history.promises != self._clean_acks:
            raise Inconclusive("the program then prints other acknowledgements.")
        oracle = copy.copy(self)
        oracle._look_ahead = _LOOK_AHEAD
        return oracle

    def judge(self, observation: Observation, history: History) -> Outcome:
        checker, expected = observation.checker, observation.expected
        assert checker and expected
        if checker.status != 0:
            return Violation("hang" if checker.status is None else "recovery-failed", checker.describe("--observe"))
        concurrency = self.concurrency if self.concurrency and self.concurrency.any_order.knows(history.acks) else None
        if not (concurrency and concurrency.reorders):
            departure = None if self._follows_clean_run(history) else self._departure_from_clean_run(history.acks)
            outcome = departure or self._judge_output(checker.output, len(history.acknowledged), expected)
            is_settled = outcome is ACCEPTED or not concurrency
            if is_settled or not self._shows_concurrent_writers(checker.output, history, expected):
                return outcome
        assert concurrency
        if self._has_late_acks:
            return Inconclusive(_LATE_ACKS)
        concurrency.was_needed = True
        return concurrency.any_order.judge(checker.output, history.acks, expected)

    def _shows_concurrent_writers(self, output: bytes, history: History, expected: Expected) -> bool:
        """The clean runs may have kept one order by chance. A mere thread in the background is no second writer."""
        assert self.concurrency
        if not self._follows_clean_run(history):
            remaining = iter(self._clean_acks)
            has_only_skipped = all(ack in remaining for ack in history.acks)
            return self.concurrency.overlaps or not has_only_skipped
        if not self.concurrency.overlaps:
            return False
        count, shows_beyond = len(history.acknowledged), self.concurrency.any_order.shows_beyond
        near = range(count, min(count + 1, len(self._clean_acks)) + 1)
        return shows_beyond(output, count + 1) or any(shows_beyond(expected.output(each), each) for each in near)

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
    if len(allowed) > 1 and recovered in expected:
        nearest = max(allowed, key=lambda each: len(os.path.commonprefix([output, each])))
        return f"{contrast(output, [nearest], verb)} or another state"
    return f"{verb} {recovered}, expected {' or '.join(expected)}"

"""Judges what --observe prints when writers acknowledge in any order. observed.py decides when that is so.

No one state of the clean run is then the right one. Instead the output is taken apart into its lines, or into its words
if one line holds several writes. These are called its pieces. It must hold that:

- each text that --ack has captured is there, as often as its write adds it;
- a write in flight is there as often, or not at all;
- what is there both before and after the clean run is there;
- nothing is there that the clean run never showed.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.history import Ack
from chaoskit.core.run import Expected
from chaoskit.core.timeline import quoted
from chaoskit.oracle.protocol import ACCEPTED, Outcome

_WORD = re.compile(rb"\w+")
_NUMBER = re.compile(rb"[0-9]+")
_SAMPLED_ACKS = 32
NOTICE = (
    "the writers acknowledge in any order, so --observe is held to the captured texts, and to showing nothing that "
    "the clean run never did. A loss elsewhere in a write's lines is seen only once all are acknowledged."
)
_AMBIGUOUS = "Capture a text that only this write adds, and that stays, or use --verify."


def _captured(acks: Iterable[Ack]) -> Counter[bytes]:
    return Counter(ack.captured.encode() for ack in acks if ack.captured)


def _pattern_for(texts: Collection[bytes], result: bytes) -> re.Pattern[bytes]:
    """A text counts only as a whole word, or "row 1" would be found in "row 10". A number may also end a word."""
    alternatives = b"|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    whole_words = re.compile(rb"(?<![A-Za-z0-9])(?:%s)(?![A-Za-z0-9])" % alternatives)
    if set(whole_words.findall(result)).issuperset(texts):
        return whole_words
    return re.compile(rb"(?<![0-9])(?:%s)(?![0-9])" % alternatives)


class AnyOrder:
    def __init__(self, clean_acks: Sequence[Ack], initial: bytes, result: bytes, *, durable: bool) -> None:
        self._clean_acks = clean_acks
        self._durable = durable
        self._texts = _captured(clean_acks)
        self._pattern = _pattern_for(self._texts, result)
        self._counts_in = lru_cache(8)(self._count_texts)
        at_first, at_last = self._count_texts(initial), self._count_texts(result)
        # This many of a text's occurrences are there anyway, and each of its writes adds `_share` more.
        self._given = {text: max(0, min(at_first[text], at_last[text] - times)) for text, times in self._texts.items()}
        self._share = min(
            ((at_last[text] - self._given[text]) // times for text, times in self._texts.items()), default=0
        )
        self._ambiguous = [
            text
            for text, times in self._texts.items()
            if (at_first[text], at_last[text]) != (self._given[text], self._given[text] + self._share * times)
        ]
        self._by_words = any(len(self._count_texts(line)) > 1 for line in result.splitlines())
        self._initial, self._result = self.pieces(initial), self.pieces(result)

    def _count_texts(self, output: bytes) -> Counter[bytes]:
        return Counter(self._pattern.findall(output))

    def pieces(self, output: bytes) -> Counter[bytes]:
        return Counter(_WORD.findall(output) if self._by_words else output.splitlines())

    @property
    def can_judge(self) -> bool:
        """Each acknowledgement but the exit must capture a text, and the clean result must show them all."""
        return self._share > 0 and self._texts.total() >= len(self._clean_acks) - 1

    @property
    def doubt(self) -> str:
        """Says why a loss might go unseen, if it might."""
        if not self._ambiguous:
            return ""
        return (
            f"--observe shows {quoted(self._ambiguous[0])} in other places too, which could hide its loss. {_AMBIGUOUS}"
        )

    def knows(self, acks: Sequence[Ack]) -> bool:
        return _captured(acks) <= self._texts

    def shows_beyond(self, output: bytes, ack_count: int) -> bool:
        """Says whether the output has a text that the clean run acknowledges only after so many."""
        so_far, counts = _captured(self._clean_acks[:ack_count]), self._counts_in(output)
        return any(counts[text] > self._given[text] + self._share * so_far[text] for text in counts)

    def judge(self, output: bytes, acks: Sequence[Ack], expected: Expected) -> Outcome:
        acknowledged, pieces = _captured(acks), self.pieces(output)
        outcome = self._judge_texts(output, acknowledged, expected) or self._judge_new_pieces(
            pieces, len(acks), expected
        )
        if outcome:
            return outcome
        is_complete = self._durable and acknowledged == self._texts
        due = self._result if is_complete and len(acks) == len(self._clean_acks) else self._initial & self._result
        if missing := due - pieces:
            return Violation("lost-write", f"{quoted(next(iter(missing)))} is missing from {quoted(output)}")
        return ACCEPTED

    def _judge_texts(self, output: bytes, acknowledged: Counter[bytes], expected: Expected) -> Outcome | None:
        counts = self._counts_in(output)
        for text in acknowledged if self._durable else ():
            if counts[text] - self._given[text] < acknowledged[text]:
                return Violation("lost-write", f"{quoted(text)} was acknowledged, and is not in {quoted(output)}")
        if (torn := self._partly_there(output, acknowledged)) is None:
            return None
        for count in self._sampled_counts(acknowledged.total()):
            if self._partly_there(expected.output(count), _captured(self._clean_acks[:count])) is not None:
                return Inconclusive(f"even in the clean run, {quoted(torn)} comes in several steps. {_AMBIGUOUS}")
        return Violation("neither-old-nor-new", f"the write of {quoted(torn)} is there only in part: {quoted(output)}")

    def _partly_there(self, output: bytes, acknowledged: Counter[bytes]) -> bytes | None:
        counts = self._counts_in(output)
        for text, times in self._texts.items():
            added = counts[text] - self._given[text]
            is_short = self._durable and 0 < added < self._share * acknowledged[text]
            if is_short or (0 < added < self._share * times and added % self._share):
                return text
        return None

    def _judge_new_pieces(self, pieces: Counter[bytes], ack_count: int, expected: Expected) -> Outcome | None:
        """The clean run is asked only for a piece that is at neither of its ends."""
        ends = self._initial | self._result
        if pieces <= ends:
            return None
        passing = Counter[bytes]()
        for count in self._sampled_counts(ack_count):
            passing |= self.pieces(expected.output(count))
        if not (strange := pieces - (ends | passing)):
            return None
        # A line that comes and goes in the clean run, such as a count, may take other numbers in another order.
        shapes = {_NUMBER.sub(b"0", piece) for piece in passing - ends}
        if wrong := [piece for piece in strange if _NUMBER.sub(b"0", piece) not in shapes]:
            how = "more often than" if wrong[0] in ends else "although that is never"
            return Violation("neither-old-nor-new", f"{quoted(wrong[0])} is there, {how} in the clean run")
        return Inconclusive(
            f"--observe prints {quoted(next(iter(strange)))}, which depends on the writers' order. Leave that out."
        )

    def _sampled_counts(self, around: int) -> list[int]:
        return sorted(range(len(self._clean_acks) + 1), key=lambda count: abs(count - around))[:_SAMPLED_ACKS]

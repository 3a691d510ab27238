"""Judges what --observe prints when writers acknowledge in any order. observed.py decides when that is so.

No one state of the clean run is then the right one. Instead the output is taken apart into pieces. Those are its lines
or, if one of those holds several writes, the fields between commas and brackets, or else its words. It must hold that:

- each text that --ack has captured is there, as often as its write adds it;
- a write in flight is there as often, or not at all;
- what is there both before and after the clean run is there;
- a piece with such a text is as the clean run leaves it;
- nothing is there that the clean run never showed.
"""

import re
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from functools import lru_cache

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.history import Ack
from chaoskit.core.run import Expected
from chaoskit.core.timeline import quoted
from chaoskit.oracle.protocol import ACCEPTED, Outcome

# These find lines, fields and words.
_PIECES = tuple(map(re.compile, (rb"[^\r\n]+", rb"[^\s,;()\[\]{}](?:[^\n,;()\[\]{}]*[^\s,;()\[\]{}])?", rb"\w+")))
_NUMBER = re.compile(rb"[0-9]+")
_SAMPLED_ACKS = 32
NOTICE = (
    "the writers acknowledge in any order, so --observe is held to the captured texts, and to showing nothing that "
    "the clean run never did. The loss of a line that has no such text is seen only once all are acknowledged."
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
        fitting = (
            each for each in _PIECES if all(len(self._count_texts(piece)) <= 1 for piece in each.findall(result))
        )
        self._piece = next(fitting, _PIECES[-1])
        self._initial, self._result = self.pieces(initial), self.pieces(result)

    def _count_texts(self, output: bytes) -> Counter[bytes]:
        return Counter(self._pattern.findall(output))

    def pieces(self, output: bytes) -> Counter[bytes]:
        return Counter(self._piece.findall(output))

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
            pieces, acknowledged, expected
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

    def _judge_new_pieces(
        self, pieces: Counter[bytes], acknowledged: Counter[bytes], expected: Expected
    ) -> Outcome | None:
        """The clean run's states between its ends are asked for only if a piece is at neither end."""
        ends = self._initial | self._result
        if pieces <= ends:
            return None
        passing = Counter[bytes]()
        for count in self._sampled_counts(acknowledged.total()):
            passing |= self.pieces(expected.output(count)) - ends
        outcomes = [self._judge_new_piece(piece, passing, acknowledged) for piece in pieces - ends]
        objections = [outcome for outcome in outcomes if outcome is not ACCEPTED]
        return min(objections, key=lambda outcome: not isinstance(outcome, Violation), default=None)

    def _judge_new_piece(self, piece: bytes, passing: Collection[bytes], acknowledged: Container[bytes]) -> Outcome:
        """`passing` has the pieces that come and go in the clean run. The clean run may have the bug itself."""
        texts = self._count_texts(piece)
        if texts and piece in passing and any(text in acknowledged for text in texts):
            return Inconclusive(
                f"{quoted(piece)} is acknowledged, and the clean run changes it later. Either the program acknowledges "
                "before it has written all, or it updates its records, which only --verify can judge in any order."
            )
        if not texts and piece in passing and _NUMBER.search(piece):
            return ACCEPTED  # It is taken for a count.
        if not texts and any(_NUMBER.sub(b"0", piece) == _NUMBER.sub(b"0", other) for other in passing):
            return Inconclusive(
                f"{quoted(piece)} comes and goes. If it is a part of a write, that write is not atomic. If it is a "
                "count or the like, which depends on the writers' order, leave it out of --observe."
            )
        how = "more often than the clean run has it" if piece in self._result else "which the clean run does not leave"
        return Violation("neither-old-nor-new", f"{quoted(piece)} is there, {how}")

    def _sampled_counts(self, around: int) -> list[int]:
        return sorted(range(len(self._clean_acks) + 1), key=lambda count: abs(count - around))[:_SAMPLED_ACKS]

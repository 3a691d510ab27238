"""Looks for signs that the clean run has acknowledged data that was still in the program's own buffers.

This belongs to the calibrate stage. --observe learns what is right from the clean run, so it would learn that loss as
if it were right. A text that --ack captures is checked by the oracle, and needs none of this, unless
--observe has shown that text before.

An acknowledgement is idle if --observe shows nothing new at it. That may be harmless, as when one sync serves several
writes. So it casts doubt only if it looks like those that do show something, and nothing speaks for it.
"""

import re
from collections.abc import Iterable

from chaoskit.core.op import SYNCS, Flag, Op
from chaoskit.core.run import Expected
from chaoskit.core.timeline import quoted
from chaoskit.sweep.verify import VerifiedRun

_ADVICE = "Capture text in --ack that only this write adds, as in 'saved (\\w+)', or narrow it, or use --verify."


class EarlyAcks:
    """Acknowledgements are numbered from 1, and the last is the exit. The initial state has the number 0."""

    def __init__(self, clean: VerifiedRun, expected: Expected, ack_pattern: str) -> None:
        self._ops = clean.trace.ops
        self._expected = expected
        self._positions = [-1, *clean.history.acknowledged_at]
        self._captured = ["", *(ack.captured for ack in clean.history.acks)]
        self._exit = len(self._positions) - 1
        printed = clean.history.output.decode(errors="replace").splitlines()
        self._lines = ["", *filter(re.compile(ack_pattern).search, printed)]
        self._common_words = set.intersection(*map(_words, self._lines[1:])) if self._exit > 2 else set()

    def doubt(self, numbers: Iterable[int]) -> str:
        """Examines these acknowledgements. Gives the reason why the run can't be learned from, if there is one."""
        examined_up_to = 0
        for number in sorted({*numbers, self._exit - 1}):
            if not examined_up_to < number < self._exit:
                continue
            first, last = self._group_around(number)
            examined_up_to = last
            if early := self._early_one(first, last):
                return (
                    f"at acknowledgement {early}, {quoted(self._lines[early].encode())}, --observe does not show what "
                    f"it is for: the program may acknowledge before it writes. {_ADVICE}"
                )
        return ""

    def _group_around(self, number: int) -> tuple[int, int]:
        """Gives the first and the last of the acknowledgements around this one at which --observe prints the same."""
        first = last = number
        while first > 0 and self._is_idle(first):
            first -= 1
        while last < self._exit and self._is_idle(last + 1):
            last += 1
        return first, last

    def _is_idle(self, number: int) -> bool:
        if number < self._exit and not any(op.changes for op in self._work_for(number)):
            return True
        return self._expected.digest(number) == self._expected.digest(number - 1)

    def _work_for(self, number: int) -> list[Op]:
        return self._ops[self._positions[number - 1] + 1 : self._positions[number]]

    def _early_one(self, first: int, last: int) -> int | None:
        last_line = min(last, self._exit - 1)
        idle = [number for number in range(first + 1, last_line + 1) if not self._captures_news(number, first)]
        could_lag = bool(idle) or last == self._exit - 1
        is_unchecked = last < self._exit and not self._captures_news(last, first)
        if is_unchecked and self._shows_only_later(last, by_words=could_lag):
            return last
        if not idle or self._is_one_commit(first, last_line):
            return None
        if first == 0 and last >= self._exit - 1:
            return idle[0]
        productive = {_kind_of(self._lines[number]) for number in (first, last + 1) if 0 < number < self._exit}
        # If something new shows only after the last line, then each line may be one write ahead.
        may_be_ahead = not self._is_idle(self._exit)
        suspects = (each for each in idle if _kind_of(self._lines[each]) in productive)
        return next((each for each in suspects if may_be_ahead or not self._is_synced(each)), None)

    def _captures_news(self, number: int, first: int) -> bool:
        """Says whether the acknowledgement captures a text that was not shown before its group began at `first`."""
        captured = self._captured[number]
        return bool(captured) and captured.encode() not in self._expected.output(max(0, first - 1))

    def _shows_only_later(self, number: int, *, by_words: bool) -> bool:
        """Says whether the next observation completes half a line of this one, or first has the line's words."""
        now, later = self._expected.output(number), self._expected.output(number + 1)
        ends_in_a_line = self._expected.output(self._exit).endswith(b"\n")
        if now and not now.endswith(b"\n") and later.startswith(now) and ends_in_a_line:
            return True
        own_words = _words(self._lines[number]) - self._common_words
        return by_words and own_words.isdisjoint(_words_in(now)) and not own_words.isdisjoint(_words_in(later))

    def _is_one_commit(self, first: int, last: int) -> bool:
        """Says whether what is new at `first` serves the whole group: it has the last line's words, or a line each."""
        if first == 0:
            return False
        before, now = self._expected.output(first - 1), self._expected.output(first)
        own_words = _words(self._lines[last]) - self._common_words
        has_its_words = not own_words.isdisjoint(_words_in(now) - _words_in(before))
        return has_its_words or now.count(b"\n") - before.count(b"\n") > last - first

    def _is_synced(self, number: int) -> bool:
        """A step that has written and synced something may well have left the content as it was, like a compaction."""
        work = self._work_for(number)
        return any(op.changes for op in work) and any(op.kind in SYNCS or op.flags & Flag.SYNCED for op in work)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _words_in(output: bytes) -> set[str]:
    return _words(output.decode(errors="replace"))


def _kind_of(line: str) -> str:
    """Lines are alike if their first words are, but for any numbers."""
    first_word = re.search(r"\w+", line)
    return re.sub("[0-9]+", "0", first_word[0]) if first_word else ""

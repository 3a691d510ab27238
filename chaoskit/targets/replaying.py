"""Plays a failing round again: in shorter forms, to shrink it, and as the report holds it, for `repro`."""

import itertools
import re
from collections.abc import Sequence
from contextlib import suppress

from chaoskit.core.budget import Budget
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.story import Act, has_overlaps
from chaoskit.targets.playing import Failure, Play
from chaoskit.targets.stage import Stage
from chaoskit.workload.shrinking import shrink, with_a_race_held

_REPLAYS = 3  # A failure that depends on timing gets so many tries to recur.
_REPLAYS_OF_OVERLAPS = 20  # `repro` gives a story this many if its calls overlap, as far as a trial's time allows.
# A busy machine can cause these by itself, so they count only if they recur.
KINDS_TO_CONFIRM = ("hang", "recovery-failed")
_PLAIN_WORDS = re.compile(r"(?<![\w/.-])[A-Za-z]{2,}(?![\w/-])")  # These are no numbers, and no parts of a path.
_WORDS_IN_A_GROUP_KEY = 10


def failure_of(play: Play) -> Failure | None:
    try:
        play.run()
    except Failure as failure:
        return failure.with_traceback(None)
    return None


def group_of(violation: Violation) -> tuple[str, str]:
    """Recoveries that fail with other words fail for other reasons."""
    if violation.kind not in KINDS_TO_CONFIRM:
        return violation.kind, "a round"
    last_line = violation.detail.strip().rpartition("\n")[2]
    return violation.kind, " ".join(_PLAIN_WORDS.findall(last_line)[-_WORDS_IN_A_GROUP_KEY:])


def replay(stage: Stage, story: Sequence[Act]) -> tuple[Play, list[Failure]]:
    """Plays the story until it fails, or has had its tries."""
    tries = _REPLAYS_OF_OVERLAPS if has_overlaps(story) else _REPLAYS
    own_budget = Budget(stage.case_run.config.trial_timeout_s)
    for played in itertools.count(1):
        play = Play(stage, story)
        if failure := failure_of(play):
            return play, [failure]
        if played == tries or (played >= _REPLAYS and own_budget.is_spent):
            break
    return play, []


class Shrinker:
    """It never gives up a story that fails every time for a shorter one that has failed by luck."""

    def __init__(self, failure: Failure, stage: Stage) -> None:
        self.best = failure
        self.has_recurred = False
        self.is_done = False
        self._is_steady = False  # The best story has failed twice in a row, or has no calls that overlap.
        self._stage = stage
        self._group = group_of(failure.violation)
        self._own_budget = Budget(stage.case_run.config.trial_timeout_s)

    def run(self) -> None:
        found = self.best.acts
        self.has_recurred = any(map(self._still_fails, [*[found] * _REPLAYS, *with_a_race_held(found)]))
        if self.has_recurred:
            shrink(self.best.acts, self._stage.case_run.config.abilities, self._still_fails)
            self.is_done = True

    def _still_fails(self, acts: Sequence[Act]) -> Sequence[Act] | None:
        failure = self._same_failure(acts)
        if not failure:
            return None
        is_steady = not has_overlaps(failure.acts) or self._same_failure(failure.acts) is not None
        if self._is_steady and not is_steady:
            return None
        self.best, self._is_steady = failure, is_steady
        return failure.acts

    def _same_failure(self, acts: Sequence[Act]) -> Failure | None:
        self._own_budget.require_time()
        failure = None
        with suppress(Inconclusive):
            failure = failure_of(Play(self._stage, acts, is_excused=lambda other: group_of(other) != self._group))
        return failure if failure and group_of(failure.violation) == self._group else None

"""The crash states of a trace, in the order in which the search stage judges them.

They come in rounds, each of which takes some more states from every moment. So a small budget reaches all the
moments before it goes deep in one.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from chaoskit.core.result import Model
from chaoskit.core.trace import Trace
from chaoskit.crash.choices import choices
from chaoskit.crash.moments import Moment, follow
from chaoskit.crash.unsynced import Lost, Unsynced

# The first round takes this many choices at each moment. Each later one triples the total, within a limit.
_FIRST_ROUND_CHOICES = 5
_GROWTH = 3
_MAX_ROUND_CHOICES = 1000


@dataclass(frozen=True)
class CrashState:
    """One outcome of a power loss at `moment`. The directory that it leaves is `unsynced.tree(lost)`."""

    moment: Moment
    unsynced: Unsynced
    lost: Lost


class Exploration:
    """Yields crash states until there are no more, which may be never. The caller stops when it has had enough."""

    def __init__(self, trace: Trace, model: Model, groups: Sequence[Sequence[Moment]], seed: int) -> None:
        """The first round takes the `groups` of moments one after the other, so put the most urgent first."""
        self._trace = trace
        self._model = model
        self._groups = groups
        self._seed = seed
        self.open = {moment for group in groups for moment in group}  # These moments may have states still to come.
        self.rounds = 0  # This many rounds are complete.

    def __iter__(self) -> Iterator[CrashState]:
        groups = self._groups
        start, stop = 0, _FIRST_ROUND_CHOICES
        while self.open:
            for group in groups:
                yield from self._states(self.open.intersection(group), start, stop)
            self.rounds += 1
            groups = [list(self.open)]
            start, stop = stop, min(stop * _GROWTH, stop + _MAX_ROUND_CHOICES)

    def _states(self, moments: Iterable[Moment], start: int, stop: int) -> Iterator[CrashState]:
        """Yields the states of each moment's choices from number `start` up to `stop`.

        Each round follows the trace and makes the choices anew, so that nothing is kept in memory for each moment.
        """
        for moment, unsynced in follow(self._trace, self._model, moments):
            remaining = itertools.islice(choices(unsynced, f"{self._seed} {moment.done}"), start, None)
            of_this_round = itertools.islice(remaining, stop - start)
            distinct_losses = dict.fromkeys(map(unsynced.with_consequences, of_this_round))
            for lost in distinct_losses:
                yield CrashState(moment, unsynced, lost)
            if not unsynced.changes or next(remaining, None) is None:
                self.open.remove(moment)

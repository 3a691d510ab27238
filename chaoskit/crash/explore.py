"""The crash states of a trace, for the search stage to take in the order that it wants.

A moment's suspicious states are a few that aim at one sort of bug. Its other states come in rounds, each of which takes
some more, so that a small budget reaches all the moments before it goes deep in one.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from chaoskit.core.result import Model
from chaoskit.core.trace import Trace
from chaoskit.crash.aim import Suspicion
from chaoskit.crash.choices import LIKELIEST_COUNT, Choice, choices, suspicious_choices
from chaoskit.crash.moments import Moment, follow, point_before
from chaoskit.crash.unsynced import Lost, Unsynced

# Each round after the first triples the number of choices that a moment has had, within a limit.
_GROWTH = 3
_MAX_ROUND_CHOICES = 1000


@dataclass(frozen=True)
class CrashState:
    """One outcome of a power loss at `moment`. The directory that it leaves is `unsynced.tree(lost)`."""

    moment: Moment
    unsynced: Unsynced
    lost: Lost


class Exploration:
    """Each method follows the trace anew, so that no snapshot is kept in memory for each moment."""

    def __init__(self, trace: Trace, model: Model, seed: int) -> None:
        self.model = model
        self.suspected: set[Moment] = set()  # These moments have given all their suspicious states.
        self.taken: dict[Moment, int] = {}  # This counts the choices that each moment has given in whole rounds.
        self.exhausted: set[Moment] = set()  # These have no more states. Some moments never get here.
        self._trace = trace
        self._seed = seed

    def suspicious(self, suspicions: Mapping[Moment, Suspicion]) -> Iterator[CrashState]:
        for moment, unsynced in follow(self._trace, self.model, suspicions.keys() - self.suspected):
            yield from _states(moment, unsynced, self._suspicious_choices(moment, unsynced, suspicions[moment]))
            self.suspected.add(moment)

    def next_round(self, suspicions: Mapping[Moment, Suspicion]) -> Iterator[CrashState]:
        """Yields some more states of each moment. A first round has the suspicious ones too, if they are still due."""
        for moment, unsynced in follow(self._trace, self.model, suspicions.keys() - self.exhausted):
            if moment not in self.suspected:
                yield from _states(moment, unsynced, self._suspicious_choices(moment, unsynced, suspicions[moment]))
                self.suspected.add(moment)
            start = self.taken.get(moment, 0)
            stop = min(start * _GROWTH, start + _MAX_ROUND_CHOICES) or LIKELIEST_COUNT
            remaining = itertools.islice(choices(unsynced, f"{self._seed} {moment.done}"), start, None)
            yield from _states(moment, unsynced, itertools.islice(remaining, stop - start))
            self.taken[moment] = stop
            if not (unsynced.changes or unsynced.times) or (start and next(remaining, None) is None):
                self.exhausted.add(moment)

    def _suspicious_choices(self, moment: Moment, unsynced: Unsynced, suspicion: Suspicion) -> Iterator[Choice]:
        return suspicious_choices(unsynced, suspicion, point_before(self._trace.ops, moment.done - 1))


def _states(moment: Moment, unsynced: Unsynced, chosen: Iterable[Choice]) -> Iterator[CrashState]:
    return (CrashState(moment, unsynced, unsynced.with_consequences(choice)) for choice in chosen)

"""Makes a failing crash state as small as it goes: the fewest lost operations, at the earliest moment.

The explain stage does this before it names a cause. To restore a lost change means to let it survive after all.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from chaoskit.core.trace import Trace
from chaoskit.crash.explore import CrashState
from chaoskit.crash.moments import Moment, follow
from chaoskit.crash.unsynced import Change

# This says whether a state fails in the same way as the one that is being shrunk. It may run the user's checker.
Fails = Callable[[CrashState], bool]
_MAX_TRIES = 200
_MAX_SCANNED_MOMENTS = 40


class _Shrinker:
    """Holds the smallest failing state so far."""

    def __init__(self, state: CrashState, fails: Fails) -> None:
        self.state = state
        self._fails = fails
        self._tries = 0

    def restore(self, changes: Iterable[Change]) -> bool:
        """Restores these changes if the state then still fails, and says whether it has done so."""
        state = self.state
        lost = state.unsynced.with_consequences(state.lost.difference(changes))
        if lost == state.lost or self._tries == _MAX_TRIES:
            return False
        self._tries += 1
        candidate = CrashState(state.moment, state.unsynced, lost)
        if not self._fails(candidate):
            return False
        self.state = candidate
        return True

    def restore_longest_prefix(self, sequence: Sequence[Change]) -> None:
        """Restores as much of an ordered sequence as it can, short of all. It can come back only from the front."""
        lost = [change for change in sequence if change in self.state.lost]
        if len(lost) < 2:
            return
        # What was lost only as a consequence comes back too, unless it follows from what is still lost.
        consequences = self.state.lost.difference(self.state.unsynced.roots(self.state.lost), lost)
        for count in range(len(lost) - 1, 0, -1):
            if self.restore([*lost[:count], *consequences]):
                return

    def restore_in_halves(self, groups: Sequence[Sequence[Change]]) -> None:
        """Restores all the groups, or else what it can of the later half, and then of the earlier half."""
        if self.restore(change for group in groups for change in group) or len(groups) <= 1:
            return
        middle = len(groups) // 2
        self.restore_in_halves(groups[middle:])
        self.restore_in_halves(groups[:middle])

    def roots_by_operation(self) -> list[list[Change]]:
        groups: dict[int, list[Change]] = {}
        for change in self.state.unsynced.roots(self.state.lost):
            groups.setdefault(change.index, []).append(change)
        return list(groups.values())


def fewest_losses(state: CrashState, fails: Fails) -> CrashState:
    """Returns a state of the same moment that fails in the same way, and has lost as little as could be found."""
    unsynced = state.unsynced
    shrinker = _Shrinker(state, fails)
    shrinker.restore(unsynced.times)
    if not shrinker.restore(unsynced.changes):
        # The data is restored first. Restoring the names first could turn the failure of an unsynced directory into
        # that of another bug.
        data = [change for change in unsynced.changes if not change.is_metadata]
        if not shrinker.restore(data):
            shrinker.restore(unsynced.metadata)
    for sequence in unsynced.ordered_sequences:
        shrinker.restore_longest_prefix(sequence)
    shrinker.restore_in_halves(shrinker.roots_by_operation())
    return shrinker.state


def earliest(trace: Trace, state: CrashState, moments: Sequence[Moment], fails: Fails) -> CrashState:
    """Returns the state at the first of `moments` where the same losses do harm, or else `state` itself.

    The operation just before that moment is the one that relied on what is lost.
    """
    roots = state.unsynced.roots(state.lost)
    first_lost_index = roots[0].index if roots else state.moment.done
    candidates = [moment for moment in moments if first_lost_index < moment.done and moment < state.moment]
    best = state
    # Many moments are only sampled. The search is then repeated between the last that passed and the first that failed.
    while candidates:
        stride = math.ceil(len(candidates) / _MAX_SCANNED_MOMENTS)
        last_passed = Moment(0)
        for moment, unsynced in follow(trace, state.unsynced.model, candidates[::stride]):
            earlier = CrashState(moment, unsynced, unsynced.same_as(roots))
            if fails(earlier) and earlier.lost:
                best = earlier
                break
            last_passed = moment
        candidates = [moment for moment in candidates if last_passed < moment < best.moment]
    return best

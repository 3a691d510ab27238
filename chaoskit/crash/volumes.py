"""Applies a persistence model to each volume apart. The page cache and its sketch ask the model through this.

A volume is a disk of its own: its changes are in no order with those of another, and its syncs secure nothing there.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter

from chaoskit.core.op import NO_NODE, Flag, Kind, Op
from chaoskit.core.tree import Tree
from chaoskit.crash.persistence import PersistenceModel
from chaoskit.crash.unsynced import Change


def is_of_a_range(sync: Op) -> bool:
    return sync.kind in (Kind.MSYNC, Kind.WRITE)


def reaches(sync_of_all: Op, earlier: Op) -> bool:
    """`sync` writes out every volume, and `syncfs` only that of its node."""
    return sync_of_all.node == NO_NODE or sync_of_all.volume == earlier.volume


class Volumes:
    def __init__(self, initial: Tree, model: PersistenceModel) -> None:
        self.model = model
        self._are_several = bool(initial.volumes)

    def secures(self, sync: Op, *, is_of_directory: bool) -> Callable[[Op], bool]:
        """Gives the test for the earlier metadata operations that this sync secures by itself, besides any cuts."""
        if sync.kind is Kind.SYNC:
            rule: Callable[[Op, Op], bool] = reaches
        elif is_of_directory:
            rule = self.model.directory_sync_secures
        elif is_of_a_range(sync) and not sync.flags & Flag.WITH_METADATA:
            rule = self.model.range_sync_secures
        else:
            rule = self.model.file_sync_secures
            sync = replace(sync, kind=Kind.FSYNC) if is_of_a_range(sync) else sync
        return lambda earlier: rule(sync, earlier)

    def secured_along_with(self, secured: Sequence[Change], pending: Sequence[Change]) -> Sequence[Change]:
        if not self._are_several:
            return self.model.secured_along_with(secured, pending)
        pending_on = _by_volume(pending)
        parts = (self.model.secured_along_with(own, pending_on[volume]) for volume, own in _by_volume(secured).items())
        return sorted((change for part in parts for change in part), key=attrgetter("index"))

    def ordered_sequences(self, pending: Sequence[Change]) -> Sequence[Sequence[Change]]:
        if not self._are_several:
            return self.model.ordered_sequences(pending)
        return [sequence for own in _by_volume(pending).values() for sequence in self.model.ordered_sequences(own)]


def _by_volume(changes: Iterable[Change]) -> dict[int, list[Change]]:
    by_volume = defaultdict(list)
    for change in changes:
        by_volume[change.op.volume].append(change)
    return by_volume


def done_before(sync: Op, changes: Sequence[Change]) -> Sequence[Change]:
    """Leaves out the changes that were not done when the sync began."""
    if not sync.concurrent:
        return changes
    concurrent = set(map(id, sync.concurrent))
    return [change for change in changes if id(change.op) not in concurrent]

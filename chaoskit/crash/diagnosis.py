"""Finds the syncs that a shrunk crash state shows to be missing, and tests them by replaying the trace with them.

This is the last step of the explain stage. It words and groups findings, and never decides a verdict.
"""

import os
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from chaoskit.core.op import CHANGES_CONTENT, CHANGES_NAMES, NO_NODE, TWO_NAMES, Flag, Kind, Op
from chaoskit.core.trace import LONG_OPS, Trace
from chaoskit.core.tree import Tree
from chaoskit.crash.explore import CrashState
from chaoskit.crash.moments import Moment, unsynced_at
from chaoskit.crash.unsynced import Change
from chaoskit.oracle.causes import refers_to

# Each replay costs a pass over the trace, and a recovery. After so many, a sync is kept although it may be needless.
_MAX_REPLAYS = 40
_MAX_REPLAYS_OF_A_LONG_TRACE = 3
_MAX_TESTED_FILES = 12
IsHarmless = Callable[[Tree], bool]


@dataclass(frozen=True)
class MissingSync:
    """An fsync that the program should make, between the operations at the indexes `after` and `before`."""

    op: Op
    is_directory: bool
    after: int
    before: int

    def is_for(self, change: Change) -> bool:
        return change.index < self.before and _sync_of(change.effect).node == self.op.node


def cause_of_reordering(trace: Trace, lost: Op, arrived_at: int, whole: Tree) -> str:
    """Names the case in which a later operation has reached the disk without the one that it relies on.

    `whole` is the directory with both.
    """
    arrived = trace.ops[arrived_at]
    if lost.kind in CHANGES_NAMES:
        return "directory-not-synced"
    if publishes(arrived, lost):
        return "rename-before-sync"
    if arrived.node == lost.node:
        return "writes-reordered"
    if arrived.kind in (Kind.UNLINK, Kind.RMDIR) or (arrived.kind is Kind.TRUNCATE and arrived.length == 0):
        return "removed-before-synced"
    name = next((path for path, node in whole.walk() if node == lost.node), lost.path)
    return "reference-before-target" if refers_to(whole, arrived.node, name) else "writes-reordered"


def publishes(op: Op, earlier: Op) -> bool:
    """Says whether the operation gives the file that `earlier` has changed, or a directory above it, a new name."""
    is_of_it = op.node == earlier.node or earlier.path.startswith(f"{op.source}/")
    return op.kind in TWO_NAMES and not op.error and is_of_it


def is_one_write(ops: Sequence[Op], first: int, last: int) -> bool:
    """Says whether no sync fits between the two: they are parts of one call, or stores that were seen together."""
    same_file = ops[last].node == ops[first].node and ops[last].kind in CHANGES_CONTENT
    return last <= first or (same_file and all(op.flags & Flag.IMPLIED for op in ops[first + 1 : last + 1]))


def missing_syncs(
    trace: Trace, state: CrashState, before: int, is_harmless: IsHarmless, was_harmless: IsHarmless | None
) -> list[MissingSync]:
    """Gives the fewest and earliest syncs that make the operation at `before` safe, or none if no syncs do.

    The state shows one loss that does harm. The same operation may rely on further files, and on later writes to the
    same one. So everything of that sort is synced first, and then each sync is left out or moved up if it can be.
    `was_harmless` judges the state just before that operation. A file whose loss does harm there already is left out.
    """
    replay = _Replay(trace, state, before, is_harmless)
    if not replay.roots:
        return []
    if was_harmless and len(trace.ops) <= LONG_OPS:
        replay.leave_out_files_unless(was_harmless)
    by_node: dict[int, list[Change]] = {_sync_of(root.effect).node: [] for root in replay.roots}
    for change in filter(replay.is_suspect, sorted([*state.unsynced.changes, *replay.roots], key=lambda c: c.index)):
        by_node.setdefault(_sync_of(change.effect).node, []).append(change)
    syncs = [_sync_after(changes[-1], before) for changes in by_node.values()]
    if not replay.is_cured_by(syncs):
        return []
    syncs = _without_needless(syncs, syncs[1:], replay)
    if syncs[1:]:
        syncs = _without_needless(syncs, syncs[:1], replay)
    for position, sync in enumerate(syncs):
        last_root = max((root.index for root in replay.roots if sync.is_for(root)), default=0)
        places = list({each.index: each for each in by_node[sync.op.node] if each.index >= last_root}.values())

        def is_late_enough(change: Change, position: int = position) -> bool:
            return replay.is_cured_by([*syncs[:position], _sync_after(change, before), *syncs[position + 1 :]])

        first = bisect_left(places, True, hi=len(places) - 1, key=is_late_enough)
        syncs[position] = _sync_after(places[first], before)
    return syncs


def _without_needless(
    syncs: list[MissingSync], doubtful: Sequence[MissingSync], replay: "_Replay"
) -> list[MissingSync]:
    """Leaves out all the doubtful ones, or else what it can of each half."""
    others = [sync for sync in syncs if sync not in doubtful]
    if not doubtful or replay.is_cured_by(others):
        return others
    if len(doubtful) == 1 or replay.is_spent:
        return syncs
    middle = len(doubtful) // 2
    return _without_needless(_without_needless(syncs, doubtful[middle:], replay), doubtful[:middle], replay)


class _Replay:
    """Follows the trace with syncs added, and cuts the power at the same moment."""

    def __init__(self, trace: Trace, state: CrashState, before: int, is_harmless: IsHarmless) -> None:
        self.roots = [root for root in state.unsynced.roots(state.lost) if root.index < before]
        self._trace = trace
        self._state = state
        self._before = before
        self._is_harmless = is_harmless
        self._replays_left = _MAX_REPLAYS_OF_A_LONG_TRACE if len(trace.ops) > LONG_OPS else _MAX_REPLAYS
        self._loses_names = any(root.op.kind in CHANGES_NAMES for root in self.roots)
        self._left_out: set[int] = set()
        self._last_renamed_at = {op.node: at for at, op in enumerate(trace.ops[:before]) if op.kind in TWO_NAMES}
        self._files = {root.op.node for root in self.roots if root.op.kind not in CHANGES_NAMES}

    @property
    def is_spent(self) -> bool:
        return self._replays_left == 0

    def leave_out_files_unless(self, was_harmless: IsHarmless) -> None:
        others = {change.op.node for change in self._state.unsynced.changes if self.is_suspect(change)} - self._files
        if self._loses_names or not 0 < len(others) <= _MAX_TESTED_FILES:
            return
        earlier = unsynced_at(self._trace, self._state.unsynced.model, Moment(self._before))
        for node in others if was_harmless(earlier.tree(frozenset())) else ():
            data = (change for change in earlier.by_file.get(node, ()) if not change.is_metadata)
            if not was_harmless(earlier.tree(earlier.with_consequences(data))):
                self._left_out.add(node)

    def is_suspect(self, change: Change) -> bool:
        """Names and data are kept apart, since to leave out the sync of a directory is a mistake of its own."""
        if change.op.kind in CHANGES_NAMES:
            is_of_the_sort = self._loses_names
        else:
            is_other_data = bool(self._files) and not change.is_metadata and not self._was_published(change)
            is_of_the_sort = change.op.node in self._files or (is_other_data and change.op.node not in self._left_out)
        return is_of_the_sort and change.index < self._before

    def _was_published(self, change: Change) -> bool:
        """A file that was renamed earlier needs its sync before that, and has a finding of its own."""
        return self._last_renamed_at.get(change.op.node, -1) > change.index

    def is_cured_by(self, syncs: Sequence[MissingSync]) -> bool:
        """Says whether no harm is done by the loss of the suspect changes that these syncs leave unsynced."""
        if self.is_spent:
            return False
        self._replays_left -= 1
        moment, ops = self._state.moment, self._trace.ops[: self._state.moment.done]
        origins = list(range(len(ops)))  # This has the index in the real trace of each operation in the mended one.
        for sync in sorted(syncs, key=lambda each: -each.after):
            place = next(at for at in range(sync.after + 1, sync.before + 1) if at == sync.before or ops[at].is_point)
            ops.insert(place, sync.op)
            origins.insert(place, sync.after)
        mended = replace(self._trace, ops=ops)
        unsynced = unsynced_at(mended, self._state.unsynced.model, Moment(len(ops), moment.returned))
        times = (time for time in unsynced.times if any(time.op is root.op for root in self.roots))
        lost = [
            change
            for change in (*unsynced.changes, *times)
            if self.is_suspect(Change(origins[change.index], change.part, change.number, change.op))
        ]
        # To lose all may take the rename along, and so hide what the loss of only some would do.
        data = [change for change in lost if not change.is_metadata]
        last = [change for change in data or lost if change.index == (data or lost)[-1].index]
        losses = dict.fromkeys(map(unsynced.with_consequences, (lost, data, last)))
        return all(self._is_harmless(unsynced.tree(each)) for each in losses)


def _sync_after(change: Change, before: int) -> MissingSync:
    return MissingSync(_sync_of(change.effect), change.op.kind in CHANGES_NAMES, change.index, before)


def _sync_of(op: Op) -> Op:
    """Gives the fsync that secures an operation. For a rename to the outside, it is of the directory that was left."""
    if op.kind not in CHANGES_NAMES:
        return Op(Kind.FSYNC, op.path, op.node, volume=op.volume)
    path = op.source if op.parent == NO_NODE else op.path
    return Op(Kind.FSYNC, os.path.dirname(path) or ".", op.parent or op.source_parent, volume=op.volume)

"""Names the cause that a shrunk crash state shows, and the syncs that would rule the state out.

This is the last step of the explain stage. It words and groups findings, and never decides a verdict.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from chaoskit.core.op import CHANGES_CONTENT, CHANGES_NAMES, NO_NODE, SYNCS, TWO_NAMES, Flag, Kind, Op
from chaoskit.core.trace import Trace
from chaoskit.crash.explore import CrashState
from chaoskit.crash.moments import Moment, unsynced_at
from chaoskit.crash.unsynced import Change, Part


@dataclass(frozen=True)
class MissingSync:
    """An fsync that the program should make, between the operations at the indexes `after` and `before`."""

    op: Op
    is_directory: bool
    after: int
    before: int


@dataclass(frozen=True)
class Diagnosis:
    """Why a crash state fails."""

    cause: str  # This is a key of `chaoskit.core.result.CAUSES`.
    path: str
    lost_at: int  # This is the index of the lost operation that is most to blame.
    needed_at: int | None = None  # This is the index of the operation that relied on it. A torn write has none.
    syncs: tuple[MissingSync, ...] = ()  # These have been tried on the trace, and rule the state out.


def diagnose(trace: Trace, state: CrashState, needed_at: int, by_ack: bool) -> Diagnosis:
    """`state` has lost something, and that does harm from the operation at `needed_at` on.

    `by_ack` says that this operation is an acknowledgement, and not a change to the directory.
    """
    roots = state.unsynced.roots(state.lost)
    blamed = roots[0]
    if needed_at <= blamed.index or (not by_ack and _is_one_write(trace.ops, blamed.index, needed_at)):
        return Diagnosis(_cause_of_torn_write(trace, state, blamed), blamed.op.path, blamed.index)
    syncs = tuple(_syncs_for([change for change in roots if change.index < needed_at], needed_at))
    if not rules_out(trace, state, syncs):
        syncs = ()
    if blamed.op.kind in CHANGES_NAMES:
        return Diagnosis("directory-not-synced", _directory_of(blamed.op), blamed.index, needed_at, syncs)
    cause = "ack-before-sync" if by_ack else _cause_of_reordering(blamed.op, trace.ops[needed_at])
    return Diagnosis(cause, blamed.op.path, blamed.index, needed_at, syncs)


def _is_one_write(ops: Sequence[Op], first: int, last: int) -> bool:
    """Says whether no sync fits between the two: they are parts of one call, or stores that were seen together."""
    same_file = ops[last].node == ops[first].node and ops[last].kind in CHANGES_CONTENT
    return same_file and all(op.flags & Flag.IMPLIED for op in ops[first + 1 : last + 1])


def _cause_of_torn_write(trace: Trace, state: CrashState, torn: Change) -> str:
    """Tells apart damage to old content, a bad tail on a file that was in use, and a new file that is incomplete."""
    op = torn.op
    earlier_ops = trace.ops[: torn.index]
    size_before = trace.initial.after(earlier_ops).content(op.node).size
    has_pending_cut = any(change.part is Part.CUT for change in state.unsynced.by_file.get(op.node, ()))
    if op.offset < size_before or op.kind is Kind.TRUNCATE or has_pending_cut:
        return "overwrite-in-place"
    was_synced = any(earlier.kind in SYNCS and earlier.node == op.node for earlier in earlier_ops)
    was_in_use = size_before > 0 or was_synced or op.node in trace.initial.bodies
    return "torn-append" if was_in_use else "partial-file"


def _cause_of_reordering(lost: Op, arrived: Op) -> str:
    """Names the case in which a later operation has reached the disk without the one that it relies on."""
    same_file = arrived.node == lost.node
    if arrived.kind in TWO_NAMES and (same_file or lost.path.startswith(f"{arrived.source}/")):
        return "rename-before-sync"
    return "writes-reordered" if same_file else "files-change-together"


def _directory_of(op: Op) -> str:
    """Returns the directory to sync for a name operation. For a rename to the outside, it is the one that was left."""
    path = op.source if op.parent == NO_NODE else op.path
    return os.path.dirname(path) or "."


def _syncs_for(roots: Sequence[Change], before: int) -> list[MissingSync]:
    """Proposes one fsync for each file or directory that has lost something, after the last thing that it has lost."""
    by_node: dict[int, MissingSync] = {}
    for change in roots:
        op = change.op
        is_directory = op.kind in CHANGES_NAMES
        if is_directory:
            sync = Op(Kind.FSYNC, _directory_of(op), op.parent or op.source_parent)
        else:
            sync = Op(Kind.FSYNC, op.path, op.node)
        by_node[sync.node] = MissingSync(sync, is_directory, change.index, before)
    return list(by_node.values())


def rules_out(trace: Trace, state: CrashState, syncs: Sequence[MissingSync]) -> bool:
    """Says whether the trace, with these syncs added, can no longer lose any of the changes that they are for."""
    if not syncs:
        return False
    before = syncs[0].before
    mended = replace(trace, ops=[*trace.ops[:before], *(sync.op for sync in syncs), *trace.ops[before:]])
    same_moment = Moment(state.moment.done + len(syncs), state.moment.returned)
    unsynced = unsynced_at(mended, state.unsynced.model, same_moment)
    return not unsynced.same_as(change for change in state.unsynced.roots(state.lost) if change.index < before)

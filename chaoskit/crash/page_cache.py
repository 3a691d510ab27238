"""Follows a trace as the kernel's page cache would, and keeps track of what a power loss could still undo.

The search stage builds its crash states from what this says is unsynced. The persistence model decides what becomes
of names, modes and cuts (truncates that shrink a file). File data behaves alike in every model:

- A file's fsync or fdatasync makes its data, its size and its cuts durable. `sync` makes everything durable.
- An O_SYNC write or an msync covers its own range, the size that reaches it, and the cuts that are in its way.
- Otherwise each block holds any version that it has had, independently, and the size is any that it has had, or
  a block boundary or the end of an fallocate between. Bytes that never arrived are zeros.
- The tail of a truncated file's last block is zeroed like any write to it, before or after the cut.

With `failed_syncs_lose_data`, the dirty blocks of a sync that was made to fail never reach the disk, unless they
are written again.
"""

from collections.abc import Sequence

from chaoskit.core.op import CHANGES_CONTENT, MAKES_NODE, SYNCS, Flag, Kind, Op
from chaoskit.core.result import Model
from chaoskit.core.tree import Tree
from chaoskit.crash import file_changes
from chaoskit.crash.models import model_named
from chaoskit.crash.persistence import entries_changed_by
from chaoskit.crash.unsynced import Change, Part, Unsynced, drop_pages_past, page_end

# Once a file has more pending changes than this, only some of the versions that it has had are kept and tried.
_MAX_PENDING = 20_000


class PageCache:
    """Call `begin` and then `finish` for each operation in turn, and `unsynced` wherever the power is to go."""

    def __init__(self, initial: Tree, model: Model) -> None:
        self._model = model
        self._persistence = model_named(model.name)
        self._live = initial.copy()  # This is the directory as the program sees it.
        self._durable = initial.copy()
        # The next three become the fields of `Unsynced` that have the same names, and are explained there.
        self._durable_sizes: dict[int, int] = {}
        self._metadata: list[Change] = []
        self._by_file: dict[int, list[Change]] = {}
        self._count_after_thinning: dict[int, int] = {}
        self._generation = 0

    def unsynced(self) -> Unsynced:
        """Takes a snapshot. It leaves out the files that have no name in any crash state."""
        directories = (body for body in self._durable.bodies.values() if isinstance(body, dict))
        named = {node for entries in directories for node in entries.values()}
        named.update(change.op.node for change in self._metadata)
        metadata = tuple(self._metadata)
        return Unsynced(
            model=self._model,
            generation=self._generation,
            durable=self._durable.copy(),
            durable_sizes=dict(self._durable_sizes),
            metadata=metadata,
            by_file={node: tuple(changes) for node, changes in self._by_file.items() if changes and node in named},
            ordered_sequences=self._persistence.ordered_sequences(metadata),
            lost_cut_hides_later_writes=self._persistence.lost_cut_hides_later_writes,
        )

    def begin(self, index: int, op: Op) -> None:
        """Notes that the operation has made its changes in memory, and has not returned yet."""
        if not op.changes:
            return
        if op.kind in CHANGES_CONTENT:
            self._change_content(index, op)
            return
        self._live.apply(op)
        if op.kind in MAKES_NODE:
            self._durable.make_node(op)  # The node shows in no state until a name for it survives.
        if op.kind in MAKES_NODE and op.flags & Flag.IMPLIED:
            self._durable.apply(op)  # It was made outside the directory, and a later operation will bring it in.
            self._generation += 1
        else:
            self._metadata.append(Change(index, Part.NAME, 0, op))

    def finish(self, op: Op) -> None:
        """Notes that the operation has returned. If it is a sync, what it covers is durable from now on."""
        if op.kind in SYNCS or op.flags & Flag.SYNCED:
            self._generation += 1
        if op.error:
            if op.kind in SYNCS and op.flags & Flag.FAULTED and self._model.failed_syncs_lose_data:
                self._forget_dirty_blocks(op)
        elif op.kind is Kind.SYNC:
            self._sync_everything()
        elif op.kind is Kind.MSYNC or (op.kind is Kind.WRITE and op.flags & Flag.SYNCED):
            self._sync_range(op)
        elif op.kind in SYNCS and isinstance(self._live.bodies.get(op.node), dict):
            self._sync_directory(op)
        elif op.kind in SYNCS:
            self._sync_file(op)

    def _change_content(self, index: int, op: Op) -> None:
        content = self._live.content(op.node)
        old_size = content.size
        self._durable_sizes.setdefault(op.node, old_size)
        content.apply(op)
        pending = self._by_file.setdefault(op.node, [])
        # Thinning takes a pass over the changes, so it is not repeated until their number has doubled.
        if len(pending) > _MAX_PENDING and len(pending) > 2 * self._count_after_thinning.get(op.node, 0):
            pending[:] = file_changes.thinned(pending)
            self._count_after_thinning[op.node] = len(pending)
        changes = file_changes.changes_made_by(index, op, content, old_size, self._model.block_bytes)
        pending += changes
        if content.size < old_size:
            self._metadata += [change for change in changes if change.part is Part.CUT]
        elif op.kind is Kind.FALLOCATE and content.size == old_size and not op.flags & Flag.KEEP_SIZE:
            # ext4 records the end of an fallocate as the size at once, although the file in memory is already longer.
            file_changes.insert_size(pending, self._durable_sizes[op.node], op.offset + op.length)

    def _forget_dirty_blocks(self, sync: Op) -> None:
        """Linux marks a page clean when its write-back fails, so no later sync writes it."""
        self._by_file[sync.node] = [
            change
            for change in self._by_file.get(sync.node, [])
            if not file_changes.is_written_back_by(sync, change, self._model.block_bytes)
        ]

    def _sync_everything(self) -> None:
        self._secure_metadata(self._metadata)
        for node in list(self._by_file):
            self._secure_data(node)

    def _sync_directory(self, sync: Op) -> None:
        secures = self._persistence.directory_sync_secures
        self._secure_metadata([change for change in self._metadata if secures(sync, change.op)])

    def _sync_file(self, sync: Op) -> None:
        secures = self._persistence.file_sync_secures
        covered = [
            change
            for change in self._metadata
            if (change.op.node == sync.node and change.part is Part.CUT) or secures(sync, change.op)
        ]
        self._secure_metadata(covered)
        self._secure_data(sync.node)

    def _sync_range(self, sync: Op) -> None:
        end = min(file_changes.range_end(sync), self._live.content(sync.node).size)
        # A cut below the end of the range is in the way: if it arrived later, it would take synced bytes with it.
        cuts = [change for change in self._by_file.get(sync.node, []) if change.part is Part.CUT]
        last_in_the_way = max((cut.index for cut in cuts if cut.number < end), default=-1)
        secures = self._persistence.range_sync_secures
        covered = [
            change
            for change in self._metadata
            if (change.index <= last_in_the_way and change.op.node == sync.node and change.part is Part.CUT)
            or secures(sync, change.op)
        ]
        self._secure_metadata(covered)
        if self._by_file.get(sync.node):
            self._secure_data_in_range(sync, end)

    def _secure_metadata(self, covered: Sequence[Change]) -> None:
        """Makes these pending metadata changes durable, with all that cannot stay behind when they go to disk."""
        if not covered:
            return
        secured = self._persistence.secured_along_with(covered, self._metadata)
        is_prefix = secured[-1] is self._metadata[len(secured) - 1]
        if is_prefix:
            self._metadata = self._metadata[len(secured) :]
        else:
            secured, self._metadata = _split_off_with_predecessors(secured, self._metadata)
        for change in secured:
            if change.part is Part.CUT:
                self._secure_cut(change)
            else:
                self._durable.apply(change.op)

    def _secure_cut(self, cut: Change) -> None:
        """What was pending before the cut may still arrive, but only in the pages that the cut leaves."""
        node = cut.op.node
        pending = self._by_file[node]
        at = pending.index(cut)
        drop_pages_past(self._durable.content(node), cut.number)
        self._durable_sizes[node] = cut.number
        freed_from = page_end(cut.number)
        earlier = [change for change in pending[:at] if change.part is Part.BLOCK and change.number < freed_from]
        self._leave_pending(node, earlier + pending[at + 1 :])

    def _secure_data(self, node: int) -> None:
        """Makes all the blocks of a file durable, and its present size."""
        content = self._durable.content(node)
        for change in self._by_file.pop(node, []):
            if change.part is Part.BLOCK:
                change.write_to(content, self._model.block_bytes)
        self._durable_sizes[node] = self._live.content(node).size
        content.resize(self._durable_sizes[node])

    def _secure_data_in_range(self, sync: Op, end: int) -> None:
        """Makes durable the blocks of a file that the sync covers, and the size that reaches them."""
        node = sync.node
        size = file_changes.size_after_range_sync(self._by_file[node], self._durable_sizes[node], end)
        self._durable_sizes[node] = size
        still_pending = []
        follows_a_cut = False
        for change in self._by_file[node]:
            if change.part is Part.CUT:
                follows_a_cut = True
            if file_changes.is_written_back_by(sync, change, self._model.block_bytes):
                change.write_to(self._durable.content(node), self._model.block_bytes)
            # A size up to the durable one is done with, unless a pending cut may make the file shorter again.
            elif change.part is not Part.SIZE or change.number > size or follows_a_cut:
                still_pending.append(change)
        self._leave_pending(node, still_pending)

    def _leave_pending(self, node: int, pending: list[Change]) -> None:
        """Sets a file's pending changes. A state takes a file without any as it is, so that gets its size here."""
        self._by_file[node] = pending
        if not pending:
            self._durable.content(node).resize(self._durable_sizes[node])


def _split_off_with_predecessors(
    secured: Sequence[Change], pending: Sequence[Change]
) -> tuple[list[Change], list[Change]]:
    """Splits `pending` into what becomes durable and what stays pending.

    A state applies the pending changes on top of the durable ones. So in every model a durable change takes along
    the earlier ones that would otherwise undo it: those to the same directory entry, and the cuts of the same file.
    For example, when a rename across directories is synced, that settles what had happened to both its names.
    """
    secured_indexes = {change.index for change in secured}
    settled_entries: set[tuple[int, str]] = set()
    settled_files: set[int] = set()
    durable, still_pending = [], []
    for change in reversed(pending):
        is_cut = change.part is Part.CUT
        entries = entries_changed_by(change.op)
        is_predecessor = change.op.node in settled_files if is_cut else not settled_entries.isdisjoint(entries)
        if change.index in secured_indexes or is_predecessor:
            durable.append(change)
            settled_entries |= entries
            if is_cut:
                settled_files.add(change.op.node)
        else:
            still_pending.append(change)
    return durable[::-1], still_pending[::-1]

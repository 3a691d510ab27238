"""Follows a trace as the kernel's page cache would, and keeps track of what a power loss could still undo.

The search stage builds its crash states from what this says is unsynced. The persistence model decides what becomes
of names, attributes and cuts (truncates that shrink a file). File data behaves alike in every model:

- A file's fsync or fdatasync makes its data, its size and its cuts durable. `sync` makes everything durable.
- A sync secures only what was done before it began, and only once it has returned.
- A file's time is secured by its fsync, along with a size that the file has reached since, and with later metadata.
- An O_SYNC write or an msync covers its own range, the size that reaches it, and the cuts that are in its way.
- Otherwise each block holds any version that it has had, independently, and the size is any that it has had, or
  a block boundary or the end of an fallocate between. Bytes that never arrived are zeros.
- The tail of a truncated file's last block is zeroed like any write to it, before or after the cut.

With `failed_syncs_lose_data`, the dirty blocks of a sync that was made to fail never reach the disk, unless they
are written again.
"""

import math
from collections.abc import Sequence
from operator import attrgetter

from chaoskit.core.content import Content
from chaoskit.core.op import CHANGES_CONTENT, MAKES_NODE, ROOT_NODE, SYNCS, Flag, Kind, Op
from chaoskit.core.result import Model
from chaoskit.core.tree import Body, Tree
from chaoskit.crash import file_changes, tree_log
from chaoskit.crash.models import model_named
from chaoskit.crash.persistence import entries_changed_by
from chaoskit.crash.times import PendingTimes
from chaoskit.crash.unsynced import Change, Part, Unsynced, apply_in_order, drop_pages_past, page_end
from chaoskit.crash.volumes import Volumes, done_before, is_of_a_range, reaches

# Once a file has more pending changes than this, only some of the versions that it has had are kept and tried.
_MAX_PENDING = 20_000


class PageCache:
    """Call `begin` and then `finish` for each operation in turn, and `unsynced` wherever the power is to go."""

    def __init__(self, initial: Tree, model: Model) -> None:
        self._model = model
        self._volumes = Volumes(initial, model_named(model.name))
        self._live = initial.copy()  # This is the directory as the program sees it.
        self._durable = initial.copy()
        self._log = tree_log.TreeLog(self._live, self._durable) if self._volumes.model.has_a_log else None
        # The next four become the fields of `Unsynced` that have the same names, and are explained there.
        self._durable_sizes: dict[int, int] = {}
        self._metadata: list[Change] = []
        self._by_file: dict[int, list[Change]] = {}
        self._times = PendingTimes()
        self._count_after_thinning: dict[int, int] = {}
        self._generation = 0

    def unsynced(self) -> Unsynced:
        """Takes a snapshot. It leaves out the files that have no name in any crash state."""
        directories = (body for body in self._durable.bodies.values() if isinstance(body, dict))
        named = {node for entries in directories for node in entries.values()}
        named.update(change.effect.node for change in self._metadata)
        metadata = tuple(self._metadata)
        return Unsynced(
            model=self._model,
            generation=self._generation,
            durable=self._durable.copy(),
            durable_sizes=dict(self._durable_sizes),
            metadata=metadata,
            by_file={node: tuple(changes) for node, changes in self._by_file.items() if changes and node in named},
            times=tuple(time for time in self._times.snapshot() if time.op.node in named),
            ordered_sequences=self._volumes.ordered_sequences(metadata),
            lost_cut_hides_later_writes=self._volumes.model.lost_cut_hides_later_writes,
            orders_times=self._log is None,
        )

    def adopt(self, node: int, body: Body) -> None:
        """Adds a file or a directory that is on disk as it is. A live mount learns of each only as it is used.

        It gets its number for a name, since a snapshot leaves out what has none.
        """
        self._live.bodies[node] = body.copy() if isinstance(body, Content) else body
        self._durable.bodies[node] = body.copy() if isinstance(body, Content) else body
        self._durable.entries(ROOT_NODE)[str(node)] = node

    def forget(self, node: int) -> None:
        """Drops what is known of a node's content, and all that is pending for that."""
        for tree in (self._live, self._durable):
            for table in (tree.bodies, tree.modes, tree.attributes, tree.stamps):
                table.pop(node, None)
        self._durable.entries(ROOT_NODE).pop(str(node), None)
        self._durable_sizes.pop(node, None)
        self._by_file.pop(node, None)
        self._metadata = [each for each in self._metadata if each.part is not Part.CUT or each.op.node != node]

    def has_pending_content(self, node: int) -> bool:
        return bool(self._by_file.get(node))

    @property
    def oldest_pending_metadata(self) -> float:
        """This is the index of an operation, or infinity."""
        return self._metadata[0].index if self._metadata else math.inf

    def begin(self, index: int, op: Op) -> None:
        """Notes that the operation has made its changes in memory, and has not returned yet."""
        if not op.changes:
            return
        if op.kind in CHANGES_CONTENT:
            self._change_content(index, op)
            return
        changes = self._log.changes_made_by(index, op) if self._log else [Change(index, Part.NAME, 0, op)]
        self._live.apply(op)
        if op.kind in MAKES_NODE:
            self._durable.make_node(op)  # The node shows in no state until a name for it survives.
        if op.kind in MAKES_NODE and op.flags & Flag.IMPLIED:
            self._durable.apply(op)  # It was made outside the directory, and a later operation will bring it in.
            self._generation += 1
        else:
            self._metadata += changes
            self._times.note_metadata_change()

    def finish(self, op: Op) -> None:
        """Notes that the operation has returned. If it is a sync, what it covers is durable from now on."""
        if op.kind in SYNCS or op.flags & Flag.SYNCED:
            self._generation += 1
        if self._log and not op.error:
            self._log.note(op)
        if op.error:
            if op.is_failed_sync and self._model.failed_syncs_lose_data:
                self._forget_dirty_blocks(op)
        elif op.kind is Kind.SYNC:
            self._sync_everything(op)
        elif op.kind in SYNCS and isinstance(self._live.bodies.get(op.node), dict):
            secures = self._volumes.secures(op, is_of_directory=True)
            covered = [change for change in done_before(op, self._metadata) if secures(change.effect)]
            self._secure_metadata(covered, op)
        elif op.kind in SYNCS or op.flags & Flag.SYNCED:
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
            self._times.note_metadata_change()
            self._times.note_write(index, op)
            self._times.note_metadata_change()
            return
        self._times.note_write(index, op)
        if op.kind is Kind.FALLOCATE and content.size == old_size and not op.flags & Flag.KEEP_SIZE:
            # ext4 records the end of an fallocate as the size at once, although the file in memory is already longer.
            file_changes.insert_size(pending, self._durable_sizes[op.node], op.offset + op.length)

    def _forget_dirty_blocks(self, sync: Op) -> None:
        """Linux marks a page clean when its write-back fails, so no later sync writes it."""
        pending = self._by_file.get(sync.node, [])
        block_bytes = self._model.block_bytes
        written = {
            each for each in done_before(sync, pending) if file_changes.is_written_back_by(sync, each, block_bytes)
        }
        self._by_file[sync.node] = [change for change in pending if change not in written]

    def _sync_everything(self, sync: Op) -> None:
        self._secure_metadata([change for change in done_before(sync, self._metadata) if reaches(sync, change.op)])
        for node, pending in list(self._by_file.items()):
            # A file has no pending change here if a failed sync has made it forget them all.
            if not pending or reaches(sync, pending[0].op):
                self._secure_data(sync, node)
        self._secure_times([time for time in done_before(sync, self._times.snapshot()) if reaches(sync, time.op)])

    def _sync_file(self, sync: Op) -> None:
        """Carries out a sync of a file, or of a range of it."""
        node = sync.node
        end = min(file_changes.range_end(sync), self._live.content(node).size) if is_of_a_range(sync) else math.inf
        # A cut below the end of the range is in the way: if it arrived later, it would take synced bytes with it.
        candidates = done_before(sync, self._metadata)
        cuts = [change for change in candidates if change.part is Part.CUT and change.op.node == node]
        last_in_the_way = max((cut.index for cut in cuts if cut.number < end), default=-1)
        in_the_way = {cut for cut in cuts if cut.index <= last_in_the_way}
        secures = self._volumes.secures(sync, is_of_directory=False)
        self._secure_metadata([change for change in candidates if change in in_the_way or secures(change.op)], sync)

        sizes = {change for change in self._by_file.get(node, ()) if change.part is Part.SIZE}
        if not is_of_a_range(sync):
            self._secure_data(sync, node)
        elif self._by_file.get(node):
            self._secure_data_in_range(sync, int(end))
        times = [time for time in done_before(sync, self._times.snapshot()) if time.op.node == node]
        if sync.kind is not Kind.FSYNC and not sync.flags & Flag.WITH_METADATA:
            # The size may have been on disk already, so it vouches for no time that the file was given after it.
            last_size = max((size.index for size in sizes.difference(self._by_file.get(node, ()))), default=-1)
            times = [time for time in times if time.index <= last_size]
        self._secure_times(times)

    def _secure_times(self, times: Sequence[Change]) -> None:
        """An earlier call that has set the same file's time is secured too, since it would otherwise undo this one."""
        if not times:
            return
        latest = {time.op.node: time.index for time in times}
        self._secure_metadata(
            [each for each in self._metadata if each.op.kind is Kind.UTIME and each.index < latest.get(each.op.node, 0)]
        )
        apply_in_order(self._durable, (), self._times.take(set(times).__contains__))

    def _secure_metadata(self, covered: Sequence[Change], by: Op | None = None) -> None:
        """Makes these pending metadata changes durable, with all that cannot stay behind when they go to disk.

        They are secured `by` the sync of one file or directory, if one is given.
        """
        only = self._log.entries_settled_by(by, covered) if self._log and by else None
        covered = covered if only is None else tree_log.among(covered, only)
        if not covered:
            return
        secured = self._volumes.secured_along_with(covered, self._metadata)
        if self._log:
            secured, self._metadata = tree_log.split_off(secured, self._metadata, only)
            last_set = {change.op.node: change.index for change in secured if change.op.kind is Kind.UTIME}
            times = self._times.take(lambda time: time.index <= last_set.get(time.op.node, -1))
        else:
            is_prefix = secured[-1] is self._metadata[len(secured) - 1]
            if is_prefix:
                self._metadata = self._metadata[len(secured) :]
            else:
                secured, self._metadata = _split_off_with_predecessors(secured, self._metadata)
            last_secured = {change.op.volume: change.index for change in secured}
            times = self._times.take(lambda time: time.index <= last_secured.get(time.op.volume, -1))
        apply_in_order(self._durable, (change for change in secured if change.part is Part.NAME), times)
        for change in secured:
            if change.part is Part.CUT:
                self._secure_cut(change)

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

    def _secure_data(self, sync: Op, node: int) -> None:
        """Makes durable the blocks and the size that a file had when the sync began."""
        covered, later = file_changes.split_at_start_of(sync, self._by_file.pop(node, []))
        if not covered and not later and node not in self._durable_sizes:
            return
        content = self._durable.content(node)
        for change in covered:
            if change.part is Part.BLOCK:
                change.write_to(content, self._model.block_bytes)
            else:
                self._durable_sizes[node] = change.number
        self._leave_pending(node, later)

    def _secure_data_in_range(self, sync: Op, end: int) -> None:
        """Makes durable the blocks of a file that the sync covers, and the size that reaches them."""
        node = sync.node
        covered, later = file_changes.split_at_start_of(sync, self._by_file[node])
        size = file_changes.size_after_range_sync(covered, self._durable_sizes[node], end)
        self._durable_sizes[node] = size
        still_pending = []
        follows_a_cut = False
        for change in covered:
            if change.part is Part.CUT:
                follows_a_cut = True
            if file_changes.is_written_back_by(sync, change, self._model.block_bytes):
                change.write_to(self._durable.content(node), self._model.block_bytes)
            # A size up to the durable one is done with, unless a pending cut may make the file shorter again.
            elif change.part is not Part.SIZE or change.number > size or follows_a_cut:
                still_pending.append(change)
        self._leave_pending(node, sorted([*still_pending, *later], key=attrgetter("index")) if later else still_pending)

    def _leave_pending(self, node: int, pending: list[Change]) -> None:
        """Sets a file's pending changes. A state takes a file without any as it is, so that gets its size here."""
        if pending:
            self._by_file[node] = pending
        else:
            self._by_file.pop(node, None)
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

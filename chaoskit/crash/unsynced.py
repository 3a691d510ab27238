"""What has not reached the disk for certain at one moment, and the directory that is left if some of it is lost.

An operation is split into changes, each of which survives a power loss whole or not at all. A crash state is the
durable tree with the surviving changes applied in order, and is identified by the set of those that are lost.
The page cache makes an `Unsynced`, and the search stage builds the states that it judges from it.

The modification time that a write gives its file goes through the journal, in order with the metadata. Such a time
survives if later metadata does, or a size that the file has reached since. It is lost if earlier metadata is. Between
those bounds it survives unless it is among the lost changes. A model with a log has no such bounds.
"""

import enum
import heapq
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from operator import attrgetter

from msgspec import Struct

from chaoskit.core.block import BLOCK_BYTES, Block
from chaoskit.core.content import Content
from chaoskit.core.op import Kind, Op
from chaoskit.core.result import Model
from chaoskit.core.tree import Tree


class Part(enum.IntEnum):
    """Which part of its operation a change is. A write that appends has both blocks and sizes, for example."""

    NAME = enum.auto()  # This is a whole name operation, or a change of attributes.
    CUT = enum.auto()  # A truncate shrinks the file to `number` bytes. This package calls that a cut.
    SIZE = enum.auto()  # The file grows to `number` bytes.
    BLOCK = enum.auto()  # The block at the byte offset `number` gets a new version, which is in `page`.
    TIME = enum.auto()  # The file gets the time of `op`, the last of its writes before the next metadata change.


class Change(Struct, frozen=True, eq=False, gc=False):
    """The smallest thing that a power loss can undo.

    Sets of changes are the search's inner loop, so a change is equal only to itself. `change_id` gives what is equal
    for the same change in two passes over a trace.
    """

    index: int  # This is the index of its operation in the trace.
    part: Part
    number: int  # This is a size or an offset in bytes, as `part` says.
    op: Op
    page: Block | None = None  # This is the kernel's whole page as the operation has left it.
    own_effect: Op | None = None  # Only a part of a name operation has this: see tree_log.py.

    @property
    def effect(self) -> Op:
        """This is what a metadata change does to the directory if it survives."""
        return self.own_effect or self.op

    @property
    def is_metadata(self) -> bool:
        """The persistence model decides on names, attributes and cuts. Sizes and blocks are called data."""
        return self.part <= Part.CUT

    def write_to(self, content: Content, block_bytes: int) -> None:
        """Puts the version of a block into a file, which grows to hold it."""
        assert self.page
        if block_bytes == BLOCK_BYTES:
            content.put(self.number // BLOCK_BYTES, self.page)
        else:
            content.write_from(self.number, self.page, self.number % BLOCK_BYTES, block_bytes)


ChangeId = tuple[int, Part, int]
change_id: Callable[[Change], ChangeId] = attrgetter("index", "part", "number")
Lost = frozenset[Change]


@dataclass(frozen=True)
class Unsynced:
    """A snapshot of the page cache. Every sequence of changes in it has the oldest first."""

    model: Model
    generation: int  # Two snapshots of one trace with the same number have the same `durable` and `durable_sizes`.
    durable: Tree  # This is what survives for certain.
    durable_sizes: Mapping[int, int]  # These are kept apart, by node, as a durable block may lie past the durable size.
    metadata: Sequence[Change]  # These are the names, attributes and cuts.
    by_file: Mapping[int, Sequence[Change]]  # These are the cuts, sizes and blocks, by node. A cut is in both.
    times: Sequence[Change]
    # The persistence model gives these three: see `PersistenceModel`.
    ordered_sequences: Sequence[Sequence[Change]]
    lost_cut_hides_later_writes: bool
    orders_times: bool

    @cached_property
    def changes(self) -> list[Change]:
        """Every change that may be lost, but for the times. Each comes once, in the order of the trace."""
        data = (change for changes in self.by_file.values() for change in changes if not change.is_metadata)
        return sorted([*self.metadata, *data], key=attrgetter("index"))

    @cached_property
    def _constraining_sequences(self) -> list[Sequence[Change]]:
        """The ordered sequences in which the loss of one change can entail that of another."""
        return [sequence for sequence in self.ordered_sequences if len(sequence) > 1]

    @cached_property
    def _files_with_cuts(self) -> set[int]:
        return {change.op.node for change in self.metadata if change.part is Part.CUT}

    @cached_property
    def _namings_of_new_files(self) -> dict[int, list[Change]]:
        """For each file whose creation is unsynced, these are all the changes that could give it a name."""
        namings: dict[int, list[Change]] = {}
        for change in self.metadata:
            if change.op.kind is Kind.CREATE:
                namings[change.op.node] = []
            for node in {change.op.node, change.op.replaced, change.effect.node}:
                if node in namings and change.part is Part.NAME:
                    namings[node].append(change)
        return namings

    def same_as(self, others: Iterable[Change]) -> Lost:
        """Takes changes from another snapshot, and gives those that are still unsynced here with their consequences."""
        ids = set(map(change_id, others))
        return self.with_consequences(each for each in (*self.changes, *self.times) if change_id(each) in ids)

    def with_consequences(self, lost: Iterable[Change]) -> Lost:
        """Adds to some of `changes` all that cannot survive without them."""
        all_lost = set(lost)
        for sequence in self._constraining_sequences:
            first_lost = next((at for at, change in enumerate(sequence) if change in all_lost), len(sequence))
            all_lost.update(sequence[first_lost:])
        if self.lost_cut_hides_later_writes:
            for node in self._files_with_cuts:
                all_lost.update(_hidden_by_lost_cuts(self.by_file.get(node, ()), all_lost))
        return frozenset(all_lost)

    def roots(self, lost: Lost) -> list[Change]:
        """Returns the roots of a loss: the lost changes that are not merely the consequence of an earlier one."""
        first_of_each: list[Change] = []
        for sequence in self.ordered_sequences:
            for change in sequence:
                if change in lost:
                    first_of_each.append(change)
                    break
        consequences = self.with_consequences(first_of_each).difference(first_of_each)
        roots = [change for change in self.changes if change in lost and change not in consequences]
        if lost.isdisjoint(self.times):
            return roots
        times = set(self._surviving_times(lost.difference(self.times))).difference(self._surviving_times(lost))
        return sorted([*roots, *times], key=attrgetter("index"))

    def _surviving_times(self, lost: Lost) -> list[Change]:
        if not self.times:
            return []
        last_kept: dict[int, int] = {}  # These two have indexes of metadata changes, by volume.
        first_lost: dict[int, int] = {}
        for change in self.metadata if self.orders_times else ():
            if change in lost:
                first_lost.setdefault(change.op.volume, change.index)
            else:
                last_kept[change.op.volume] = change.index

        def survives(time: Change) -> bool:
            volume = time.op.volume
            if time.index <= last_kept.get(volume, -1):
                return True
            if time not in lost and time.index < first_lost.get(volume, math.inf):
                return True
            return self.orders_times and time.index <= last_size(time.op.node)

        @cache
        def last_size(node: int) -> int:
            sizes = (change for change in reversed(self.by_file.get(node, ())) if change.part is Part.SIZE)
            return next((size.index for size in sizes if size not in lost), -1)

        return [time for time in self.times if survives(time)]

    def shown(self, lost: Lost) -> list[Change]:
        """Returns the surviving changes that make a difference. Losses that agree in these leave the same directory.

        A change makes none if a later one replaces it, if it is a block past the end, or if the file is nameless.
        """
        shown = [change for change in self.metadata if change not in lost] + self._surviving_times(lost)
        for node in self.files_that_show(lost):
            shown += self._shown_in_file(node, [change for change in self.by_file[node] if change not in lost])
        return shown

    def files_that_show(self, lost: Lost) -> list[int]:
        """Gives the nodes of `by_file`, less the new files whose every name is lost."""
        namings = self._namings_of_new_files
        return [node for node in self.by_file if node not in namings or not lost.issuperset(namings[node])]

    def _shown_in_file(self, node: int, surviving: list[Change]) -> list[Change]:
        if node in self._files_with_cuts:
            return surviving
        block = Part.BLOCK
        last_size = [change for change in surviving if change.part is not block][-1:]
        size = last_size[0].number if last_size else self.durable_sizes[node]
        versions = {change.number: change for change in surviving if change.part is block and change.number < size}
        return [*versions.values(), *last_size]

    def tree(self, lost: Lost) -> Tree:
        """Builds the directory that is left if these changes are lost, and all else survives.

        `lost` must include its own consequences.
        """
        tree = self.durable.copy()
        names = [change for change in self.metadata if change.part is Part.NAME and change not in lost]
        apply_in_order(tree, names, self._surviving_times(lost))
        for node, changes in self.by_file.items():
            shown = self._shown_in_file(node, [change for change in changes if change not in lost])
            _replay(tree.content(node), self.durable_sizes[node], shown, self.model.block_bytes)
        return tree


def apply_in_order(tree: Tree, names: Iterable[Change], times: Iterable[Change]) -> None:
    """The two are merged, since a write and a call that sets the file's time each undo the other."""
    for change in heapq.merge(names, times, key=attrgetter("index")):
        if change.part is Part.TIME:
            tree.stamp(change.op.node, change.op)
        else:
            tree.apply(change.effect)


def page_end(offset: int) -> int:
    """Rounds up to a whole number of the kernel's pages, whatever the size of the blocks that writes tear into."""
    return offset + -offset % BLOCK_BYTES


def drop_pages_past(content: Content, size: int) -> None:
    """Does to the blocks on disk what a cut to `size` does: it frees only the pages that lie wholly past that.

    The old bytes in the last page stay on disk until that is written, and show again if the file grows first.
    """
    content.resize(min(content.size, page_end(size)))


def _hidden_by_lost_cuts(changes: Sequence[Change], lost: set[Change]) -> list[Change]:
    """Returns those of one file's changes that do not show because an earlier cut is lost.

    Until a cut is on disk the file keeps its old size and blocks. Only the pages below the cut are written in place.
    """
    hidden: list[Change] = []
    hidden_from: int | None = None
    for change in changes:
        if change.part is Part.CUT and change in lost:
            freed_from = page_end(change.number)
            hidden_from = freed_from if hidden_from is None else min(hidden_from, freed_from)
        elif hidden_from is not None and (change.part is Part.SIZE or change.number >= hidden_from):
            hidden.append(change)
    return hidden


def _replay(content: Content, durable_size: int, changes: Iterable[Change], block_bytes: int) -> None:
    """Applies one file's surviving changes. The size is set last, since a block may arrive before it does."""
    size = durable_size
    for change in changes:
        if change.part is Part.BLOCK:
            change.write_to(content, block_bytes)
        else:
            size = change.number
            if change.part is Part.CUT:
                drop_pages_past(content, size)
    content.resize(size)

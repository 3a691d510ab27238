"""What btrfs's log does to name operations. page_cache.py asks this under a model that `has_a_log`.

A sync there commits no transaction. It writes to a log the names that one file or directory has now, and not how they
came about. So an operation can survive in part, and is split here into changes that each have an `effect` of their own.
"""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace

from msgspec.structs import replace as replace_fields

from chaoskit.core.content import Content
from chaoskit.core.op import NO_NODE, SYNCS, Flag, Kind, Op, last_name
from chaoskit.core.tree import Tree
from chaoskit.crash.persistence import entries_changed_by
from chaoskit.crash.unsynced import Change, Part

Entry = tuple[int, str]  # This is a directory's node, and a name in it.
# A file may fall back to any that its name has stood for since the last commit. Only so many of them are tried.
_MAX_FORMER_FILES = 4


class TreeLog:
    def __init__(self, live: Tree, durable: Tree) -> None:
        """The page cache goes on changing both trees."""
        self._live = live
        self._durable = durable
        self._committed = live.copy()
        self._changed: set[int] = set()
        self._synced: set[int] = set()  # These nodes are in the log.
        self._former_files: defaultdict[Entry, list[int]] = defaultdict(list)

    def note(self, op: Op) -> None:
        """Takes an operation that has returned. The sync of a file that has not changed logs nothing."""
        if op.changes:
            self._changed.add(op.node)
        if op.kind is Kind.SYNC:
            self._committed = self._live.copy()
            self._changed.clear()
            self._synced.clear()
            self._former_files.clear()
        elif (op.kind in SYNCS or op.flags & Flag.SYNCED) and op.node in self._changed:
            self._synced.add(op.node)

    def changes_made_by(self, index: int, op: Op) -> list[Change]:
        """Takes an operation that is about to be applied. Its changes reach the disk in the order that they have."""
        effects = [*self._fallbacks(op), *self._halves(op)]
        for directory, name in entries_changed_by(op):
            former = self._former_files[directory, name]
            former.append(self._live.entries(directory).get(name, NO_NODE))
            del former[1:-_MAX_FORMER_FILES]
        return [Change(index, Part.NAME, number, op, own_effect=effect) for number, effect in enumerate(effects)]

    def _fallbacks(self, op: Op) -> list[Op]:
        """A file that loses its name is dropped from the log. With no successor there, an older one or none shows."""
        is_replaced_unlogged = op.kind is Kind.RENAME and op.replaced and op.node not in self._synced
        if not (is_replaced_unlogged or op.kind is Kind.UNLINK) or op.flags & Flag.EXCHANGE or not op.parent:
            return []
        former_files = dict.fromkeys(self._former_files.get((op.parent, last_name(op.path)), ()))
        oldest = next(iter(former_files), op.replaced or op.node)
        if oldest in self._synced and isinstance(self._committed.bodies.get(oldest), Content):
            former_files[self._as_committed(oldest)] = None
        nothing = [_removal(op, op.parent, op.path)] if op.kind is Kind.RENAME else []
        return [*nothing, *(_naming(replace(op, node=node)) for node in former_files if node)]

    def _halves(self, op: Op) -> list[Op]:
        """A file may have its new name and still its old one. Or the file that it had replaced there shows again."""
        if op.kind is not Kind.RENAME or not (op.parent and op.source_parent) or op.flags & Flag.EXCHANGE:
            return [op]
        naming, removal = _by_entry(op).values()
        uncovered = self._committed_at((op.source_parent, last_name(op.source)))
        if op.node in self._synced and uncovered not in (NO_NODE, op.node):
            return [naming, _naming(replace(removal, node=uncovered)), removal]
        is_a_directory = isinstance(self._live.bodies.get(op.node), dict)
        return [op] if op.source_parent == op.parent or is_a_directory else [naming, removal]

    def _committed_at(self, entry: Entry) -> int:
        directory, name = entry
        return self._committed.entries(directory).get(name, NO_NODE)

    def entries_settled_by(self, sync: Op, covered: Sequence[Change]) -> set[Entry]:
        """A file's sync settles the names that it has now, and those on the disk that it has lost."""

        def is_settled(entry: Entry) -> bool:
            directory, name = entry
            if sync.node in (directory, self._live.entries(directory).get(name)):
                return True
            has_replaced_none = self._committed_at(entry) in (NO_NODE, sync.node)
            return has_replaced_none and self._durable.entries(directory).get(name) == sync.node

        return {entry for each in covered for entry in entries_changed_by(each.effect) if is_settled(entry)}

    def _as_committed(self, node: int) -> int:
        """Gives a new node for the file as it was before anything of it went into the log."""
        twin = min(*self._durable.bodies, NO_NODE) - 1
        self._durable.bodies[twin] = self._committed.content(node).copy()
        self._durable.modes[twin] = self._committed.modes[node]
        self._durable.attributes[twin] = self._committed.attributes_of(node)
        return twin


def _naming(op: Op) -> Op:
    return replace(op, kind=Kind.LINK, source_parent=NO_NODE)


def _removal(op: Op, directory: int, path: str) -> Op:
    return replace(op, kind=Kind.UNLINK, parent=directory, path=path, source_parent=NO_NODE, replaced=NO_NODE)


def among(changes: Sequence[Change], entries: Set[Entry]) -> list[Change]:
    """Leaves out the name operations that touch none of the entries."""
    return [each for each in changes if not (own := entries_changed_by(each.effect)) or not own.isdisjoint(entries)]


def split_off(
    secured: Sequence[Change], pending: Sequence[Change], only: Set[Entry] | None
) -> tuple[list[Change], list[Change]]:
    """Splits `pending` into what becomes durable and what stays pending. With `only`, no other name is settled.

    An earlier change must not undo a secured one. A rename whose one name is settled stays pending for its other.
    """
    chosen = set(secured)
    settled_entries: set[Entry] = set()
    settled_files: set[int] = set()
    durable: list[Change] = []
    still_pending: list[Change] = []
    for change in reversed(pending):
        effect = change.effect
        entries = entries_changed_by(effect)
        if change in chosen:
            settled_entries |= entries if only is None or effect.kind is Kind.MKDIR else entries & only
            settled_files.update([effect.node] if change.part is Part.CUT else ())
        if not entries:
            is_secured = change in chosen or (change.part is Part.CUT and effect.node in settled_files)
            (durable if is_secured else still_pending).append(change)
        elif entries <= settled_entries:
            durable.append(change)
        elif entries.isdisjoint(settled_entries):
            still_pending.append(change)
        else:
            for entry, half in _by_entry(effect).items():
                (durable if entry in settled_entries else still_pending).append(replace_fields(change, own_effect=half))
    return durable[::-1], still_pending[::-1]


def _by_entry(rename: Op) -> dict[Entry, Op]:
    """Gives what a rename does to each of its two names."""
    plain = replace(rename, flags=rename.flags & ~Flag.EXCHANGE)
    at_source = _removal(plain, rename.source_parent, rename.source)
    if rename.flags & Flag.EXCHANGE:
        at_source = _naming(replace(at_source, node=rename.replaced))
    return {(half.parent, last_name(half.path)): half for half in (_naming(plain), at_source)}

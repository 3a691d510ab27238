"""What one run did: the directory as it was, and the operations in the order that they took effect.

A recording makes a trace. It is not trusted to rebuild the directory until the verify stage has compared the two.
"""

import errno
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from chaoskit.core.errors import DISK_FULL, Inconclusive, ToolError
from chaoskit.core.op import FILE_KINDS, NO_NODE, ROOT_NODE, Flag, Kind, Op
from chaoskit.core.tree import Tree

# A trace with more operations than this is long. Only some points of each class are planned, and later runs abridged.
LONG_OPS = 50_000
_KEPT_REPEATS = 1000


@dataclass(frozen=True)
class Trace:
    initial: Tree
    ops: list[Op]

    @cached_property
    def final(self) -> Tree:
        return self.initial.after(self.ops)

    @cached_property
    def output(self) -> bytes:
        """All that the program has printed."""
        return b"".join(self.ops[index].data for index in self.indexes_of(Kind.PRINT))

    @cached_property
    def changed_nodes(self) -> set[int]:
        """These files, directories and symlinks were made, written, renamed, replaced or removed."""
        changes = [op for op in self.ops if op.changes]
        return ({op.node for op in changes} | {op.replaced for op in changes}) - {NO_NODE}

    @cached_property
    def changed_paths(self) -> set[str]:
        """At each of these paths, what is there at the end is not just what was there at the start."""
        before, after = dict(self.initial.walk()), dict(self.final.walk())
        paths = before.keys() | after.keys()
        return {path for path in paths if before.get(path) != after.get(path) or after[path] in self.changed_nodes}

    @cached_property
    def changing_calls(self) -> list[int]:
        """The indexes of the operations that change the directory. Of those that one call makes, only the first."""
        indexes: list[int] = []
        for index, op in enumerate(self.ops):
            is_rest_of_a_call = op.flags & Flag.IMPLIED and index > 0 and self.ops[index - 1].node == op.node
            if op.changes and not is_rest_of_a_call:
                indexes.append(index)
        return indexes

    def last_name_of(self, node: int, path: str, start: int) -> str:
        """Follows a file that is at `path` at the operation `start` through the renames and links that publish it."""
        for op in self.ops[start:]:
            if op.kind is Kind.RENAME and not op.error and not op.leads_outside:
                if op.node == node:
                    path = op.path
                elif path.startswith(f"{op.source}/"):
                    path = op.path + path.removeprefix(op.source)
            elif op.kind is Kind.LINK and not op.error and op.node == node and self.final.node_at(path) != node:
                path = op.path
        return path

    @property
    def exit_status(self) -> int | None:
        """This is None if the program has not exited by itself."""
        return next((self.ops[index].length for index in self.indexes_of(Kind.EXIT)), None)

    def indexes_of(self, kind: Kind) -> list[int]:
        """Finds the events of a kind that is no file operation, such as output."""
        return self._events[kind]

    def notes(self, kind: Kind) -> list[str]:
        """Gives the distinct `path` values of the events of one kind, such as the files changed OUTSIDE."""
        return list(dict.fromkeys(self.ops[index].path for index in self.indexes_of(kind)))

    def first_faulted(self) -> int | None:
        return next((index for index, op in enumerate(self.ops) if op.flags & Flag.FAULTED), None)

    @cached_property
    def _events(self) -> defaultdict[Kind, list[int]]:
        found = defaultdict(list)
        for index, op in enumerate(self.ops):
            if op.kind not in FILE_KINDS:
                found[op.kind].append(index)
        return found


@dataclass(frozen=True)
class AbridgedTrace(Trace):
    """A long trace that keeps only the first repeats of each operation, so no crash state can be built from it.

    Its `final` tree is still right, since every operation was applied to that before it was dropped.
    """

    true_final: Tree
    true_changed_nodes: set[int]

    @cached_property
    def final(self) -> Tree:
        return self.true_final

    @cached_property
    def changed_nodes(self) -> set[int]:
        return self.true_changed_nodes


def abridged(initial: Tree, ops: Iterable[Op]) -> AbridgedTrace:
    final = initial.copy()
    kept = []
    changed_nodes: set[int] = set()
    repeats = Counter[tuple[Kind, str]]()
    for op in ops:
        if op.changes:
            final.apply(op)
            changed_nodes.update((op.node, op.replaced))
        repeats[op.kind, op.path] += 1
        is_notable = op.kind not in FILE_KINDS or op.flags & Flag.FAULTED or op.error
        if is_notable or repeats[op.kind, op.path] <= _KEPT_REPEATS:
            kept.append(op)
    return AbridgedTrace(initial, kept, final, changed_nodes - {NO_NODE})


def joined(first: Trace, second: Trace) -> Trace:
    """Makes one trace of two. The second begins with what the first has left, and may number those nodes otherwise."""
    left = dict(first.final.walk())
    nodes = {NO_NODE: NO_NODE, ROOT_NODE: ROOT_NODE} | {node: left[path] for path, node in second.initial.walk()}
    shift = max(first.final.bodies)
    renumbered: dict[int, Op] = {}
    for op in second.ops:
        node, parent, source_parent, replaced = (
            nodes.get(each, each + shift) for each in (op.node, op.parent, op.source_parent, op.replaced)
        )
        concurrent = tuple(renumbered[id(each)] for each in op.concurrent)
        renumbered[id(op)] = replace(
            op, node=node, parent=parent, source_parent=source_parent, replaced=replaced, concurrent=concurrent
        )
    # A call that a kill has cancelled takes no number, so that the ids are the same whether or not the kill was real.
    ops = [replace(op, flags=op.flags | Flag.IMPLIED) if op.error == errno.ECANCELED else op for op in first.ops]
    return Trace(first.initial, [*ops, *renumbered.values()])


def require_room(trace: Trace) -> None:
    """Raises ToolError if the scratch disk was really full, since that would be mistaken for a fault or for a bug."""
    if any(op.error in (errno.ENOSPC, errno.EDQUOT) and not op.flags & Flag.FAULTED for op in trace.ops):
        raise ToolError(DISK_FULL)


def require_understood(trace: Trace) -> None:
    if unknown := trace.notes(Kind.UNKNOWN):
        raise Inconclusive(f"the trace is incomplete: chaoskit can't follow {' or '.join(unknown)}.")

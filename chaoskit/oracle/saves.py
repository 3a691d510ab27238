"""Finds the versions that a run has saved of each file. Without a checker, these are the good states.

A version is saved if the file holds it when the run ends, or when the program replaces it, removes it or cuts it to
nothing. An empty file on the way there is no version. If --ack matches several lines, the files at each of those are
versions too. A file that a reader understands has a version at each of its commits.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from chaoskit.core.content import Content
from chaoskit.core.errors import Inconclusive
from chaoskit.core.op import CHANGES_CONTENT, CHANGES_NAMES, TWO_NAMES, Flag, Kind, Op
from chaoskit.core.trace import AbridgedTrace, Trace
from chaoskit.core.tree import Tree, summary

_MAX_COMMITS = 2000  # Each costs a recovery, in each run.


class Rows(NamedTuple):
    """What a reader has found in a database, once that was recovered."""

    text: bytes = b""
    row_count: int = 0
    damage: str = ""  # This is the database's own complaint, if it could not be read.


File = Content | str | Rows  # A str is the target of a symlink.
Files = dict[str, File]


def identity(file: File | None) -> Hashable:
    """Gives a small value that is equal for equal files."""
    return file if isinstance(file, Rows) else summary(file)


class Reading(Protocol):
    """Says which files are judged, and as what. system/readers.py implements this."""

    @property
    def databases(self) -> Collection[str]:
        """The paths whose content a reader understands."""

    def files(self, tree: Tree) -> Files:
        """Gives the files that are judged."""

    def file(self, tree: Tree, path: str) -> File | None: ...

    def committed_by(self, op: Op, after: Tree) -> str | None:
        """Gives the database in which the operation has completed a commit, if any."""


class Save(NamedTuple):
    file: File | None  # This is None if the file is not there.
    position: int = -1  # This is the index of the last operation that led to it.
    write_count: int = 0  # So many calls have written their data in full, since the file was last empty.
    name_count: int = 0  # So many calls have given the file a name.
    is_harmed: bool = False  # A write to it has failed, or was cut short.
    promised_at: int = 0  # This is the number, from 1, of the first acknowledgement that promises it.
    step: int = 0  # This counts the acknowledgements before it, if each of them marks a good state.


@dataclass(frozen=True)
class Saves:
    """Each path that is there at the start or at the end has its versions. The first is the one from the start."""

    versions: dict[str, list[Save]]
    only_appended: set[str]
    ack_count: int


def saves_of(trace: Trace, acknowledged_at: Sequence[int], reading: Reading) -> Saves:
    return _Finder(trace, acknowledged_at, reading).find()


def settled_among(trace: Trace, indexes: Iterable[int]) -> list[int]:
    """Leaves out the operations after which a file is plainly in the middle of a save.

    It is so if it has been cut to nothing and is yet to be written, or removed to make way for one that is waiting.
    """
    made_at: dict[int, int] = {}
    emptied_at: dict[int, int] = {}
    removed_at: dict[str, int] = {}
    unsettled: set[int] = set()
    for index, op in enumerate(trace.ops):
        if not op.changes:
            continue
        if op.kind is Kind.CREATE:
            made_at[op.node] = index
            removed_at.pop(op.path, None)
        elif op.kind is Kind.TRUNCATE and op.length == 0:
            emptied_at[op.node] = index
        elif op.kind is Kind.WRITE:
            unsettled.update(range(emptied_at.pop(op.node, index), index))
        elif op.kind is Kind.UNLINK:
            removed_at[op.path] = index
        elif op.kind is Kind.RENAME:
            since = removed_at.pop(op.path, index)
            unsettled.update(range(max(since, made_at.get(op.node, -1)), index))
            removed_at[op.source] = index
    return [index for index in indexes if index not in unsettled]


class _Finder:
    def __init__(self, trace: Trace, acknowledged_at: Sequence[int], reading: Reading) -> None:
        self._trace = trace
        self._reading = reading
        self._acks = acknowledged_at
        # A printed line and the exit may both acknowledge the same change, so one line alone marks no good state.
        self._has_steps = len(acknowledged_at) > 2
        self._tree = trace.initial.copy()
        before = reading.files(trace.initial)
        self._versions = {
            path: [Save(before.get(path))] for path in (*before, *reading.files(trace.final), *reading.databases)
        }
        self._changed_at: dict[str, int] = {}  # These paths have changed since their last version.
        self._writes = Counter[int]()
        self._names = Counter[int]()
        self._harmed: set[int] = set()
        self._kinds_of_change: defaultdict[str, set[bool]] = defaultdict(set)  # True stands for an append.
        self._after_the_line: set[str] = set()

    def find(self) -> Saves:
        is_abridged = isinstance(self._trace, AbridgedTrace)
        boundaries = set(self._acks[:-1]) if self._has_steps and not is_abridged else set()
        for index, op in enumerate(self._trace.ops):
            if op.kind is Kind.WRITE and (op.error or op.flags & Flag.CUT):
                self._harmed.add(op.node)
            if op.changes and not is_abridged:
                self._follow(index, op)
            if index in boundaries:
                self._save_changed(list(self._changed_at), index, even_if_empty=True)
        self._tree = self._trace.final
        end = len(self._trace.ops)
        for path, versions in self._versions.items():
            # A file may have changed through another of its names, or a database through its journal.
            if identity(self._reading.file(self._tree, path)) != identity(versions[-1].file):
                self._changed_at.setdefault(path, end)
        self._save_changed(list(self._changed_at), end, even_if_empty=True)
        only_appended = {path for path, kinds in self._kinds_of_change.items() if kinds == {True}}
        return Saves(self._versions, only_appended, len(self._acks))

    def _follow(self, index: int, op: Op) -> None:
        paths = self._paths_changed_by(op)
        is_emptied = op.kind is Kind.TRUNCATE and op.length == 0
        if is_emptied or op.kind in (Kind.RENAME, Kind.UNLINK):
            self._save_changed(paths, index, even_if_empty=False)
        is_append = op.kind is Kind.CREATE or (op.kind is Kind.WRITE and op.offset == self._tree.content(op.node).size)
        self._tree.apply(op)
        for path in paths:
            self._changed_at[path] = index
            self._kinds_of_change[path].add(is_append)
        if is_emptied:
            self._writes[op.node] = 0
            self._harmed.discard(op.node)
        elif not op.flags & (Flag.IMPLIED | Flag.CUT):
            self._writes[op.node] += 1 if op.kind is Kind.WRITE else 0
            self._names[op.node] += 1 if op.kind in TWO_NAMES else 0
        if database := self._reading.committed_by(op, self._tree):
            if len(self._versions.get(database, ())) > _MAX_COMMITS:
                raise Inconclusive(f"the program makes over {_MAX_COMMITS:,} commits. Give it less work, or --observe.")
            self._changed_at[database] = index
            self._save_changed([database], index, even_if_empty=True)

    def _paths_changed_by(self, op: Op) -> list[str]:
        if op.kind not in CHANGES_CONTENT and op.kind not in CHANGES_NAMES:
            return []
        named = (op.path, op.source) if op.kind is Kind.RENAME else (op.path,)
        if op.kind is Kind.RENAME and any(
            isinstance(self._tree.bodies.get(each), dict) for each in (op.node, op.replaced)
        ):
            prefixes = tuple(f"{path}/" for path in named)
            return [path for path in self._versions if path.startswith(prefixes) or path in named]
        return [path for path in named if path in self._versions]

    def _save_changed(self, paths: Iterable[str], index: int, *, even_if_empty: bool) -> None:
        for path in paths:
            if path not in self._changed_at or path not in self._versions:
                continue
            file = self._reading.file(self._tree, path)
            is_empty = file is None or (isinstance(file, Content) and file.size == 0)
            if is_empty and not even_if_empty:
                continue
            position = self._changed_at.pop(path)
            if path in self._reading.databases and file == self._versions[path][-1].file:
                continue
            node = self._tree.node_at(path)
            kept = file.copy() if isinstance(file, Content) else file
            counts = self._writes[node], self._names[node], node in self._harmed
            self._versions[path].append(Save(kept, position, *counts, *self._promise_of(path, index)))

    def _promise_of(self, path: str, index: int) -> tuple[int, int]:
        """A single line promises the version that the program is at work on, or else its next."""
        acks_before = bisect_left(self._acks, index)
        if self._has_steps:
            return min(acks_before + 1, len(self._acks)), min(acks_before, len(self._acks) - 1)
        is_beyond_the_line = path in self._after_the_line
        if acks_before:
            self._after_the_line.add(path)
        return max(1, len(self._acks)) if is_beyond_the_line else 1, 0

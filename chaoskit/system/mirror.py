"""A real directory that is turned from one state into the next by patching. A workspace has one for each volume.

Whatever ran in it may have changed anything, so a file is used again only if its status is still the one that it was
given here. Its time is from the past, so no later write repeats it. A directory in which anything differs is made anew,
and the files are moved into it, so that the order of a listing never depends on the states that came before.
"""

import mmap
import os
import stat
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from chaoskit.core.content import Base, Content
from chaoskit.core.op import ROOT_NODE, Kind
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Attributes, Body, Tree, summary
from chaoskit.interpose.records import file_id
from chaoskit.system import attributes, disk

# What a run has done to a file of more than this size is taken from its trace. Any smaller one is copied anew.
LARGE_BYTES = 16 << 20
_ROOT = ""


@dataclass(frozen=True, slots=True)
class _Held:
    """What a path holds, for as long as it has this status."""

    status: os.stat_result
    body: Body
    attributes: Attributes
    # A run has changed the file, and `body` is what its trace says. The file still has the run's times.
    is_from_trace: bool = False


class Mirror:
    def __init__(self, directory: Path, volume: str | None = None) -> None:
        """With `volume`, the directory holds that further volume of each tree."""
        self._volume = volume
        self.directory = directory
        self._former = directory.with_name("former")
        self._held: dict[str, _Held] = {}  # Parents come first.
        self._is_accounted_for = True  # Whatever has run here since the last `fill` has had its trace noted.

    def needs_traces(self, tree: Tree) -> bool:
        """Says whether this tree is too large to be built again, unless each run in it is recorded for `note_run`."""
        sizes = [body.size for body in tree.bodies.values() if isinstance(body, Content)]
        return sum(sizes) > LARGE_BYTES and (max(sizes) > LARGE_BYTES or not _stores_change_times(self._former.parent))

    def fill(self, tree: Tree) -> disk.Nodes:
        """Makes the directory hold exactly the tree."""
        tree = tree.copy()  # Its bodies are remembered, so no one may change them in place afterwards.
        wanted = self._paths_in(tree)
        intact = self._intact()
        self._held = {}
        self._is_accounted_for = False
        kept = _unchanged_paths(tree, wanted, intact)
        if _ROOT in kept:
            self._held = intact
        else:
            self._rebuild(tree, wanted, intact, kept)
        nodes = {file_id(self._held[path].status): node for path, node in wanted.items()}
        # A file with the time of this very moment could be written without any change to its status.
        now_ns = attributes.just_before_now_ns()
        self._held = {path: held for path, held in self._held.items() if _is_datable(held, now_ns)}
        return nodes

    def _paths_in(self, tree: Tree) -> dict[str, int]:
        root = ROOT_NODE if self._volume is None else tree.volumes[self._volume]
        return {_ROOT: root, **dict(tree.walk_below(root))}

    def note_untraced_run(self) -> None:
        self._is_accounted_for = False

    def note_run(self, trace: Trace) -> None:
        """Takes the trace of the one run since the directory was filled or scanned."""
        self._is_accounted_for = not trace.notes(Kind.UNKNOWN)
        if not self._is_accounted_for:
            return
        changed = trace.changed_nodes
        if not changed:
            return
        before = self._paths_in(trace.initial)
        self._held = {
            path: held
            for path, held in self._held.items()
            if isinstance(held.body, dict) or before.get(path) not in changed
        }
        for path, node in self._paths_in(trace.final).items():
            body = trace.final.bodies[node]
            if node in changed and isinstance(body, Content) and body.size > LARGE_BYTES:
                with suppress(OSError):
                    status = os.lstat(self._path(path))
                    self._held[path] = _Held(status, body, trace.final.attributes_of(node), is_from_trace=True)

    def spare_reading(self, tree: Tree, nodes: disk.Nodes) -> None:
        """Takes what `disk.scan` has just given, and puts in the content of the files for which that is known."""
        intact = self._intact()
        self._held = {path: held for path, held in self._held.items() if path in intact or isinstance(held.body, dict)}
        for held in intact.values():
            if isinstance(held.body, Content):
                tree.bodies[nodes[held.status.st_ino]] = held.body

    def _path(self, path: str) -> str:
        return f"{self.directory}/{path}" if path else str(self.directory)

    def _intact(self) -> dict[str, _Held]:
        """Finds what is still as it was noted. Nothing is looked for behind a symlink, which may lead anywhere."""
        if not self._is_accounted_for and not _stores_change_times(self._former.parent):
            return {}
        intact = {}
        directories = set()
        for path, held in self._held.items():
            if path and path.rpartition("/")[0] not in directories:
                continue
            with suppress(OSError):
                status = os.lstat(self._path(path))
                if stat.S_ISDIR(status.st_mode):
                    directories.add(path)
                if _signature(status) == _signature(held.status) and not _has_other_names(status):
                    intact[path] = held
        return intact

    def _rebuild(self, tree: Tree, wanted: dict[str, int], intact: dict[str, _Held], kept: set[str]) -> None:
        disk.remove(self._former)
        with suppress(FileNotFoundError):
            self.directory.rename(self._former)
        spares: dict[object, tuple[str, _Held]] = {
            _spare_key(path, held.body): (path, held)
            for path, held in intact.items()
            if isinstance(held.body, Content) and path not in kept and not held.attributes.xattrs
        }
        moved: set[str] = set()
        first_paths: dict[int, str] = {}
        made = []
        for path, node in wanted.items():
            if path and path.rpartition("/")[0] in moved:
                moved.add(path)
                self._held[path] = intact[path]
                continue
            if path in kept and self._take(path, path):
                moved.add(path)
            elif node in first_paths:
                os.link(self._path(first_paths[node]), self._path(path), follow_symlinks=False)
            else:
                self._make(path, tree.bodies[node], spares)
            first_paths.setdefault(node, path)
            made.append(path)
        # The inner ones get their attributes first, since a directory's mode may shut us out.
        for path in reversed(made):
            node = wanted[path]
            if path not in moved:
                attributes.write(self._path(path), tree.attributes_of(node), tree.modes[node])
            self._held[path] = _Held(os.lstat(self._path(path)), tree.bodies[node], tree.attributes_of(node))
        self._held = {path: self._held[path] for path in wanted}
        disk.remove(self._former)

    def _take(self, former_path: str, path: str) -> bool:
        """Moves something out of the former directory, unless a mode there forbids it."""
        try:
            os.rename(f"{self._former}/{former_path}", self._path(path))
        except PermissionError:
            return False
        return True

    def _make(self, path: str, body: Body, spares: dict[object, tuple[str, _Held]]) -> None:
        if isinstance(body, dict):
            os.mkdir(self._path(path))
        elif isinstance(body, str):
            os.symlink(body, self._path(path))
        elif (spare := spares.pop(_spare_key(path, body), None)) and self._take(spare[0], path):
            assert isinstance(spare[1].body, Content)
            disk.patch_file(self._path(path), spare[1].body, body)
        else:
            disk.write_file(self._path(path), body)


def _signature(status: os.stat_result) -> tuple[int, ...]:
    owner = status.st_uid, status.st_gid
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, *owner


def _has_other_names(status: os.stat_result) -> bool:
    return status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode)


def _is_datable(held: _Held, now_ns: int) -> bool:
    """A symlink's target can't be changed, whatever its time is."""
    return held.status.st_mtime_ns <= now_ns or isinstance(held.body, str)


def _spare_key(path: str, content: Content) -> tuple[Base, int, str]:
    """A file can be patched into another that shows the same base. Without one, it must at least have the same path."""
    return content.base, content.base_blocks, "" if content.base_blocks else path


def _unchanged_paths(tree: Tree, wanted: dict[str, int], intact: dict[str, _Held]) -> set[str]:
    """Finds the files that are as wanted already, and the directories in which everything is."""

    def children(path: str, entries: dict[str, int]) -> Iterator[str]:
        return (f"{path}/{name}" if path else name for name in entries)

    linked = {node for node, count in Counter(wanted.values()).items() if count > 1}
    kept: set[str] = set()
    for path, node in reversed(wanted.items()):
        held, body = intact.get(path), tree.bodies[node]
        if not held or held.is_from_trace or node in linked or held.attributes != tree.attributes_of(node):
            continue
        if not isinstance(body, str) and stat.S_IMODE(held.status.st_mode) != tree.modes[node]:
            continue
        if isinstance(body, dict):
            has_same_names = isinstance(held.body, dict) and held.body.keys() == body.keys()
            if has_same_names and kept.issuperset(children(path, body)):
                kept.add(path)
        elif held.body is body or _is_same_file(held.body, body):
            kept.add(path)
    return kept


def _is_same_file(held: Body, wanted: Content | str) -> bool:
    if isinstance(held, Content) and isinstance(wanted, Content):
        has_same_holes = held.base_blocks == wanted.base_blocks and held.changed.keys() == wanted.changed.keys()
        return held.base is wanted.base and has_same_holes and summary(held) == summary(wanted)
    return held == wanted


@cache
def _stores_change_times(directory: Path) -> bool:
    """Tries whether a store through a mapping changes a file's time here. On tmpfs it does not, after a read."""
    with tempfile.TemporaryFile(dir=directory) as file:
        os.write(file.fileno(), b"old")
        os.utime(file.fileno(), ns=(0, 0))
        with mmap.mmap(file.fileno(), 0) as mapping:
            mapping[0] = mapping[1]
        return os.fstat(file.fileno()).st_mtime_ns != 0

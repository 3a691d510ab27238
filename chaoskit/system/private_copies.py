"""Copies the watched places, and says which mounts put those copies at the real paths.

Only what the program touches must be copied, so that a large directory costs nothing. Whatever else is there is
borrowed: the real file or directory is mounted over an empty placeholder in the copy. The fence still stands before a
borrowed entry, so a change to one is stopped, and the next copy includes it. Small directories are copied whole, since
that is cheaper than to start again.
"""

import os
import shutil
import stat
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from chaoskit.core.errors import Inconclusive
from chaoskit.core.op import Flag, Kind
from chaoskit.core.pattern import escape, some_paths
from chaoskit.core.trace import Trace
from chaoskit.interpose.interposers import INTERPOSERS
from chaoskit.interpose.view import Bind, View, Volume
from chaoskit.system import disk
from chaoskit.system.copies import PROJECT_RECORDS, FileCopier
from chaoskit.system.places import MANY_ENTRIES, DirectoryMoved, Place, Places, is_within, kinship_of
from chaoskit.system.scratch import NO_NAMESPACE_REMEDY, Scratch

_MAX_BORROWED = 4000
# Each borrowed entry costs a mount in every run. So in a directory with more entries than this, small files are copied.
_CROWDED = 200
_SMALL_FILE_BYTES = 1 << 16
_NO_FILE = -1


class _Allowance(NamedTuple):
    """A directory within these limits is copied whole, but for the files that are larger than `file_bytes`."""

    entries: int
    total_bytes: int
    file_bytes: int


_ON_SUSPICION = _Allowance(300, 8 << 20, 1 << 20)
_ON_EVIDENCE = _Allowance(20_000, 512 << 20, 64 << 20)
_ANY_FILE_BYTES = 1 << 62


@dataclass(frozen=True)
class PrivateCopies:
    """What `copy_places` has made. It holds for every directory that is built from a tree of those copies."""

    volumes: Sequence[Volume] = ()
    borrowed: Sequence[tuple[str, str]] = ()  # Each is a volume's path, and that of an entry in it.
    linked_elsewhere: Set[str] = frozenset()  # Each of these real files has a name that its copy lacks.

    @property
    def paths(self) -> list[str]:
        return [volume.path for volume in self.volumes]

    def view_from(self, view: View, directory: Path) -> View:
        """Adds the mounts for the copies beside `directory`, which is given as the view shows it."""
        copies = disk.copies_of(self.paths, directory)
        # An entry that leads to the scratch directory comes last, so that it takes along the mounts made in there.
        leads_here = {path: is_within(str(directory), path) for _, path in self.borrowed}
        entries = sorted(self.borrowed, key=lambda entry: (leads_here[entry[1]], -len(entry[1])))
        binds = [Bind(path, f"{copies[root]}{path.removeprefix(root)}", is_optional=True) for root, path in entries]
        binds += [Bind(str(copy), path) for path, copy in copies.items()]
        return replace(view, binds=[*view.binds, *binds], volumes=self.volumes)

    def require_unmoved(self, renamed: Iterable[str]) -> None:
        """A borrowed entry is mounted at its first path in every state, so no directory above it may be renamed."""
        for directory in renamed if self.borrowed else ():
            if any(path.startswith(f"{directory}/") for _, path in self.borrowed):
                raise DirectoryMoved(directory)


def renamed_in(trace: Trace) -> set[str]:
    renames = [op for op in trace.ops if op.kind is Kind.RENAME and op.changes]
    return {op.source for op in renames} | {op.path for op in renames if op.flags & Flag.EXCHANGE}


def copy_places(places: Places, directory: Path, scratch: Scratch, interposer: str) -> PrivateCopies:
    """Makes the copies beside `directory`. Raises Inconclusive if they could not be mounted."""
    if not places:
        return PrivateCopies()
    roots = some_paths([place.root for place in places])
    if "views" in INTERPOSERS[interposer].limits:
        raise Inconclusive(f"{interposer} watches only the scratch directory, and not {roots}. Use syscall, or --home.")
    if denial := scratch.namespace_denial:
        raise Inconclusive(f"a private copy can't be put at {roots}, since {denial} {NO_NAMESPACE_REMEDY}")
    kinships = list(dict.fromkeys([None, *map(kinship_of, places)]))
    copies = disk.copies_of((place.root for place in places), directory)
    borrowed = []
    linked_elsewhere: set[str] = set()
    for place in places:
        copier = _PlaceCopier(place, places, scratch)
        copies[place.root].parent.mkdir(exist_ok=True)
        try:
            copier.copy_directory(place.root, str(copies[place.root]), _NO_FILE)
        except (OSError, RecursionError) as error:
            raise Inconclusive(f"cannot make a private copy of {escape(place.root)}: {error}.") from None
        borrowed += [(place.root, path) for path in copier.borrowed]
        linked_elsewhere.update(path for path, copy, count in copier.linked if os.lstat(copy).st_nlink < count)
    return PrivateCopies(
        [Volume(place.root, kinships.index(kinship_of(place))) for place in places], borrowed, linked_elsewhere
    )


class _PlaceCopier:
    def __init__(self, place: Place, places: Places, scratch: Scratch) -> None:
        self.borrowed: list[str] = []
        self.linked: list[tuple[str, str, int]] = []  # Each is a real file, its copy, and its count of names.
        self._place = place
        # In a directory that --watch names, the --user is given the files of whoever runs chaoskit.
        self._user = scratch.user if place.is_given else None
        self._left_out = set(scratch.temporary_paths())  # These are left over from chaoskit's own runs.
        self._device = os.stat(place.root).st_dev
        self._files = FileCopier()
        self._never_copied = {str(scratch.root), *(other.root for other in places)}
        # A directory that holds one of these is never copied whole, however small: it has the user's secrets.
        self._sensitive = [str(scratch.root), os.path.realpath(os.path.expanduser("~"))]
        self._on_the_way = {str(each) for path in map(Path, place.touched) for each in (path, *path.parents)}
        self._touched_counts = Counter(map(os.path.dirname, self._on_the_way))
        self._touched_directly = set(map(os.path.dirname, place.touched))

    def copy_directory(self, real: str, copy: str, largest_bytes: int) -> None:
        """Untouched files of up to `largest_bytes` are copied. If it is `_NO_FILE`, no untouched directory is."""
        largest_bytes = max(largest_bytes, self._largest_file_in(real))
        os.mkdir(copy)
        entries = [entry for entry in os.scandir(real) if entry.path not in self._left_out]
        is_crowded = len(entries) > _CROWDED or self._touched_counts[real] >= MANY_ENTRIES
        for entry in entries:
            try:
                self._copy_entry(entry, f"{copy}/{entry.name}", largest_bytes, is_crowded=is_crowded)
            except FileNotFoundError:  # Another program has just removed it.
                disk.remove(Path(copy, entry.name))
        self._give_owner(os.stat(real), copy)
        shutil.copystat(real, copy)

    def _copy_entry(self, entry: os.DirEntry[str], copy: str, largest_bytes: int, *, is_crowded: bool) -> None:
        status = entry.stat(follow_symlinks=False)
        is_touched = entry.path in self._on_the_way
        if stat.S_ISDIR(status.st_mode):
            is_wanted = is_touched or (largest_bytes != _NO_FILE and entry.name != PROJECT_RECORDS)
            if is_wanted and self._is_ours(entry.path, status) and os.access(entry.path, os.R_OK | os.X_OK):
                self.copy_directory(entry.path, copy, largest_bytes)
            else:
                self._borrow(entry.path, copy, status)
            return
        is_file = stat.S_ISREG(status.st_mode)
        is_small = status.st_size <= max(largest_bytes, _SMALL_FILE_BYTES if is_crowded else _NO_FILE)
        if entry.is_symlink() or (is_file and (is_touched or (is_small and os.access(entry.path, os.R_OK)))):
            self._files.copy(entry.path, copy)
            self.linked += [(entry.path, copy, status.st_nlink)] if status.st_nlink > 1 else []
            self._give_owner(status, copy)
        elif not is_touched:  # A socket or a FIFO that the program replaces is simply left out.
            self._borrow(entry.path, copy, status)

    def _is_ours(self, path: str, status: os.stat_result) -> bool:
        return status.st_dev == self._device and path not in self._never_copied

    def _borrow(self, real: str, copy: str, status: os.stat_result) -> None:
        if moved := next((directory for directory in self._place.moved if is_within(real, directory)), None):
            if stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode):
                return
            raise Inconclusive(f"the program renames {escape(moved)}, in which {escape(real)} can't be copied.")
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(copy)
        else:
            Path(copy).touch()
        self.borrowed.append(real)
        if len(self.borrowed) > _MAX_BORROWED:
            raise Inconclusive(
                f"{escape(os.path.dirname(real))} has too many entries to be watched. Give the program a directory of "
                "its own with --copy or --home, or use --ignore."
            )

    def _give_owner(self, status: os.stat_result, copy: str) -> None:
        owner = status.st_uid, status.st_gid
        if self._user and status.st_uid == os.geteuid():
            owner = self._user.uid, self._user.groups[0]
        if os.geteuid() == 0 and owner != (0, 0):
            with suppress(OSError):  # The root of a container may lack that id.
                os.chown(copy, *owner, follow_symlinks=False)

    def _largest_file_in(self, directory: str) -> int:
        if directory in self._place.moved:
            return _ANY_FILE_BYTES
        if self._touched_counts[directory] >= MANY_ENTRIES or (self._place.is_given and directory == self._place.root):
            allowance = _ON_EVIDENCE
        elif directory in self._touched_directly:
            allowance = _ON_SUSPICION
        else:
            return _NO_FILE
        is_sensitive = any(is_within(path, directory) for path in self._sensitive)
        return allowance.file_bytes if not is_sensitive and self._fits(directory, allowance) else _NO_FILE

    def _fits(self, directory: str, allowance: _Allowance) -> bool:
        """Stops counting as soon as a limit is passed."""
        entry_count = total_bytes = 0
        unread = [directory]
        while unread:
            with suppress(OSError), os.scandir(unread.pop()) as entries:
                for entry in entries:
                    status = entry.stat(follow_symlinks=False)
                    entry_count += 1
                    if stat.S_ISDIR(status.st_mode):
                        unread += [entry.path] if self._is_ours(entry.path, status) else []
                    elif status.st_size <= allowance.file_bytes:
                        total_bytes += status.st_size
                    if entry_count > allowance.entries or total_bytes > allowance.total_bytes:
                        return False
        return True

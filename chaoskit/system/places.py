"""Which directories are watched besides the one under test. Each time that a change is stopped, they are widened.

A place is such a directory, with what the program is known to change there. private_copies.py copies it.
"""

import os
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from chaoskit.core.errors import ChangeStopped, Inconclusive, UsageError
from chaoskit.core.pattern import escape
from chaoskit.interpose.view import MAX_FURTHER_VOLUMES

# A program that has changed this many entries of one directory is expected to change others there too.
MANY_ENTRIES = 3
_MANY_PLACES = 6
_MAX_TOUCHED = 60
_KERNELS_OWN = ("/proc", "/sys")


class Place(Struct, frozen=True):
    root: str
    is_given: bool = False  # The user has named it, so it is never joined with another.
    touched: frozenset[str] = frozenset()
    moved: frozenset[str] = frozenset()  # The program renames these directories, so all of each must be copied.

    def holds(self, path: str) -> bool:
        return is_within(path, self.root)


Places = tuple[Place, ...]


class DirectoryMoved(ChangeStopped):
    """The program has renamed `path`, in which some of the user's real files are mounted."""


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(f"{directory}/")


def given_places(paths: Iterable[str], option: str) -> Places:
    roots = sorted({path if "\0" in path else os.path.realpath(os.path.expanduser(path)) for path in paths})
    for root in roots:
        if not os.path.isdir(root):
            raise UsageError(f"{option} {root}: this is no directory. Make it first, or name the one that holds it.")
    if "/" in roots or len(roots) > MAX_FURTHER_VOLUMES:
        raise UsageError(f"{option} takes up to {MAX_FURTHER_VOLUMES} directories, and not the root.")
    return tuple(Place(root, is_given=True) for root in roots)


def describe_stop(stop: ChangeStopped) -> str:
    what = f"{escape(stop.source)} and {escape(stop.path)}" if stop.source else escape(stop.path)
    return f"the program or a helper was about to change {what}, and was stopped before it did."


def widened(places: Places, stop: ChangeStopped) -> Places:
    """Gives the places with which the change will reach a private copy."""
    paths = [path for path in (stop.path, stop.source) if path]
    directories = [_directory_to_watch(path) for path in paths]
    if "/" in directories:
        raise Inconclusive(
            f"{describe_stop(stop)} The root directory can't be watched. Make that path first, or use --ignore."
        )
    if any(is_within(directory, each) for directory in directories for each in _KERNELS_OWN):
        raise Inconclusive(f"{describe_stop(stop)} That belongs to the kernel. Use --ignore if it is harmless.")
    wider = places
    for path, directory in zip(paths, directories, strict=True):
        wider = _with_touched(wider, path, directory, is_moved=isinstance(stop, DirectoryMoved))
    # A rename between two places would fail, although they are on one disk in reality.
    holders = [_holder_of(wider, directory) for directory in directories]
    kinships = {kinship_of(holder) if holder else None for holder in holders}
    if len(set(holders)) == 2 and len(kinships) == 1 and None not in kinships:
        wider = _with_place(wider, os.path.commonpath(directories))
    kin = [
        each.root for each in wider if holders[0] and not each.is_given and kinship_of(each) == kinship_of(holders[0])
    ]
    if len(kin) >= _MANY_PLACES:
        wider = _with_place(wider, os.path.commonpath(kin))
    if wider == places or len(wider) > MAX_FURTHER_VOLUMES or sum(len(each.touched) for each in wider) > _MAX_TOUCHED:
        raise Inconclusive(
            f"{describe_stop(stop)} It changes ever more places. Name the directory that holds them with --watch or "
            "--copy, or use --home or --ignore."
        )
    return wider


def kinship_of(place: Place) -> tuple[int, str] | None:
    """Places that agree in this can be joined: they are on one file system, and below one directory but the root."""
    return None if place.is_given else (os.stat(place.root).st_dev, place.root.split("/")[1])


def _directory_to_watch(path: str) -> str:
    """A path may lead through a directory that only a private copy has. The nearest real one is taken then."""
    directory = os.path.dirname(path)
    if directory == "/" and os.path.isdir(path):
        return path
    while not os.path.isdir(directory):
        directory = os.path.dirname(directory)
    return directory


def _holder_of(places: Places, directory: str) -> Place | None:
    innermost = max((place for place in places if place.holds(directory)), key=lambda place: place.root, default=None)
    return innermost if innermost and _are_on_one_disk(innermost.root, directory) else None


def _are_on_one_disk(one: str, other: str) -> bool:
    return os.stat(one).st_dev == os.stat(other).st_dev


def _with_touched(places: Places, path: str, directory: str, *, is_moved: bool) -> Places:
    if not _holder_of(places, directory):
        parent = os.path.dirname(directory)
        siblings = [place for place in places if not place.is_given and os.path.dirname(place.root) == parent]
        are_many = len(siblings) + 1 >= MANY_ENTRIES and parent != "/" and _are_on_one_disk(parent, directory)
        places = _with_place(places, parent if are_many else directory)
    holder = _holder_of(places, directory)
    assert holder
    changed = replace(
        holder, touched=holder.touched | {path}, moved=holder.moved | {path} if is_moved else holder.moved
    )
    return tuple(changed if place is holder else place for place in places)


def _with_place(places: Places, root: str) -> Places:
    """The new place takes in those that lie in it, on its disk. The outer ones come first, as they are mounted."""
    inner = [each for each in places if not each.is_given and is_within(each.root, root)]
    inner = [each for each in inner if _are_on_one_disk(each.root, root)]
    touched = frozenset(path for each in inner for path in each.touched)
    moved = frozenset(path for each in inner for path in each.moved)
    kept = [place for place in places if place not in inner]
    return tuple(sorted([*kept, Place(root, touched=touched, moved=moved)], key=lambda place: place.root))

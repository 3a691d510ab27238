"""Takes digests of the files that a run has depended on, and later finds those that have changed.

A commit does not say what has really run: a binary may have been built from other code, and a module may come from
anywhere. So a report has a digest of each file in the checkout that the program has opened or that the request names,
and of each executable, library, script and module outside it.
"""

import hashlib
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import util
from pathlib import Path

from chaoskit.core.request import CheckRequest, Request
from chaoskit.project.git import Checkout
from chaoskit.sweep.originals import source_of

UNKNOWN = ""  # This stands for the digest of a file that has not stayed the same throughout the run.
_MAX_COPIED_FILES = 5000
_MAX_HASHED_BYTES = 1 << 30
_MAX_SMALL_BYTES = 1 << 14
_CODE = re.compile(r".*\.(so(\.[0-9.]+)?|py|pyc|pyz|[cm]?js|[cm]?ts|node|wasm|jar|class|rb|pl|pm|php|lua|tcl|sh|R|jl)")
_RECORDS = {".git", ".chaoskit"}


def named_by(request: Request) -> list[str]:
    """Gives each file that a word of the request names, and the code in the directories that it copies."""
    if not isinstance(request, CheckRequest):
        return list(filter(os.path.isfile, [request.target if request.target_source else "", *request.cases]))
    words = [word for text in request.texts for word in re.findall(r"[\w./+-]+", text)]
    origin = Path(request.origin)
    paths = [str(origin / word) for word in (*request.command, *words)]
    paths += filter(None, [shutil.which(request.command[0])])
    for copied in request.copies:
        paths += [copied.source, *_code_below(copied.source)]
    sources = {copied.source for copied in request.copies}
    files = (path for path in dict.fromkeys(paths) if os.path.isfile(path))
    return [path for path in files if path in sources or _is_code(path) or Path(path).is_relative_to(origin)]


def originals_of(inputs: Iterable[str], request: Request) -> Iterator[str]:
    """Gives, for each file in the scratch directory that --copy has put there, the one that it is a copy of."""
    for path in map(Path, inputs):
        for copied in request.copies if isinstance(request, CheckRequest) else ():
            if path.is_relative_to(copied.name):
                yield os.path.normpath(Path(copied.source, path.relative_to(copied.name)))


def _worth_a_digest(opened: Iterable[str], checkout: Checkout) -> Iterator[str]:
    """Python makes its caches anew in each clone, so a module is known by its source. chaoskit has its own digest."""
    for path in opened:
        source = source_of(path)
        is_wanted = Path(source).is_relative_to(checkout.root) or _is_code(source)
        if is_wanted and not source.startswith(("/proc/", "/sys/", "/dev/", *_own_directories())):
            yield source


def holds_code(path: str) -> bool:
    return _is_code(path) or any(_code_below(path))


def _code_below(directory: str) -> Iterator[str]:
    """A tree that is too deep to walk is refused later, when it is copied."""
    below = (os.path.join(parent, name) for parent, _, names in os.walk(directory) for name in sorted(names))
    with suppress(RecursionError):
        yield from filter(_is_code, itertools.islice(below, _MAX_COPIED_FILES))


@cache
def _own_directories() -> tuple[str, ...]:
    """In an editable install, the cases lie outside the package's directory."""
    cases = util.find_spec("chaoskit.cases")
    files = [os.path.dirname(__file__), *([cases.origin] if cases and cases.origin else [])]
    return tuple(f"{os.path.dirname(os.path.realpath(each))}/" for each in files)


def _is_code(path: str) -> bool:
    return bool(_CODE.fullmatch(path)) or (os.path.isfile(path) and bool(os.stat(path).st_mode & 0o111))


class Digests:
    """The digests of some files, by their names in the checkout."""

    def __init__(self, checkout: Checkout) -> None:
        self.by_name: dict[str, str] = {}
        self._checkout = checkout
        self._stamps: dict[str, object] = {}
        self._by_stamp: dict[object, str] = {}

    def add(self, paths: Iterable[str]) -> None:
        for name in map(self._checkout.name_of, paths):
            path = self._checkout.root / name
            if name not in self.by_name and _RECORDS.isdisjoint(path.parts):
                self._stamps[name] = _stamp_of(path)
                # A library is often opened by several names.
                if digest := self._by_stamp.get(self._stamps[name]) or digest_of(path, self._checkout.root):
                    self.by_name[name] = self._by_stamp[self._stamps[name]] = digest

    def add_opened(self, paths: Iterable[str]) -> None:
        self.add(_worth_a_digest(paths, self._checkout))

    def settle(self) -> list[str]:
        """Gives the files that were written since their digests were taken, and forgets those digests."""
        root = self._checkout.root
        changed = [name for name in self.by_name if _stamp_of(root / name) != self._stamps[name]]
        self.by_name |= dict.fromkeys(changed, UNKNOWN)
        return changed


def _stamp_of(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def digest_of(path: Path, root: Path) -> str | None:
    """Gives None if there is no regular file to read. A huge one is known by its size and its time.

    A small file may hold the path of the checkout at `root`, as those of a virtual environment do. That is left out.
    """
    try:
        if not path.is_file():
            return None
        if (status := path.stat()).st_size > _MAX_HASHED_BYTES:
            return f"{status.st_size} bytes, modified at {status.st_mtime_ns}"
        if status.st_size <= _MAX_SMALL_BYTES:
            return hashlib.sha256(path.read_bytes().replace(os.fsencode(f"{root}/"), b"/")).hexdigest()
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def compare(files: Mapping[str, str], checkout: Checkout) -> tuple[list[str], list[str]]:
    """Gives the names of the files that are other than they were, and of those that can't be compared."""
    here = {name: digest_of(checkout.root / name, checkout.root) for name, digest in files.items() if digest != UNKNOWN}
    changed = [name for name, digest in here.items() if digest not in (None, files[name])]
    return changed, [name for name in files if here.get(name) is None]


def other_program(request: Request, files: Mapping[str, str], checkout: Checkout) -> str | None:
    """Gives the program that PATH leads to here, if that is none of the `files`."""
    if not isinstance(request, CheckRequest) or "/" in request.command[0]:
        return None
    program = shutil.which(request.command[0])
    return program if program and digest_of(Path(program), checkout.root) not in files.values() else None

"""Brings the paths given with --copy into the starting state, before the program is recorded.

A small copy is also packed into the request, so that a report can be reproduced where the original is not at hand.
"""

import io
import os
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

from chaoskit.core.errors import UsageError
from chaoskit.core.evidence import unpack
from chaoskit.core.request import Copied
from chaoskit.core.result import Evidence

MAX_EMBEDDED_BYTES = 1 << 20
# An archive is larger than its files, by its headers and padding.
_MAX_ARCHIVE_BYTES = 4 * MAX_EMBEDDED_BYTES
_PERMISSION_BITS = 0o777
PROJECT_RECORDS = ".chaoskit"


class FileCopier:
    """Copies files and symlinks with their times and extended attributes. Two names of one file remain that."""

    def __init__(self) -> None:
        self.links: list[tuple[str, str]] = []  # Each is the first copy of a file, and a further name of it.
        self._first_copies: dict[tuple[int, int], str] = {}

    def copy(self, source: str, target: str) -> None:
        status = os.lstat(source)
        first = self._first_copies.setdefault((status.st_dev, status.st_ino), target) if status.st_nlink > 1 else target
        Path(target).unlink(missing_ok=True)  # Two --copy may overlap.
        if first == target:
            shutil.copy2(source, target, follow_symlinks=False)
        else:
            os.link(first, target, follow_symlinks=False)
            self.links.append((first, target))


def describe(path: str, origin: Path, *, leads_home: bool = False) -> Copied:
    """A path below `origin` keeps its relative name. Any other is copied in under its last name.

    If $HOME `leads_home` into the scratch directory, an absolute path in the real one keeps its name below that.
    """
    path = os.path.expanduser(path)
    source = Path(os.path.abspath(origin / path))
    if not source.exists():
        raise UsageError(f"--copy {path}: no such file or directory.")
    if not (source.is_file() or source.is_dir()):
        raise UsageError(f"--copy {path}: this is neither a file nor a directory.")
    bases = [origin]
    if leads_home:
        bases.insert(0 if os.path.isabs(path) else 1, Path.home())
    names = (str(source.relative_to(base)) for base in bases if source.is_relative_to(base))
    return Copied(str(source), next(names, source.name))


def bring_in(copies: Sequence[Copied], directory: Path, scratch_root: Path) -> list[Copied]:
    """Copies the --copy paths into `directory`, each from its archive if it has one. Small ones come back archived."""
    copier = FileCopier()
    brought = [_bring_in(copied, directory, scratch_root, copier) for copied in copies]
    # Each path has an archive of its own, which can't hold a link to a file in another.
    homes = [directory / copied.name for copied in copies]
    if any(not any(all(Path(name).is_relative_to(home) for name in link) for home in homes) for link in copier.links):
        return list(copies)
    return brought


def _bring_in(copied: Copied, directory: Path, scratch_root: Path, copier: FileCopier) -> Copied:
    target = _prepare_target(copied.name, directory)

    def names_to_skip(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if _is_skipped(Path(parent, name), scratch_root)]

    try:
        if copied.archive is not None:
            _extract(copied.archive, directory)
            return copied
        if os.path.isdir(copied.source):
            shutil.copytree(
                copied.source,
                target,
                symlinks=True,
                ignore=names_to_skip,
                copy_function=copier.copy,
                dirs_exist_ok=True,
            )
        else:
            copier.copy(os.path.realpath(copied.source), str(target))
        return Copied(copied.source, copied.name, _archive_if_small(target, copied.name))
    except (OSError, tarfile.TarError) as error:
        raise UsageError(f"cannot copy {copied.source}: {error}") from None
    except RecursionError:
        raise UsageError(f"cannot copy {copied.source}: it is nested too deeply. Make it with --setup.") from None


def _is_skipped(path: Path, scratch_root: Path) -> bool:
    """Sockets and FIFOs can't be copied. chaoskit's records and its scratch directory are not the user's data."""
    return path.is_socket() or path.is_fifo() or path.name == PROJECT_RECORDS or path == scratch_root


def _prepare_target(name: str, directory: Path) -> Path:
    """Makes the parents of a name in `directory`. The name is checked first: anyone may have written the report."""
    target = directory / name
    if not target.resolve().is_relative_to(directory):
        raise UsageError(f"the copy of {name!r} would reach outside the scratch directory.")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _extract(packed: bytes, directory: Path) -> None:
    """Makes links, directories and small files, without special mode bits. Any other member is passed over."""
    tar_bytes = unpack(Evidence(packed), _MAX_ARCHIVE_BYTES)
    times = {}
    with tarfile.open(fileobj=io.BytesIO(tar_bytes), mode="r:") as archive:
        for member in archive:
            target = _prepare_target(member.name, directory)
            mode = member.mode & _PERMISSION_BITS
            if member.issym():
                target.symlink_to(member.linkname)
            elif member.islnk():
                target.hardlink_to(_prepare_target(member.linkname, directory))
            elif member.isdir():
                target.mkdir(mode | 0o700, exist_ok=True)  # Its own members have yet to be made in it.
            elif member.isfile() and member.size <= MAX_EMBEDDED_BYTES:
                content = archive.extractfile(member)
                assert content is not None
                target.write_bytes(content.read())
                target.chmod(mode)
            else:
                continue
            times[target] = member.mtime
    for target, mtime in times.items():
        os.utime(target, (mtime, mtime), follow_symlinks=False)


def _archive_if_small(path: Path, name: str) -> bytes | None:
    # Each entry counts with its header, so that very many empty files are not taken for small.
    size_bytes = sum(tarfile.BLOCKSIZE + entry.lstat().st_size for entry in [path, *path.rglob("*")])
    if size_bytes > MAX_EMBEDDED_BYTES:
        return None
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(path, name)
    return packed.getvalue()

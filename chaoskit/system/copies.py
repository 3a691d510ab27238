"""Brings the paths given with --copy into the starting state, before the program is recorded.

A small copy is also packed into the request, so that a report can be reproduced where the original is not at hand.
"""

import io
import os
import shutil
import tarfile
from pathlib import Path

from chaoskit.core.errors import UsageError
from chaoskit.core.evidence import unpack
from chaoskit.core.request import Copied
from chaoskit.core.result import Evidence

MAX_EMBEDDED_BYTES = 1 << 20
# An archive is larger than its files, by its headers and padding.
_MAX_ARCHIVE_BYTES = 4 * MAX_EMBEDDED_BYTES
_PERMISSION_BITS = 0o777
_PROJECT_RECORDS = ".chaoskit"


def describe(path: str, origin: Path) -> Copied:
    """A path below `origin` keeps its relative name. Any other is copied in under its last name."""
    source = Path(os.path.abspath(origin / path))
    if not source.exists():
        raise UsageError(f"--copy {path}: no such file or directory.")
    if not (source.is_file() or source.is_dir()):
        raise UsageError(f"--copy {path}: this is neither a file nor a directory.")
    name = str(source.relative_to(origin)) if source.is_relative_to(origin) else source.name
    return Copied(str(source), name)


def bring_in(copied: Copied, directory: Path, scratch_root: Path) -> Copied:
    """Copies a --copy path into `directory`, from its archive if it has one. A small one is given back archived."""
    target = _prepare_target(copied.name, directory)

    def names_to_skip(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if _is_skipped(Path(parent, name), scratch_root)]

    try:
        if copied.archive is not None:
            _extract(copied.archive, directory)
            return copied
        if os.path.isdir(copied.source):
            shutil.copytree(copied.source, target, symlinks=True, ignore=names_to_skip, dirs_exist_ok=True)
        else:
            shutil.copy2(copied.source, target)
        return Copied(copied.source, copied.name, _archive_if_small(target, copied.name))
    except (OSError, tarfile.TarError) as error:
        raise UsageError(f"cannot copy {copied.source}: {error}") from None
    except RecursionError:
        raise UsageError(f"cannot copy {copied.source}: it is nested too deeply. Make it with --setup.") from None


def _is_skipped(path: Path, scratch_root: Path) -> bool:
    """Sockets and FIFOs can't be copied. chaoskit's records and its scratch directory are not the user's data."""
    return path.is_socket() or path.is_fifo() or path.name == _PROJECT_RECORDS or path == scratch_root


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
                os.utime(target, (member.mtime, member.mtime))


def _archive_if_small(path: Path, name: str) -> bytes | None:
    # Each entry counts with its header, so that very many empty files are not taken for small.
    size_bytes = sum(tarfile.BLOCKSIZE + entry.lstat().st_size for entry in [path, *path.rglob("*")])
    if size_bytes > MAX_EMBEDDED_BYTES:
        return None
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(path, name)
    return packed.getvalue()

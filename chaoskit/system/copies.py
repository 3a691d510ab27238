"""The paths given with --copy."""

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
_OWN_FILES = ".chaoskit"


def describe(path: str, origin: Path) -> Copied:
    """A path below `origin` keeps its relative name; any other is copied in under its last name."""
    source = Path(os.path.abspath(origin / path))
    if not source.exists():
        raise UsageError(f"--copy {path}: no such file or directory.")
    if not (source.is_file() or source.is_dir()):
        raise UsageError(f"--copy {path}: this is neither a file nor a directory.")
    return Copied(str(source), str(source.relative_to(origin)) if source.is_relative_to(origin) else source.name)


def _inside(name: str, directory: Path) -> Path:
    """The name may come from a report, which anyone may have written."""
    target = directory / name
    if not target.resolve().is_relative_to(directory):
        raise UsageError(f"the copy of {name!r} would reach outside the scratch directory.")
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _unpack(packed: bytes, directory: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(unpack(Evidence(packed), 4 * MAX_EMBEDDED_BYTES)), mode="r:") as archive:
        for member in archive:
            target = _inside(member.name, directory)
            if member.issym():
                target.symlink_to(member.linkname)
            elif member.islnk():
                target.hardlink_to(_inside(member.linkname, directory))
            elif member.isdir():
                target.mkdir(member.mode & 0o777 | 0o700, exist_ok=True)
            elif member.isfile() and member.size <= MAX_EMBEDDED_BYTES and (content := archive.extractfile(member)):
                target.write_bytes(content.read())
                target.chmod(member.mode & 0o777)
                os.utime(target, (member.mtime, member.mtime))


def bring_in(copied: Copied, directory: Path, scratch_root: Path) -> Copied:
    """Copies it into `directory`, and returns it with its content if that is small."""
    target = _inside(copied.name, directory)

    def left_out(parent: str, names: list[str]) -> list[str]:
        paths = [Path(parent, name) for name in names]
        special = [path for path in paths if path.is_socket() or path.is_fifo()]
        return [path.name for path in paths if path in special or path.name == _OWN_FILES or path == scratch_root]

    try:
        if copied.archive is not None:
            _unpack(copied.archive, directory)
            return copied
        if os.path.isdir(copied.source):
            shutil.copytree(copied.source, target, symlinks=True, ignore=left_out, dirs_exist_ok=True)
        else:
            shutil.copy2(copied.source, target)
    except (OSError, tarfile.TarError) as error:
        raise UsageError(f"cannot copy {copied.source}: {error}") from None
    return Copied(copied.source, copied.name, _pack(target, copied.name))


def _pack(path: Path, name: str) -> bytes | None:
    if sum(512 + entry.lstat().st_size for entry in [path, *path.rglob("*")]) > MAX_EMBEDDED_BYTES:
        return None
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(path, name)
    return packed.getvalue()

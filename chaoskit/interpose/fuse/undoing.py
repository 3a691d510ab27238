"""Takes back one change to a name or an attribute in a mount's real directory. volatile.py says which.

Under the model `linux` such changes are lost from the newest backwards, so each finds the directory as it has left it.
The directory may be changed behind the mount too. So nothing is removed or moved unless it is still the same file.
"""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from chaoskit.core.op import MAKES_NODE, ROOT_NODE, Kind


def node_of(status: os.stat_result) -> int:
    """A file that the journal knows is kept open, or has a name, so its number can't go to another meanwhile."""
    return ROOT_NODE + 1 + (status.st_dev << 64 | status.st_ino)


def path_of(fd: int) -> str:
    return f"/proc/self/fd/{fd}"


def reopen(file: int | bytes | str) -> int:
    """Opens a file for reading and writing, even if its mode says otherwise, as a read-only object's does."""
    path = path_of(file) if isinstance(file, int) else file
    try:
        return os.open(path, os.O_RDWR)
    except PermissionError:
        mode = stat.S_IMODE(os.stat(path).st_mode)
        os.chmod(path, mode | stat.S_IRUSR | stat.S_IWUSR)
        try:
            return os.open(path, os.O_RDWR)
        finally:
            os.chmod(path, mode)


@contextmanager
def closing_fd(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


@dataclass(frozen=True)
class NameChange:
    index: int  # This is the index of its operation in the page cache.
    kind: Kind
    path: bytes
    source: bytes
    node: int
    before: os.stat_result | None  # This is what `path` named before.
    kept_fd: int | None  # If that has lost the name, this O_PATH descriptor keeps it alive.

    def close(self) -> None:
        if self.kept_fd is not None:
            os.close(self.kept_fd)


class Undoing:
    """Serves one power loss. Close it at the end."""

    def __init__(self) -> None:
        self._remade: dict[int, int] = {}  # A file that had no name left is made anew. This has its new descriptor.

    def close(self) -> None:
        for fd in self._remade.values():
            os.close(fd)

    def undo(self, change: NameChange) -> None:
        """Raises OSError if the directory is not as the change has left it."""
        path, before = change.path, change.before
        if change.kind not in (Kind.UNLINK, Kind.RMDIR):
            self._require_same(path, change.node)
        if change.kind is Kind.MKDIR:
            os.rmdir(path)
        elif change.kind in MAKES_NODE or change.kind is Kind.LINK:
            os.unlink(path)
        elif change.kind is Kind.RENAME:
            if os.path.lexists(change.source):
                raise FileExistsError(errno.EEXIST, "the old name is taken")
            os.rename(path, change.source)
        elif before and change.kept_fd is None:
            _set_attributes(path, before, with_times=change.kind is Kind.UTIME)
        if before and change.kept_fd is not None:
            self._bring_back(path, before, change.kept_fd)

    def _require_same(self, path: bytes, node: int) -> None:
        due = node_of(os.fstat(self._remade[node])) if node in self._remade else node
        if node_of(os.lstat(path)) != due:
            raise OSError(errno.ESTALE, "it is another file by now")

    def _bring_back(self, path: bytes, before: os.stat_result, kept_fd: int) -> None:
        fd = self._remade.get(node_of(before), kept_fd)
        if stat.S_ISREG(before.st_mode) and os.fstat(fd).st_nlink:
            # Only with a directory's descriptor does Python call linkat, which can follow the link in /proc.
            os.link(path_of(fd), path, src_dir_fd=fd, follow_symlinks=True)
            return
        if stat.S_ISDIR(before.st_mode):
            os.mkdir(path)
        elif stat.S_ISLNK(before.st_mode):
            os.symlink(os.readlink("", dir_fd=kept_fd), path)
        elif stat.S_ISREG(before.st_mode):
            with open(reopen(fd), "rb") as old, open(path, "xb") as new:
                shutil.copyfileobj(old, new)
        else:
            os.mknod(path, before.st_mode, before.st_rdev)
        _set_attributes(path, before, with_times=True)
        if node_of(before) in self._remade:
            os.close(fd)
        self._remade[node_of(before)] = os.open(path, os.O_PATH | os.O_NOFOLLOW)


def _set_attributes(path: bytes, status: os.stat_result, *, with_times: bool) -> None:
    now = os.lstat(path)
    if (now.st_uid, now.st_gid) != (status.st_uid, status.st_gid):
        os.chown(path, status.st_uid, status.st_gid, follow_symlinks=False)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(path, stat.S_IMODE(status.st_mode))
    if with_times:
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)

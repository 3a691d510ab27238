"""What the execute stage does to a paused program from outside: it unlinks its log, or makes its locks outlive it."""

import fcntl
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from chaoskit.core.errors import NotApplicable
from chaoskit.core.pattern import matches
from chaoskit.interpose.kernel import RangeLock
from chaoskit.interpose.process_tree import ProcessTree

# This gives each watched directory by what its paths begin with in a trace. That is nothing for the one under test.
Directories = Mapping[str, Path]


@dataclass(frozen=True)
class _OpenFile:
    name: str  # This is its path in a trace.
    path: Path
    pid: int
    fd: int


@dataclass(frozen=True)
class _Lock:
    file_name: str
    is_flock: bool  # Otherwise it is a POSIX or OFD lock on a range of bytes.
    is_exclusive: bool
    start: int
    length: int  # A length of 0 reaches to the end of the file, however that grows.


def unlink_open(process_tree: ProcessTree, directories: Directories, pattern: str, *, nfs: bool) -> list[str]:
    """Unlinks each open file that matches, and returns their names.

    With `nfs` the file is renamed instead, as an NFS client does it, so its link count stays 1.
    """
    paths = {file.name: file.path for file in _open_files(process_tree, directories, pattern)}
    if not paths:
        raise NotApplicable(f"the program has no open file that matches {pattern!r}, so nothing was unlinked.")
    for path in paths.values():
        if nfs:
            path.rename(path.with_name(f".nfs{path.stat().st_ino:016x}00000001"))
        else:
            path.unlink()
    return sorted(paths)


def kill_keeping_locks(
    process_tree: ProcessTree, directories: Directories, pattern: str, holder: ExitStack
) -> list[str]:
    """Kills the process tree and takes over its locks, until `holder` closes. Returns the names of the locked files."""
    files = list(_open_files(process_tree, directories, pattern))
    paths = {file.name: file.path for file in files}
    locks = [lock for file in files for lock in _locks_on(file)]
    if not locks:
        raise NotApplicable("the program holds no lock in its directory at this point, so none can go stale.")
    # An exclusive lock on a range can be taken only through a descriptor that is open for writing.
    needs_writing = {lock.file_name for lock in locks if lock.is_exclusive and not lock.is_flock}
    names = sorted({lock.file_name for lock in locks})
    fds: dict[str, int] = {}
    for name in names:
        fds[name] = os.open(paths[name], os.O_RDWR if name in needs_writing else os.O_RDONLY)
        holder.callback(os.close, fds[name])
    process_tree.kill()
    for lock in locks:
        _take(lock, fds[lock.file_name])
    return names


def _open_files(process_tree: ProcessTree, directories: Directories, pattern: str) -> Iterator[_OpenFile]:
    """Yields the matching files that the process tree has open.

    They are found by inode, because the name that a file was opened under may be gone. For example, a lock file may be
    opened under a temporary name and then linked into place.
    """
    names: dict[tuple[int, int], tuple[str, Path]] = {}
    for prefix, directory in directories.items():
        for path in directory.rglob("*"):
            status = path.lstat()
            if stat.S_ISREG(status.st_mode):
                names[status.st_dev, status.st_ino] = str(prefix / path.relative_to(directory)), path
    for pid in process_tree.holders():
        for fd_link in Path(f"/proc/{pid}/fd").glob("*"):
            with suppress(FileNotFoundError):  # A thread that is not paused may have closed it meanwhile.
                status = fd_link.stat()
                found = names.get((status.st_dev, status.st_ino))
                if found and matches(pattern, found[0]):
                    yield _OpenFile(*found, pid, int(fd_link.name))


def _locks_on(file: _OpenFile) -> Iterator[_Lock]:
    """Reads /proc/PID/fdinfo, where a lock is a line like `lock: 1: POSIX ADVISORY WRITE pid device:inode 0 EOF`."""
    for line in Path(f"/proc/{file.pid}/fdinfo/{file.fd}").read_text().splitlines():
        match line.split():
            case ["lock:", _, "FLOCK" | "POSIX" | "OFDLCK" as kind, _, access, _, _, first_byte, last_byte]:
                start = int(first_byte)
                length = 0 if last_byte == "EOF" else int(last_byte) - start + 1
                yield _Lock(file.name, kind == "FLOCK", access == "WRITE", start, length)


def _take(lock: _Lock, fd: int) -> None:
    if lock.is_flock:
        operation = fcntl.LOCK_EX if lock.is_exclusive else fcntl.LOCK_SH
        fcntl.flock(fd, operation | fcntl.LOCK_NB)
        return
    # An OFD lock conflicts with POSIX locks, and unlike them it survives this process closing the file elsewhere.
    kind = fcntl.F_WRLCK if lock.is_exclusive else fcntl.F_RDLCK
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, RangeLock(kind, os.SEEK_SET, lock.start, lock.length).pack())

"""The faults that are done to a held program from outside: an unlinked log, and locks that outlive it."""

import fcntl
import os
import stat
import struct
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from chaoskit.core.errors import NotApplicable
from chaoskit.core.pattern import matches
from chaoskit.interpose.process_tree import ProcessTree


@dataclass(frozen=True)
class _OpenFile:
    name: str  # relative to the directory
    pid: int
    fd: int


def _open_files(family: ProcessTree, directory: Path) -> Iterator[_OpenFile]:
    """By inode: the name that a file was opened under may be gone, as with a lock taken by link."""
    statuses = {path: path.lstat() for path in directory.rglob("*")}
    names = {(s.st_dev, s.st_ino): path for path, s in statuses.items() if stat.S_ISREG(s.st_mode)}
    for pid in family.holders():
        for handle in Path(f"/proc/{pid}/fd").glob("*"):
            with suppress(FileNotFoundError):  # closed meanwhile by a thread that is not held
                status = handle.stat()
                if path := names.get((status.st_dev, status.st_ino)):
                    yield _OpenFile(str(path.relative_to(directory)), pid, int(handle.name))


def unlink_open(family: ProcessTree, directory: Path, pattern: str, *, nfs: bool) -> list[str]:
    """Takes the name from each open file that matches. An NFS client renames it, so its link count stays 1."""
    names = sorted({file.name for file in _open_files(family, directory) if matches(pattern, file.name)})
    if not names:
        raise NotApplicable(f"the program has no open file that matches {pattern!r}, so nothing was unlinked.")
    for path in (directory / name for name in names):
        if nfs:
            path.rename(path.with_name(f".nfs{path.stat().st_ino:016x}00000001"))
        else:
            path.unlink()
    return names


def _take(fd: int, lock: list[str]) -> None:
    """`lock` is a line of /proc/PID/fdinfo: `lock: 1: POSIX ADVISORY WRITE pid device:inode start end`."""
    exclusive = lock[4] == "WRITE"
    if lock[2] == "FLOCK":
        fcntl.flock(fd, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        return
    start = int(lock[7])
    length = 0 if lock[8] == "EOF" else int(lock[8]) - start + 1
    # An OFD lock conflicts with POSIX locks, and survives this process closing the file elsewhere.
    request = struct.pack("hhqqi4x", fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK, os.SEEK_SET, start, length, 0)
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, request)


def kill_keeping_locks(family: ProcessTree, directory: Path, pattern: str, holder: ExitStack) -> list[str]:
    """Kills the family and takes over its locks, until `holder` closes. Returns the locked files."""
    descriptors: dict[str, int] = {}
    locks: list[tuple[str, list[str]]] = []
    for file in (file for file in _open_files(family, directory) if matches(pattern, file.name)):
        for words in map(str.split, Path(f"/proc/{file.pid}/fdinfo/{file.fd}").read_text().splitlines()):
            if words[:1] == ["lock:"] and words[2] in ("FLOCK", "POSIX", "OFDLCK"):
                locks.append((file.name, words))
    if not locks:
        raise NotApplicable("the program holds no lock in its directory at this point, so none can go stale.")
    needs_writing = {name for name, lock in locks if lock[2] != "FLOCK" and lock[4] == "WRITE"}
    for name in dict(locks):
        descriptors[name] = os.open(directory / name, os.O_RDWR if name in needs_writing else os.O_RDONLY)
        holder.callback(os.close, descriptors[name])
    family.kill()
    for name, lock in locks:
        _take(descriptors[name], lock)
    return sorted(descriptors)

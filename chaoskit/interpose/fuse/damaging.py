"""Carries out `corrupt` on the real files of a mount. crash/corruption.py says what each kind of damage is."""

import os
import random
import stat
from pathlib import Path

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.damage import Damage
from chaoskit.core.errors import UsageError
from chaoskit.core.fault import Corruption, Fault
from chaoskit.core.pattern import escape, matches
from chaoskit.crash.corruption import block_around, describe
from chaoskit.interpose.fuse.undoing import closing_fd, reopen
from chaoskit.interpose.fuse.volatile import VolatileJournal

_TRIES_FOR_DATA = 64


class Damaging:
    """Each method says what it has done, or raises UsageError if there was nothing to damage."""

    def __init__(self, root: bytes, journal: VolatileJournal) -> None:
        self._root = Path(os.fsdecode(root))
        self._journal = journal

    def _files(self) -> list[str]:
        """No symlink is followed, since it may lead out of the directory."""
        paths = (Path(directory, name) for directory, _, names in os.walk(self._root) for name in names)
        return sorted(str(path.relative_to(self._root)) for path in paths if stat.S_ISREG(path.lstat().st_mode))

    def as_written(self, damage: Damage) -> str:
        path = next((path for path in self._files() if matches(damage.pattern, path)), None)
        if path is None:
            raise UsageError(f"no file in the mount matches {damage.pattern}.")
        if damage.offset is None:
            (self._root / path).unlink()
            return describe(damage.corruption, path, None, 0, BLOCK_BYTES)
        with closing_fd(reopen(str(self._root / path))) as fd:
            return self._strike(fd, path, damage.corruption, damage.offset)

    def anywhere(self, fault: Fault, seed: int) -> str:
        paths = [path for path in self._files() if (self._root / path).stat().st_size]
        if not paths:
            raise UsageError("the mount has no file with any content.")
        path = random.Random(seed).choice(paths)
        return self.within(str(self._root / path), path, None, fault, seed)

    def within(self, file: int | bytes | str, path: str, part: range | None, fault: Fault, seed: int) -> str:
        """Strikes a byte of this part of the file, or of all of it. The seed chooses, and avoids zeros."""
        chance = random.Random(f"{seed} {path} {part}")
        corruption = chance.choice(fault.corruptions)
        with closing_fd(reopen(file)) as fd:
            size = os.fstat(fd).st_size
            offsets = range(part.start, min(part.stop, size)) if part else range(size)
            if not offsets:
                raise UsageError(f"{escape(path)} has no byte there.")
            candidates = [chance.choice(offsets) for _ in range(_TRIES_FOR_DATA)]
            offset = next((each for each in candidates if os.pread(fd, 1, each) != b"\0"), offsets[0])
            return self._strike(
                fd, path, corruption, offset - offset % BLOCK_BYTES if corruption is Corruption.CUT else offset
            )

    def _strike(self, fd: int, path: str, corruption: Corruption, offset: int) -> str:
        status = os.fstat(fd)
        if offset >= status.st_size:
            raise UsageError(f"{escape(path)} has only {status.st_size} bytes.")
        start, end = block_around(offset, status.st_size, BLOCK_BYTES)
        if corruption is Corruption.CUT:
            self._journal.take_as_it_is(fd)
            os.ftruncate(fd, offset)
        elif corruption is Corruption.FLIP:
            os.pwrite(fd, bytes([os.pread(fd, 1, offset)[0] ^ 1]), offset)
        elif corruption is Corruption.ZERO:
            os.pwrite(fd, bytes(end - start), start)
        elif earlier := self._journal.earlier_block(fd, start // BLOCK_BYTES):
            os.pwrite(fd, earlier[: end - start], start)
        else:
            raise UsageError(f"that block of {escape(path)} has not been written lately through this mount.")
        os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))  # Damage leaves no new time.
        return describe(corruption, path, offset, status.st_size, BLOCK_BYTES)

"""Keeps a second process from opening the reference store.

The lock is the file LOCK.<n> with the highest number. It is held with flock, and names its holder's pid and host.

An NFS server keeps the lock of a client process that has died. An opener does not break such a stale lock. It makes a
hard link with the next number instead. If two openers race, only one can make that link, whereas both could rename.
"""

import fcntl
import json
import logging
import os
import re
from pathlib import Path

from chaoskit.refstore.errors import Locked

_log = logging.getLogger(__package__)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except OSError:
        return True  # The process exists, and belongs to another user.
    return True


class InstanceLock:
    """Takes the lock of the store in `root` for this process, or raises Locked."""

    def __init__(self, root: Path, host: str) -> None:
        self._root = root
        self.host = host
        previous = self._highest_number()
        dead_pid = self.require_free(previous) if previous else None
        # The file is locked and filled under a name of its own, so that nobody ever sees a lock without a holder.
        candidate = root / f"LOCK.new-{os.urandom(8).hex()}"
        self._file = candidate.open("xb")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._file.write(json.dumps({"pid": os.getpid(), "host": host}).encode())
            self._file.flush()
            self._claim(candidate, previous + 1)
        except BaseException:
            candidate.unlink(missing_ok=True)
            self._file.close()
            raise
        if dead_pid:
            _log.warning("replaced the stale lock of dead pid %d with LOCK.%d", dead_pid, previous + 1)

    def _highest_number(self) -> int:
        """Returns the number of the lock that counts, or 0 if the store has never been opened."""
        matches = (re.fullmatch(r"LOCK\.([0-9]+)", name) for name in os.listdir(self._root))
        return max((int(match[1]) for match in matches if match), default=0)

    def require_free(self, number: int) -> int | None:
        """Raises Locked if the lock must be respected. Returns its holder's pid if it is stale, or None if free."""
        try:
            with (self._root / f"LOCK.{number}").open("rb") as file:
                try:
                    # The probe is a shared lock, so that two openers don't take each other for the holder.
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    return None
                except BlockingIOError:
                    holder = json.load(file)
        except FileNotFoundError:
            raise Locked("another process has just opened the store") from None
        except ValueError:
            raise Locked(f"LOCK.{number} is held, and does not say by whom") from None
        if self.is_stale(holder["pid"], holder["host"]):
            return int(holder["pid"])
        refusal = f"the store is held by pid {holder['pid']} on {holder['host']}"
        if holder["host"] != self.host:
            refusal += ", another host"
        raise Locked(refusal)

    def is_stale(self, pid: int, host: str) -> bool:
        """Says whether the holder is known to be dead. That can't be known of a process on another host."""
        return host == self.host and not _is_alive(pid)

    def take_name(self, candidate: Path, name: Path) -> None:
        """Gives our locked file the lock's name, and fails if another opener has taken that name."""
        os.link(candidate, name)

    def _claim(self, candidate: Path, number: int) -> None:
        """Makes our candidate the lock with this number, or raises Locked if another opener is ahead of us."""
        try:
            self.take_name(candidate, self._root / f"LOCK.{number}")
        except (FileExistsError, FileNotFoundError):  # The winner has our number, or has removed our candidate.
            raise Locked("another process has just opened the store") from None
        if self._highest_number() != number:  # We were so slow that our number was used and removed meanwhile.
            raise Locked("another process has just opened the store")
        self.remove_all_but(number)

    def remove_all_but(self, number: int) -> None:
        """Removes the older locks, and every opener's candidate."""
        for path in sorted(self._root.glob("LOCK.*")):
            if re.fullmatch(r"LOCK\.([0-9]+|new-.*)", path.name) and path.name != f"LOCK.{number}":
                path.unlink(missing_ok=True)

    def release(self) -> None:
        """Unlocks the file. The file itself stays, so that the numbers only ever rise."""
        self._file.close()

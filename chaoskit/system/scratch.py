"""The scratch directory of one chaoskit process, and everything that runs in it.

Every stage that runs a program starts it here, so that leaving the `Scratch` ends all processes and removes all files.
"""

import errno
import fcntl
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from chaoskit.core.errors import DISK_FULL, ToolError
from chaoskit.core.result import Usage
from chaoskit.interpose.forks import WarmParent
from chaoskit.interpose.fuse.mounts import clear_dead_mounts
from chaoskit.interpose.interposers import start_process_tree
from chaoskit.interpose.process_tree import Launch, ProcessTree
from chaoskit.system import disk
from chaoskit.system.ports import free_port

_PREFIX = "chaoskit-scratch-"
_OWNER_FILE = "owner.lock"
_MEMORY_HOME = Path("/dev/shm")
_MEMORY_NEEDED_BYTES = 48 << 20  # This is less than the 64 MiB that a container has there.


def scratch_home(*, small: bool = False) -> Path:
    """Chooses where scratch directories are made.

    Work that is known to be `small` goes to memory, where syncs cost nothing, unless the user has set $TMPDIR.
    """
    may_use_memory = small and "TMPDIR" not in os.environ and os.access(_MEMORY_HOME, os.W_OK)
    if may_use_memory and shutil.disk_usage(_MEMORY_HOME).free > _MEMORY_NEEDED_BYTES:
        return _MEMORY_HOME
    return Path(tempfile.gettempdir())


class _Metered(threading.local):
    """The process trees that this thread has launched since it last called `Scratch.meter`, if it ever has."""

    process_trees: list[ProcessTree] | None = None


class Scratch:
    """A private directory. Its owner holds a lock in it, so that a later run can tell when it has been left behind."""

    def __init__(
        self, *, small: bool = False, parent: WarmParent | None = None, max_memory_bytes: int | None = None
    ) -> None:
        """`parent` forks the Python functions that commands may name. The memory limit is for each process tree."""
        _clear_abandoned(scratch_home())
        if "TMPDIR" not in os.environ:
            _clear_abandoned(_MEMORY_HOME)
        self.root = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=scratch_home(small=small))).resolve()
        # The file gets its name only once it is locked, or another run could take this directory for abandoned.
        unlocked_path = self.root / "starting"
        self._owner_file = unlocked_path.open("wb")
        fcntl.flock(self._owner_file, fcntl.LOCK_EX)
        unlocked_path.rename(self.root / _OWNER_FILE)
        self._parent = parent
        self._max_memory_bytes = max_memory_bytes
        self._metered = _Metered()
        self._port_claims: dict[object, ExitStack] = {}
        self._lock = threading.Lock()  # It guards the next two.
        self._process_trees: list[ProcessTree] = []
        self._is_stopping = False

    def next_port(self, user: object) -> int:
        """Gives `user`, such as a workspace, a new port and frees its last, where old connections may still linger."""
        claim = self._port_claims.setdefault(user, ExitStack())
        claim.close()
        return claim.enter_context(free_port())

    def is_function(self, command: Sequence[str]) -> bool:
        """Says whether the command, or the script of a shell, names a function of the warm parent."""
        return self._parent is not None and self._parent.can_run(command)

    def launch(self, launch: Launch) -> ProcessTree:
        """Sets up a process tree, which is closed with the scratch directory at the latest. Any thread may call it."""
        parent = self._parent if self.is_function(launch.command) else None
        process_tree = start_process_tree(replace(launch, parent=parent, max_memory_bytes=self._max_memory_bytes))
        if self._metered.process_trees is not None:
            self._metered.process_trees.append(process_tree)
        with self._lock:
            self._process_trees = [other for other in self._process_trees if not other.closed]
            self._process_trees.append(process_tree)
            if self._is_stopping:
                raise ToolError("the run is stopping.")
        return process_tree

    def meter(self) -> Callable[[], Usage]:
        """Starts to measure what this thread launches. Call the result for the total, once all of that has ended."""
        started_s = time.monotonic()
        process_trees: list[ProcessTree] = []
        self._metered.process_trees = process_trees

        def total() -> Usage:
            elapsed = Usage(round(time.monotonic() - started_s, 4))
            return sum((process_tree.usage for process_tree in process_trees), start=elapsed)

        return total

    def stop(self) -> None:
        """Kills what runs, and starts nothing more. Any thread may call this."""
        with self._lock:
            self._is_stopping = True
            for process_tree in self._process_trees:
                process_tree.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.stop()
        for process_tree in self._process_trees:
            process_tree.close()
        for claim in self._port_claims.values():
            claim.close()
        disk.remove(self.root)
        self._owner_file.close()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise ToolError(DISK_FULL) from error


def _clear_abandoned(home: Path) -> None:
    """Removes this user's scratch directories whose owner has ended without doing so."""
    for root in home.glob(f"{_PREFIX}*"):
        # An error means that the directory is still in use, or that another run has just cleared it.
        with suppress(OSError):
            if root.lstat().st_uid != os.getuid() or root.is_symlink():
                continue
            with (root / _OWNER_FILE).open("rb") as owner_file:
                fcntl.flock(owner_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                clear_dead_mounts(root)
                disk.remove(root)

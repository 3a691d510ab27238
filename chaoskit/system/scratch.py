"""The scratch directory of one chaoskit process, and everything that runs in it."""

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
_MEMORY = Path("/dev/shm")
_ROOM_BYTES = 48 << 20  # a container has 64 MiB there


def scratch_home(*, small: bool = False) -> Path:
    """What is known to be `small` goes to memory, where syncs cost nothing, unless the user has set $TMPDIR."""
    may_use_memory = small and "TMPDIR" not in os.environ and os.access(_MEMORY, os.W_OK)
    return _MEMORY if may_use_memory and shutil.disk_usage(_MEMORY).free > _ROOM_BYTES else Path(tempfile.gettempdir())


class Scratch:
    """Its owner holds a lock on it, so that a later run can tell when it has been left behind."""

    def __init__(
        self, *, small: bool = False, parent: WarmParent | None = None, max_memory_bytes: int | None = None
    ) -> None:
        for home in {scratch_home(), *[_MEMORY] * ("TMPDIR" not in os.environ)}:
            _clear_abandoned(home)
        self.root = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=scratch_home(small=small))).resolve()
        self._owner = (self.root / "starting").open("wb")
        fcntl.flock(self._owner, fcntl.LOCK_EX)
        (self.root / "starting").rename(self.root / _OWNER_FILE)
        self._guard = threading.Lock()
        self._families: list[ProcessTree] = []
        self._stopping = False
        self._parent, self._max_memory_bytes = parent, max_memory_bytes
        self._meters = threading.local()
        self._ports: dict[object, ExitStack] = {}

    def next_port(self, user: object) -> int:
        """Takes back the one that `user` had, on which a killed server's connections may linger."""
        claim = self._ports.setdefault(user, ExitStack())
        claim.close()
        return claim.enter_context(free_port())

    def is_function(self, command: Sequence[str]) -> bool:
        """Whether the command, or its shell script, is the name of one of the warm parent's functions."""
        return self._parent is not None and command[-1] in self._parent.functions

    def launch(self, launch: Launch) -> ProcessTree:
        parent = self._parent if self.is_function(launch.command) else None
        family = start_process_tree(replace(launch, parent=parent, max_memory_bytes=self._max_memory_bytes))
        vars(self._meters).get("families", []).append(family)
        with self._guard:
            self._families = [*(other for other in self._families if not other.closed), family]
            if self._stopping:
                raise ToolError("the run is stopping.")
        return family

    def meter(self) -> Callable[[], Usage]:
        """Gives a function that tells what this thread's families have cost from now on, once they have ended."""
        families, started = list[ProcessTree](), time.monotonic()
        self._meters.families = families
        return lambda: sum((family.usage for family in families), Usage(round(time.monotonic() - started, 4)))

    def stop(self) -> None:
        """Kills what runs, and starts nothing more. Any thread may call this."""
        with self._guard:
            self._stopping = True
            for family in self._families:
                family.abandon()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.stop()
        for family in self._families:
            family.close()
        for claim in self._ports.values():
            claim.close()
        disk.remove(self.root)
        self._owner.close()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise ToolError(DISK_FULL) from error


def _clear_abandoned(home: Path) -> None:
    for root in home.glob(f"{_PREFIX}*"):
        with suppress(OSError):  # another's, still in use, or just cleared by another run
            if root.lstat().st_uid == os.getuid() and not root.is_symlink():
                with (root / _OWNER_FILE).open("rb") as owner:
                    fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    clear_dead_mounts(root)
                    disk.remove(root)

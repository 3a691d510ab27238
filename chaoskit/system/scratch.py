"""The scratch directory of one chaoskit process, and everything that runs in it.

Every stage that runs a program starts it here, so that leaving the `Scratch` ends all processes and removes all files.
It also puts each behind the fence, which stops a change outside before it takes effect.
"""

import fcntl
import os
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from chaoskit.core.errors import ChangeStopped, Inconclusive, NeedsTracer, StartAgain, ToolError, limit_hit_by
from chaoskit.core.result import Usage
from chaoskit.interpose.failures import NamespaceDenied
from chaoskit.interpose.forks import WarmParent
from chaoskit.interpose.fuse.mounts import clear_dead_mounts
from chaoskit.interpose.interposers import start_process_tree
from chaoskit.interpose.launch import WATCHING_INTERPOSER, Detail
from chaoskit.interpose.process_tree import Launch, ProcessTree
from chaoskit.interpose.view import Bind, User, View
from chaoskit.system import disk, shared_segments, users
from chaoskit.system.places import describe_stop, is_within
from chaoskit.system.ports import free_port

_PREFIX = "chaoskit-scratch-"
_OWNER_FILE = "owner.lock"
_MEMORY_HOME = Path("/dev/shm")
_MEMORY_NEEDED_BYTES = 48 << 20  # This is less than the 64 MiB that a container has there.
_MADE_FILE = "made"
NO_NAMESPACE_REMEDY = (
    "Allow namespaces (Docker: --cap-add SYS_ADMIN --security-opt apparmor=unconfined; Ubuntu: sysctl "
    "kernel.apparmor_restrict_unprivileged_userns=0), or keep the data in the scratch directory with --home, --copy or "
    "{dir}. --ignore lets a path be changed for real."
)
_WORKSPACE = re.compile(r"^([0-9]+/data|initial)/")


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
        self,
        *,
        small: bool = False,
        parent: WarmParent | None = None,
        max_memory_bytes: int | None = None,
        user: User | None = None,
    ) -> None:
        """`parent` forks the Python functions that commands may name. The memory limit is for each process tree."""
        home = scratch_home(small=small)
        if user and not users.can_reach(user, home):
            home = Path("/tmp")
        for each in {home, scratch_home()} if "TMPDIR" in os.environ else {home, scratch_home(), _MEMORY_HOME}:
            _clear_abandoned(each)
        self.root = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=home)).resolve()
        self.user = user
        self.traces_helpers = False
        self._made_s = time.time()
        self.first_stop: BaseException | None = None  # This was raised when the fence first stopped a program.
        # The file gets its name only once it is locked, or another run could take this directory for abandoned.
        unlocked_path = self.root / "starting"
        self._owner_file = unlocked_path.open("wb")
        fcntl.flock(self._owner_file, fcntl.LOCK_EX)
        unlocked_path.rename(self.root / _OWNER_FILE)
        (self.root / _MADE_FILE).touch()
        users.hand_over(user, self.root)
        homes = (os.path.expanduser("~"), os.getcwd(), *([user.home] if user else []))
        self._protected = [os.path.realpath(path) for path in homes]
        self._data_directories: set[str] = set()  # A change has been stopped in each of these.
        self._parent = parent
        self._max_memory_bytes = max_memory_bytes
        self._metered = _Metered()
        self._port_claims: dict[object, ExitStack] = {}
        self._lock = threading.Lock()  # It guards the next three.
        self._process_trees: list[ProcessTree] = []
        self._is_stopping = False
        self._has_killed = False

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
        view = replace(
            launch.view, scratch=self.root, protected=[*self._protected, *launch.view.protected], user=self.user
        )
        launch = replace(
            launch, parent=parent, max_memory_bytes=self._max_memory_bytes, view=view, error_for_stop=self._error_for
        )
        if launch.interposer is None and self.traces_helpers:
            launch = replace(launch, interposer=WATCHING_INTERPOSER, detail=Detail.NOTHING)
        process_tree = start_process_tree(launch)
        if self._metered.process_trees is not None:
            self._metered.process_trees.append(process_tree)
        with self._lock:
            self._clean_up_after_kills()
            self._process_trees = [other for other in self._process_trees if not other.closed]
            self._process_trees.append(process_tree)
            if self._is_stopping:
                raise ToolError("the run is stopping.")
        return process_tree

    def _clean_up_after_kills(self) -> None:
        for process_tree in self._process_trees:
            if process_tree.closed and process_tree.status is None:
                self._has_killed = True
                shared_segments.remove_made_by(process_tree.pid, self._made_s)

    def _error_for(self, stop: StartAgain) -> BaseException:
        error = self._error_for_change(stop) if isinstance(stop, ChangeStopped) else stop
        self.first_stop = self.first_stop or error
        return error

    def _error_for_change(self, stop: ChangeStopped) -> BaseException:
        """One end of a rename may be chaoskit's own, and needs no watching."""
        own = [str(self.root), *self.temporary_paths()]
        paths = [path for path in (stop.path, stop.source) if path and not any(is_within(path, each) for each in own)]
        if not paths or not all(map(os.path.isabs, paths)):
            # In place of a path, the supervisor has said what is hidden from it.
            hidden = stop.path if paths and not stop.source else "a call whose path it can't resolve"
            return Inconclusive(
                f"chaoskit can't follow {hidden}. So the program or a helper was stopped, since it might have changed "
                "your files."
            )
        stop = ChangeStopped(*paths)
        self._data_directories.update(map(os.path.dirname, paths))
        if denial := self.namespace_denial:
            return Inconclusive(
                f"{describe_stop(stop)} A private copy can't be put there, since {denial} {NO_NAMESPACE_REMEDY}"
            )
        return stop

    @cached_property
    def namespace_denial(self) -> str:
        """Says why no mount can be made here. It is empty if one can."""
        view = View(binds=[Bind(str(self.root), str(self.root))])
        try:
            with closing(start_process_tree(Launch([], self.root, {}, view=view))) as probe:
                probe.flush()
        except NamespaceDenied as denial:
            return str(denial)
        return ""

    def temporary_paths(self) -> list[str]:
        """Lists what the programs have made in /tmp and the like. Much of it is gone again."""
        return os.fsdecode((self.root / _MADE_FILE).read_bytes()).split("\0")[:-1]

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

    def _end_all(self) -> None:
        """Also removes some of the temporary files that the runs have made.

        Those are the ones in a directory of the user's that lies in /tmp, and the shared memory that a killed program
        had no chance to free.
        """
        self.stop()
        for process_tree in self._process_trees:
            process_tree.close()
        self._clean_up_after_kills()
        cleared = [*self._data_directories, *([os.path.realpath(_MEMORY_HOME)] if self._has_killed else [])]
        for path in self.temporary_paths():
            # The path had no symlink in it when it was made. One that has come since might lead anywhere.
            is_direct = os.path.realpath(os.path.dirname(path)) == os.path.dirname(path)
            if is_direct and any(is_within(path, directory) for directory in cleared):
                with suppress(OSError):
                    disk.remove(Path(path))

    def start_again(self, reason: StartAgain) -> None:
        """Ends all that runs, and allows new launches. No other thread may be at work by now."""
        self._end_all()
        self._is_stopping = False
        self.first_stop = None
        self.traces_helpers |= isinstance(reason, NeedsTracer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._end_all()
        for claim in self._port_claims.values():
            claim.close()
        disk.remove(self.root)
        self._owner_file.close()
        if isinstance(error, OSError) and (limit := limit_hit_by(error.errno)):
            raise ToolError(limit) from error
        if isinstance(error, PermissionError) and is_within(str(error.filename), str(self.root)):
            raise Inconclusive(
                disk.unreadable(_WORKSPACE.sub("", os.path.relpath(error.filename, self.root)))
            ) from error


def _clear_abandoned(home: Path) -> None:
    """Removes this user's scratch directories whose owner has ended without doing so."""
    for root in home.glob(f"{_PREFIX}*"):
        # An error means that the directory is still in use, or that another run has just cleared it.
        with suppress(OSError):
            # With --user, root gives away the directory, and keeps the file.
            is_ours = os.getuid() in (0, root.lstat().st_uid) and (root / _OWNER_FILE).lstat().st_uid == os.getuid()
            if not is_ours or root.is_symlink():
                continue
            with (root / _OWNER_FILE).open("rb") as owner_file:
                fcntl.flock(owner_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                clear_dead_mounts(root)
                disk.remove(root)

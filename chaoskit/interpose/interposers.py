"""The ways to see a program's file operations. Each gives a ProcessTree, and declares what it can't do."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.interpose.fuse.mounts import Daemon, MountOptions, require_fuse
from chaoskit.interpose.process_tree import Launch, Method, ProcessTree

ABILITIES = {
    "raw-calls": "static and Go programs, and raw system calls",
    "mappings": "stores through a shared mapping",
    "sync-all": "`sync` and `syncfs`",
    "moves": "files moved in or out",
    "rare-calls": "`O_TMPFILE` and the flags of `renameat2`",
    "whole-writes": "one write is one operation",
    "functions": "Python functions",
    "debugger": "gdb and sanitizers",
}


@dataclass(frozen=True)
class Interposer:
    name: str
    start: Callable[[Launch], ProcessTree]
    limits: Mapping[str, str]  # what happens instead, for each ability that it lacks


class MountedTree(ProcessTree):
    """The program is given a mount of its directory, in place of the directory itself."""

    def __init__(
        self, launch: Launch, mountpoint: Path, label: str = "trial", options: MountOptions | None = None
    ) -> None:
        def moved(text: str) -> str:
            return text.replace(str(launch.directory), str(mountpoint))

        env = {name: moved(value) for name, value in launch.env.items()}
        launch = replace(launch, command=list(map(moved, launch.command)), env=env)
        super().__init__(launch, Method.MOUNTED, ["-w", str(mountpoint)])
        try:
            self.flush()  # so that the shared memory is ready
            self.daemon = Daemon(launch.directory, mountpoint, self.shared_path, label, options or MountOptions())
        except BaseException:
            super().close()
            raise

    def holders(self) -> list[int]:
        return [self.daemon.pid]

    def _unmount(self) -> None:
        self.daemon.stop()

    def kill(self) -> None:
        super().kill()
        self._unmount()  # the kernel tells the daemon of closed files later, and their locks must be gone now

    def close(self) -> None:
        super().close()
        self._unmount()


class _TrialMount(MountedTree):
    """A symlink takes the mount's place afterwards, since the program may have stored that path."""

    def __init__(self, launch: Launch) -> None:
        require_fuse()
        names = (Path(f"{launch.directory}.mount-{number}") for number in itertools.count())
        self._directory, self._point = launch.directory, next(p for p in names if p.is_symlink() or not p.exists())
        self._point.unlink(missing_ok=True)
        self._point.mkdir()
        super().__init__(launch, self._point)
        self._is_mounted = True

    def _unmount(self) -> None:
        super()._unmount()
        if self._is_mounted:
            self._is_mounted = False
            with suppress(OSError):
                self._point.rmdir()
                self._point.symlink_to(self._directory)


_INTERPOSERS = (
    Interposer("syscall", lambda launch: ProcessTree(launch, Method.TRACED), {"debugger": "cannot attach"}),
    Interposer(
        "preload",
        lambda launch: ProcessTree(launch, Method.PRELOADED),
        {"raw-calls": "inconclusive", "functions": "refused"},
    ),
    Interposer(
        "fuse",
        _TrialMount,
        dict.fromkeys(("mappings", "sync-all", "moves"), "inconclusive")
        | {"rare-calls": "the call fails", "whole-writes": "may come in pieces", "functions": "refused"}
        | {"debugger": "gdb waits for a held call"},
    ),
)
INTERPOSERS = {interposer.name: interposer for interposer in _INTERPOSERS}


def fit_for(ability: str, preferred: str) -> str:
    """The name of an interposer that has the ability."""
    return next(name for name in (preferred, *INTERPOSERS) if ability not in INTERPOSERS[name].limits)


def start_process_tree(launch: Launch) -> ProcessTree:
    if launch.interposer is None:
        return ProcessTree(launch, Method.UNSEEN)
    if launch.interposer not in INTERPOSERS:
        raise unknown_name("interposer", launch.interposer, INTERPOSERS)
    if launch.parent and "functions" in INTERPOSERS[launch.interposer].limits:
        raise UsageError(f"{launch.interposer} can't see into a Python function. Use syscall, or give a command.")
    return INTERPOSERS[launch.interposer].start(launch)

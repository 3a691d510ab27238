"""A process tree whose operations are recorded by a mount: the `fuse` interposer, and the core of `chaoskit mount`."""

import itertools
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from chaoskit.interpose.fuse.mounts import Daemon, MountOptions, require_fuse
from chaoskit.interpose.process_tree import Launch, Method, ProcessTree


class MountedTree(ProcessTree):
    """The program is given a mount of its directory, in place of the directory itself."""

    def __init__(
        self, launch: Launch, mountpoint: Path, label: str = "trial", options: MountOptions | None = None
    ) -> None:
        """The table of mounts shows `label` as the source of this one."""

        def redirected(text: str) -> str:
            # A longer name that begins with the directory's, as data-10 does with data-1, is another directory.
            return re.sub(rf"{re.escape(str(launch.directory))}(?![\w.-])", lambda _: str(mountpoint), text)

        command = [redirected(word) for word in launch.command]
        env = {name: redirected(value) for name, value in launch.env.items()}
        super().__init__(replace(launch, command=command, env=env), Method.MOUNTED, ["-w", str(mountpoint)])
        try:
            self.flush()  # Once the supervisor answers, the shared memory that the daemon needs is ready.
            self.daemon = Daemon(launch.directory, mountpoint, self.shared_path, label, options or MountOptions())
        except BaseException:
            super().close()
            raise

    def holders(self) -> list[int]:
        """The daemon opens and locks the real files on the program's behalf."""
        return [self.daemon.pid]

    def kill(self) -> None:
        super().kill()
        # The kernel tells the daemon of closed files only later, and their locks must be gone when this returns.
        self._unmount()

    def close(self) -> None:
        super().close()
        self._unmount()

    def _unmount(self) -> None:
        self.daemon.stop()


class TrialMount(MountedTree):
    """The `fuse` interposer's process tree, whose mount point lies beside the directory.

    After the unmount, a symlink to the directory replaces the mount point, since the program may have stored that path.
    """

    def __init__(self, launch: Launch) -> None:
        require_fuse()
        self._directory = launch.directory
        self._mountpoint = _make_mountpoint(launch.directory)
        super().__init__(launch, self._mountpoint)
        self._is_mounted = True

    def _unmount(self) -> None:
        super()._unmount()
        if self._is_mounted:
            self._is_mounted = False
            with suppress(OSError):
                self._mountpoint.rmdir()
                self._mountpoint.symlink_to(self._directory)


def _make_mountpoint(directory: Path) -> Path:
    """Takes the first name that no running program has. A symlink there is left from one that has ended."""
    candidates = (Path(f"{directory}.mount-{number}") for number in itertools.count())
    mountpoint = next(path for path in candidates if path.is_symlink() or not path.exists())
    mountpoint.unlink(missing_ok=True)
    mountpoint.mkdir()
    return mountpoint

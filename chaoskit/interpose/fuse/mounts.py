"""Starts and stops a mount's daemon for `mounted_tree.py`, and finds chaoskit's mounts, live or dead."""

import ctypes.util
import errno
import json
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from urllib.parse import quote, unquote

from chaoskit.core.errors import ToolError
from chaoskit.interpose.fuse.orders import Answer, Order
from chaoskit.interpose.native_files import native_file

SUBTYPE = "chaoskit"
_DAEMON_TIMEOUT_S = 30.0
# The table of mounts writes a space, and a few other bytes, as a backslash and three octal digits.
_OCTAL_ESCAPE = re.compile(rb"\\([0-7]{3})")


@dataclass(frozen=True)
class MountOptions:
    nfs: bool = False
    lease_s: float = 0.0  # With `nfs`, the locks of a killed process stay held for this long.
    allow_other: bool = False
    can_lose_power: bool = False  # The daemon keeps what a power loss would undo, and takes orders.


@cache
def _find_libfuse() -> str:
    library = ctypes.util.find_library("fuse")
    if not library or not shutil.which("fusermount"):
        raise ToolError("FUSE needs libfuse 2 and fusermount. On Debian or Ubuntu: apt install fuse3 libfuse2")
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        raise ToolError(
            "FUSE needs /dev/fuse, which is missing or not yours to open. Run modprobe fuse, or start the "
            "container with --device /dev/fuse --cap-add SYS_ADMIN."
        )
    return library


def require_fuse() -> None:
    """Raises ToolError, which says what to install, if nothing can be mounted on this machine."""
    _find_libfuse()


class Daemon:
    """The process that serves a mount. The mount goes away however chaoskit or the daemon ends.

    The daemon unmounts when its stdin closes. In case it is killed, a fusermount process watches it and unmounts.
    """

    def __init__(self, directory: Path, mountpoint: Path, shared_path: str, label: str, options: MountOptions) -> None:
        """Returns once the mount is ready. `shared_path` leads to the supervisor's shared memory."""
        env = os.environ | {"FUSE_LIBRARY_PATH": _find_libfuse(), "CHAOSKIT_SHARED": shared_path}
        settings = {
            "directory": str(directory),
            "mountpoint": str(mountpoint),
            "quoted_label": quote(os.fsencode(label)),
            "subtype": SUBTYPE,
            **asdict(options),
        }
        self._mountpoint = mountpoint
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        # The library is named by a descriptor, since LD_PRELOAD can't hold a path with a space or a colon.
        with native_file("libchaoskit-preload.so").open("rb") as library:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.daemon", json.dumps(settings)],
                env=env | {"LD_PRELOAD": f"/proc/self/fd/{library.fileno()}"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                pass_fds=[library.fileno()],
                cwd="/",
                start_new_session=True,
            )
        self.pid = self._process.pid
        # The daemon prints one line, when the mount is ready.
        if not self._read_stdout():
            self._stderr.seek(0)
            reason = self._stderr.read().decode(errors="replace").strip()
            self.stop()
            raise ToolError(f"cannot mount {mountpoint}: {reason or 'the daemon gives no answer'}")

    def fileno(self) -> int:
        """Gives the daemon's stdout, which becomes readable once the daemon has ended and the mount is gone."""
        assert self._process.stdout
        return self._process.stdout.fileno()

    def ask(self, order: Order) -> Answer:
        """Waits for as long as it takes, since a power loss may have a large file to bring back."""
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(order).encode() + b"\n")
            self._process.stdin.flush()
        if not (line := self._process.stdout.readline()):
            raise ToolError("the mount's daemon has ended.")
        answer: Answer = json.loads(line)
        return answer

    def stop(self) -> None:
        """Kills the daemon, and waits until the mount is gone. A second call returns at once."""
        if self._stderr.closed:
            return
        with self._stderr, self._process:
            self._process.kill()
            self._read_stdout()  # fusermount shares this pipe, and holds it open until it has unmounted.
        # fusermount does not unmount if it checks before the daemon has quite ended, so the mount may be left dead.
        clear_dead_mounts(self._mountpoint)

    def _read_stdout(self) -> bytes:
        """Waits for output. The result is empty if the pipe has closed or the time is up."""
        poller = select.poll()
        poller.register(self, select.POLLIN)
        if not poller.poll(_DAEMON_TIMEOUT_S * 1000):
            return b""
        return os.read(self.fileno(), 100)


def mounts() -> dict[Path, str]:
    """Gives the label of each of this user's chaoskit mounts, by mount point."""
    labels = {}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        quoted_label, escaped_mountpoint, kind, options = line.split(b" ")[:4]
        if kind == f"fuse.{SUBTYPE}".encode() and f"user_id={os.getuid()}".encode() in options.split(b","):
            mountpoint = _OCTAL_ESCAPE.sub(lambda escape: bytes([int(escape[1], 8)]), escaped_mountpoint)
            labels[Path(os.fsdecode(mountpoint))] = unquote(quoted_label.decode(), errors="surrogateescape")
    return labels


def clear_dead_mounts(below: Path = Path("/")) -> list[Path]:
    """Unmounts this user's chaoskit mounts at or below a path whose daemon is gone, and returns their mount points."""
    cleared = []
    for mountpoint in mounts():
        if mountpoint.is_relative_to(below) and _is_dead(mountpoint):
            with suppress(OSError, subprocess.CalledProcessError):
                subprocess.run(["fusermount", "-uz", "--", mountpoint], check=True, capture_output=True)
                cleared.append(mountpoint)
    return cleared


def _is_dead(mountpoint: Path) -> bool:
    try:
        os.statvfs(mountpoint)
    except OSError as error:
        return error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    return False

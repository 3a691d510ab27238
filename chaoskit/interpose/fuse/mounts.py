"""Starts and stops a mount's daemon, and finds chaoskit's mounts."""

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
from chaoskit.interpose.process_tree import native_file

SUBTYPE = "chaoskit"
_ANSWER_S = 30.0


@dataclass(frozen=True)
class MountOptions:
    nfs: bool = False
    lease_s: float = 0.0
    allow_other: bool = False


@cache
def _library() -> str:
    library = ctypes.util.find_library("fuse")
    if not library or not shutil.which("fusermount"):
        raise ToolError("FUSE needs libfuse 2 and fusermount. On Debian or Ubuntu: apt install fuse libfuse2")
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        raise ToolError(
            "FUSE needs /dev/fuse, which is missing or not yours to open. Run modprobe fuse, or start the "
            "container with --device /dev/fuse --cap-add SYS_ADMIN."
        )
    return library


def require_fuse() -> None:
    _library()


class Daemon:
    """It unmounts and ends when its stdin closes. In case it is killed, fusermount watches it."""

    def __init__(self, directory: Path, mountpoint: Path, shared: str, label: str, options: MountOptions) -> None:
        env = os.environ | {"FUSE_LIBRARY_PATH": _library(), "CHAOSKIT_SHARED": shared}
        orders = {"directory": str(directory), "mountpoint": str(mountpoint), "name": quote(os.fsencode(label))}
        self._mountpoint = mountpoint
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        with native_file("libchaoskit-preload.so").open("rb") as library:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.daemon", json.dumps(orders | asdict(options))],
                env=env | {"LD_PRELOAD": f"/proc/self/fd/{library.fileno()}"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                pass_fds=[library.fileno()],
                cwd="/",
                start_new_session=True,
            )
        self.pid = self._process.pid
        if not self._read():
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace").strip()
            self.stop()
            raise ToolError(f"cannot mount {mountpoint}: {said or 'the daemon gives no answer'}")

    def fileno(self) -> int:
        """Readable once the daemon has ended and the mount is gone."""
        assert self._process.stdout
        return self._process.stdout.fileno()

    def _read(self) -> bytes:
        poller = select.poll()
        poller.register(self, select.POLLIN)
        return os.read(self.fileno(), 100) if poller.poll(_ANSWER_S * 1000) else b""

    def stop(self) -> None:
        if self._errors.closed:
            return
        with self._errors, self._process:
            self._process.kill()
            self._read()  # fusermount holds the other end until it has unmounted
        clear_dead_mounts(self._mountpoint)  # which it leaves undone if it looks before the daemon is quite gone


def mounts() -> dict[Path, str]:
    """The label of each of this user's mounts, by mount point."""
    found = {}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        label, point, kind, options = line.split(b" ")[:4]
        if kind == f"fuse.{SUBTYPE}".encode() and f"user_id={os.getuid()}".encode() in options.split(b","):
            plain = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point)
            found[Path(os.fsdecode(plain))] = unquote(label.decode(), errors="surrogateescape")
    return found


def clear_dead_mounts(below: Path = Path("/")) -> list[Path]:
    cleared = []
    for point in (point for point in mounts() if point.is_relative_to(below)):
        try:
            os.statvfs(point)
        except OSError as error:
            with suppress(OSError, subprocess.CalledProcessError):
                if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
                    subprocess.run(["fusermount", "-uz", "--", point], check=True, capture_output=True)
                    cleared.append(point)
    return cleared

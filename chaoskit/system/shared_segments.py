"""Frees the System V shared memory that a killed program had no chance to free.

A machine has only a few thousand such segments. PostgreSQL leaves one at each kill, so a long run would use them up.
"""

import ctypes
from contextlib import suppress
from pathlib import Path

_TABLE = Path("/proc/sysvipc/shm")
_IPC_RMID = 0


def remove_made_by(pid: int, since_s: float) -> None:
    """Removes the segments that this process has made since that time of day, and that nobody has attached."""
    with suppress(FileNotFoundError):  # The kernel may have no System V IPC.
        heading, *rows = _TABLE.read_text().splitlines()
        for row in (row for row in rows if f" {pid} " in row):
            segment = dict(zip(heading.split(), map(int, row.split()), strict=True))
            if segment["cpid"] == pid and segment["nattch"] == 0 and segment["ctime"] >= int(since_s) - 1:
                ctypes.CDLL(None).shmctl(segment["shmid"], _IPC_RMID, None)

"""The durable writes that the log and the checkpoints are built on. Names are relative to the store's directory.

A failed sync is never repeated: the kernel may have dropped the data and marked it clean, so a second
sync would succeed and prove nothing. Callers write the data again, to a new file.
"""

import os
from pathlib import Path


class Files:
    """Writes and syncs the files under `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def write_all(self, fd: int, data: bytes) -> None:
        """Writes until nothing is left, because one write may take only a part and report no error."""
        rest = memoryview(data)
        while rest:
            written_bytes = os.write(fd, rest)
            rest = rest[written_bytes:]

    def sync(self, fd: int, name: str) -> None:
        """Every sync of the store goes through here. `name` lets a mutant leave out the sync of one file."""
        os.fsync(fd)

    def write_new(self, name: str, data: bytes) -> None:
        """Creates a file and makes its content durable. The name is durable only once its directory is synced."""
        with open(self.root / name, "xb", buffering=0) as file:
            self.write_all(file.fileno(), data)
            self.sync(file.fileno(), name)

    def sync_directory(self, name: str) -> None:
        """Makes the names in a directory durable."""
        fd = os.open(self.root / name, os.O_RDONLY | os.O_DIRECTORY)
        try:
            self.sync(fd, name)
        finally:
            os.close(fd)

    def replace(self, name: str, data: bytes) -> None:
        """Replaces a file atomically: a crash leaves the old content or the new. On return the new is durable."""
        temporary = f"{name}.tmp"
        (self.root / temporary).unlink(missing_ok=True)
        self.write_new(temporary, data)
        os.rename(self.root / temporary, self.root / name)
        self.sync_directory(os.path.dirname(name) or ".")

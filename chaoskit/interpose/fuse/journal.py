"""What the daemon's file system tells of each change that it makes, so that a power loss can take that back.

Each method gives a context for the real call, which has taken effect unless the block raises. Paths are those of the
real files. This class notes nothing. volatile.py has the one that does.
"""

from contextlib import AbstractContextManager, nullcontext

from chaoskit.core.op import Kind, Op

Noting = AbstractContextManager[object]


class Journal:
    def naming(self, kind: Kind, path: bytes, source: bytes = b"") -> Noting:
        """Serves each call that makes, moves or removes a name, or sets attributes."""
        return nullcontext()

    def changing(self, file: int | bytes, op: Op) -> Noting:
        """`file` is a descriptor or a path. After a write the block sets `data_bytes` to what was written."""
        return nullcontext()

    def syncing(self, fd: int, kind: Kind) -> Noting:
        return nullcontext()

    def take_as_it_is(self, fd: int) -> None:
        """The file has been changed past the journal, and counts as synced."""

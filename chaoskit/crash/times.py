"""The modification times that writes have given their files, and that are not on disk yet. page_cache.py keeps these.

unsynced.py says when such a time survives. Between two metadata changes only a file's last time is kept.
"""

from collections.abc import Callable

from chaoskit.core.op import Op
from chaoskit.crash.unsynced import Change, Part


class PendingTimes:
    def __init__(self) -> None:
        self._changes: dict[int, Change] = {}  # They are in the order of their keys, which are their indexes.
        self._open: dict[int, int] = {}  # A further write to one of these nodes replaces the change at this index.

    def snapshot(self) -> tuple[Change, ...]:
        return tuple(self._changes.values())

    def note_write(self, index: int, op: Op) -> None:
        first_index = self._open.setdefault(op.node, index)
        self._changes[first_index] = Change(first_index, Part.TIME, 0, op)

    def note_metadata_change(self) -> None:
        self._open = {}

    def take(self, is_secured: Callable[[Change], bool]) -> list[Change]:
        """Removes the times that have become durable, and returns them."""
        secured = [change for change in self._changes.values() if is_secured(change)]
        for change in secured:
            del self._changes[change.index]
            if self._open.get(change.op.node) == change.index:
                del self._open[change.op.node]
        return secured

"""What a persistence model must say: what a sync secures, and what survives in order.

The search stage builds crash states under one model. All models treat file data alike, as page_cache.py describes.
They differ in metadata changes: name operations, changes of attributes, and cuts (truncates that shrink a file). A
change is pending until a sync has secured it, so that no power loss can undo it any more. The models are in models/.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Protocol

from chaoskit.core.op import CHANGES_NAMES, Op, last_name
from chaoskit.crash.unsynced import Change


class PersistenceModel(Protocol):
    """One file system's promises. Each `pending` holds the pending metadata changes, oldest first."""

    # This follows "power lost" in a timeline. It names the model, unless the class sets it to something else.
    remark: str = ""
    # If this is true, a file whose cut is lost keeps its old size and the old blocks past the cut, whatever was
    # written there afterwards.
    lost_cut_hides_later_writes: bool
    # If this is true, a sync writes to a log and not to one journal, as tree_log.py describes. The time that a write
    # gives its file is then in no order with the metadata changes.
    has_a_log: bool = False

    def __init_subclass__(cls) -> None:
        """Gives each model a remark of its own, so that none inherits that of the model it is derived from."""
        super().__init_subclass__()
        if "remark" not in vars(cls):
            name = cls.__module__.rpartition(".")[2]
            cls.remark = f" (model {name})"

    @abstractmethod
    def directory_sync_secures(self, sync: Op, earlier: Op) -> bool:
        """Says whether an fsync or fdatasync of a directory secures this earlier metadata operation."""

    @abstractmethod
    def file_sync_secures(self, sync: Op, earlier: Op) -> bool:
        """Says the same for an fsync or fdatasync of a file. The file's own cuts are secured in any case."""

    @abstractmethod
    def range_sync_secures(self, sync: Op, earlier: Op) -> bool:
        """Says the same for an O_DSYNC write or an msync. The cuts below the range's end are secured in any case."""

    @abstractmethod
    def secured_along_with(self, secured: Sequence[Change], pending: Sequence[Change]) -> Sequence[Change]:
        """Returns `secured`, which is never empty, and all that a sync must write out with it, oldest first."""

    @abstractmethod
    def ordered_sequences(self, pending: Sequence[Change]) -> Sequence[Sequence[Change]]:
        """Splits `pending` into sequences, each oldest first. Some prefix of each survives, whatever the others do."""


def entries_changed_by(op: Op) -> set[tuple[int, str]]:
    """Returns the directory entries that the operation makes or removes, each as the directory's node and a name."""
    if op.kind not in CHANGES_NAMES:
        return set()
    places = ((op.parent, op.path), (op.source_parent, op.source))
    return {(directory, last_name(path)) for directory, path in places if directory}


def changes_entry_in(op: Op, directory: int) -> bool:
    """Says whether the operation makes or removes a name in the directory. A rename counts for both of its own."""
    return op.kind in CHANGES_NAMES and directory in (op.parent, op.source_parent)

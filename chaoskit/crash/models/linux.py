"""Model `linux` is what ext4 or XFS may do. Both write their metadata through one journal.

- Name operations, changes of attributes and shrinking truncates reach the disk in order: some prefix of them survives.
  A sync that secures one of them therefore secures all that came before it.
- A directory's sync secures the last such operation in the directory or on it.
- A file's fsync secures the last such operation on the file, which may be a rename that has replaced it.
- fdatasync secures only the file's creation and its truncates, so it does not secure a rename.
- An O_DSYNC write or an msync secures the file's creation, and an O_SYNC write all that an fsync would.
- Until a truncate is on disk the file keeps its old blocks, so later writes past the cut do not show.

File data behaves as in every model: see chaoskit/crash/page_cache.py.
"""

from collections.abc import Sequence

from chaoskit.core.op import Kind, Op
from chaoskit.crash.persistence import PersistenceModel, changes_entry_in
from chaoskit.crash.unsynced import Change


class Linux(PersistenceModel):
    remark = ""  # This is the default model, so a timeline need not name it.
    lost_cut_hides_later_writes = True

    def directory_sync_secures(self, sync: Op, earlier: Op) -> bool:
        return earlier.node == sync.node or changes_entry_in(earlier, sync.node)

    def file_sync_secures(self, sync: Op, earlier: Op) -> bool:
        is_on_the_file = sync.node in (earlier.node, earlier.replaced)
        return is_on_the_file and (sync.kind is Kind.FSYNC or earlier.kind is Kind.CREATE)

    def range_sync_secures(self, sync: Op, earlier: Op) -> bool:
        return earlier.node == sync.node and earlier.kind is Kind.CREATE

    def secured_along_with(self, secured: Sequence[Change], pending: Sequence[Change]) -> Sequence[Change]:
        return pending[: pending.index(secured[-1]) + 1]

    def ordered_sequences(self, pending: Sequence[Change]) -> Sequence[Sequence[Change]]:
        return [pending]


MODEL = Linux()

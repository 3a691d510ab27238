"""Model `posix` is what the standard promises, and no more.

- There is no order: name operations, changes of attributes and shrinking truncates survive in any combination.
- Only a directory's sync secures the names in it. It also secures the directory's attributes.
- A file's fsync secures its attributes, but not its name.

File data behaves as in every model: see chaoskit/crash/page_cache.py.
"""

from collections.abc import Sequence

from chaoskit.core.op import SETS_ATTRIBUTES, Kind, Op
from chaoskit.crash.persistence import PersistenceModel, changes_entry_in
from chaoskit.crash.unsynced import Change


class Posix(PersistenceModel):
    lost_cut_hides_later_writes = False

    def directory_sync_secures(self, sync: Op, earlier: Op) -> bool:
        return _sets_attributes_of(earlier, sync.node) or changes_entry_in(earlier, sync.node)

    def file_sync_secures(self, sync: Op, earlier: Op) -> bool:
        return _sets_attributes_of(earlier, sync.node) and sync.kind is Kind.FSYNC

    def range_sync_secures(self, sync: Op, earlier: Op) -> bool:
        return False

    def secured_along_with(self, secured: Sequence[Change], pending: Sequence[Change]) -> Sequence[Change]:
        return secured

    def ordered_sequences(self, pending: Sequence[Change]) -> Sequence[Sequence[Change]]:
        return [[change] for change in pending]


def _sets_attributes_of(op: Op, node: int) -> bool:
    return op.node == node and op.kind in SETS_ATTRIBUTES


MODEL = Posix()

"""Model `btrfs` is what btrfs may do. A sync there writes one file or directory to a log, and leaves the others behind.

- A directory's sync secures the names in it. Any sync of a file secures the names that it has by then, and an fsync
  also its attributes. The making of the directories above is secured too, and nothing else that came before.
- Name operations, changes of attributes and shrinking truncates survive in any combination, since any program's sync
  writes out all that is in the log.
- A file that is renamed into another directory may keep its old name too, until that directory or the file is synced.
- When a file is removed, moved away, or replaced by one that was never synced, an earlier file of its name may show
  again, or none, or the file itself as it was before it was synced. A sync of the directory ends that.
- A file may get a later size although its truncate is lost. Its time is in no order with what happens to other files.

chaoskit/crash/tree_log.py has the parts of an operation. File data behaves as in every model: see page_cache.py.
"""

import itertools
from collections.abc import Sequence
from operator import attrgetter

from chaoskit.core.op import CHANGES_NAMES, Kind, Op
from chaoskit.crash.models.linux import Linux
from chaoskit.crash.unsynced import Change


class Btrfs(Linux):
    has_a_log = True
    lost_cut_hides_later_writes = False

    def file_sync_secures(self, sync: Op, earlier: Op) -> bool:
        return earlier.node == sync.node and (sync.kind is Kind.FSYNC or earlier.kind in CHANGES_NAMES)

    def range_sync_secures(self, sync: Op, earlier: Op) -> bool:
        return earlier.node == sync.node and earlier.kind in CHANGES_NAMES

    def secured_along_with(self, secured: Sequence[Change], pending: Sequence[Change]) -> Sequence[Change]:
        chosen = set(secured)
        directories = {change.effect.parent for change in secured}
        for change in reversed(pending):
            if change.op.kind is Kind.MKDIR and change.op.node in directories:
                chosen.add(change)
                directories.add(change.op.parent)
        return [change for change in pending if change in chosen]

    def ordered_sequences(self, pending: Sequence[Change]) -> Sequence[Sequence[Change]]:
        return [list(parts) for _, parts in itertools.groupby(pending, attrgetter("index"))]


MODEL = Btrfs()

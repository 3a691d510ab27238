"""One operation of the program under test. The record stage makes a trace of these, and every later stage reads it.

Three terms are used throughout:

- A node is a number that identifies a file, a directory or a symlink, whatever names it has. It is like an inode
  number, but is never reused within a trace.
- A point, or fault point, is an operation at which a fault can be injected.
- A volume is a watched directory, which counts as a disk of its own. The directory under test is volume 0.

The numbers of the kinds and the flags must be the same as in op.h, under faults/.
"""

import enum
import errno
from collections.abc import Iterable
from dataclasses import dataclass, field

from chaoskit.core.block import Block, Sliceable

NO_NODE = 0  # This stands for none, or for something outside the watched directories.
ROOT_NODE = 1  # This is the directory under test itself.


class Kind(enum.IntEnum):
    CREATE = 0
    MKDIR = enum.auto()
    SYMLINK = enum.auto()
    LINK = enum.auto()
    RENAME = enum.auto()
    UNLINK = enum.auto()
    RMDIR = enum.auto()
    CHMOD = enum.auto()
    CHOWN = enum.auto()
    SETXATTR = enum.auto()  # An extended attribute, such as an ACL, was set or removed. `data` has all that are left.
    UTIME = enum.auto()
    TRUNCATE = enum.auto()
    WRITE = enum.auto()
    FALLOCATE = enum.auto()
    STORE = enum.auto()  # The program changed a file through a shared mapping, without a call.
    FSYNC = enum.auto()
    FDATASYNC = enum.auto()
    MSYNC = enum.auto()
    SYNC = enum.auto()
    OPEN = enum.auto()
    READ = enum.auto()
    LOCK = enum.auto()
    CLOSE = enum.auto()  # The program closed a file with writes that an NFS client would send only now.
    PRINT = enum.auto()  # The program wrote `data` to its standard output.
    EXIT = enum.auto()  # The program exited, with the status `length`.
    OUTSIDE = enum.auto()  # The program changed `path`, which is outside and was let through.
    UNKNOWN = enum.auto()  # The program made a call that is not understood, and `path` describes it.
    SEND = enum.auto()  # The program wrote something to a socket or a FIFO.
    SPECIAL = enum.auto()  # The program made a socket or a FIFO in the directory.
    READ_RANGE = enum.auto()  # A watched helper read `length` bytes at `offset`. Without a path, it may have read any.
    RECEIVE = enum.auto()  # A watched helper received something from a socket or a FIFO.
    RECEIVE_END = enum.auto()  # It found that the other end had hung up.
    HANGUP = enum.auto()  # A server may have closed a connection.
    CAVEAT = enum.auto()  # `path` is a sentence that limits the verdict, and is printed beside it.
    CONCURRENT = enum.auto()  # A sync has run while the program could go on beside it.
    CRASH = enum.auto()  # A process has died of the signal `length`, which its own code has caused.
    OPENED = enum.auto()  # A watched program has opened or run the file at `path`.
    # These mark the other end of an operation that takes time. interpose/records.py turns them into `Op.concurrent`.
    BEGIN = enum.auto()
    END = enum.auto()

    def __str__(self) -> str:
        return self._name_.lower()


MAKES_NODE = frozenset({Kind.CREATE, Kind.MKDIR, Kind.SYMLINK})
TWO_NAMES = frozenset({Kind.LINK, Kind.RENAME})
CHANGES_NAMES = MAKES_NODE | TWO_NAMES | {Kind.UNLINK, Kind.RMDIR}
CHANGES_CONTENT = frozenset({Kind.TRUNCATE, Kind.WRITE, Kind.FALLOCATE, Kind.STORE})
SETS_ATTRIBUTES = frozenset({Kind.CHMOD, Kind.CHOWN, Kind.SETXATTR, Kind.UTIME})
CHANGES = CHANGES_NAMES | CHANGES_CONTENT | SETS_ATTRIBUTES
SYNCS = frozenset({Kind.FSYNC, Kind.FDATASYNC, Kind.MSYNC, Kind.SYNC})
READS = frozenset({Kind.OPEN, Kind.READ, Kind.LOCK})  # --reads makes these fault points.
LOOKS = READS | {Kind.CLOSE}  # These change nothing on disk, and are recorded only on request.
FILE_KINDS = CHANGES | SYNCS | LOOKS
SEEN_BY_CLIENTS = frozenset({Kind.PRINT, Kind.EXIT, Kind.SEND})  # Any of these may be an acknowledgement.


class Flag:
    """The bits of `Op.flags`. They are plain integers: an enum would be the slowest part of reading a long trace."""

    SYNCED = 1  # The write is synchronous, as with O_SYNC or O_DSYNC.
    NEEDS_SPACE = 2  # The operation would fail on a full disk.
    IMPLIED = 4  # The operation is part of a neighbouring one, and is no fault point of its own.
    EXCHANGE = 8  # The rename swaps its two names.
    KEEP_SIZE = 16  # The fallocate leaves the file's size as it is.
    ZERO = 32  # The fallocate turns its range into zeros.
    DIRECT = 64  # The file is open with O_DIRECT.
    FAULTED = 128  # A fault was injected here.
    CUT = 256  # The fault let only a part of the write or the read through.
    IGNORED = 512  # --ignore names its file, so it is no fault point.
    WITH_METADATA = 1024  # A sync of a range secures the metadata that an fsync would, as with O_SYNC.
    FROM_OUTSIDE = 2048  # The old name in a rename or a link is outside the watched directories.
    MOVES_TAIL = 4096  # The fallocate inserts or removes its range. An implied write and truncate give the result.
    WRITABLE = 8192  # The open is for writing.


_NO_POINT = Flag.IMPLIED | Flag.IGNORED


@dataclass(slots=True)
class Op:
    """An operation on `node`. Its `path` is only the name that it has at the time.

    A path in the directory under test is relative to that. Any other is absolute.
    """

    kind: Kind
    path: str = ""
    node: int = NO_NODE
    parent: int = NO_NODE  # In a name operation, this is the directory that holds `path`.
    source: str = ""  # This is the old name in a rename or a link, and the target of a symlink.
    source_parent: int = NO_NODE  # This is the directory from which a rename takes `source`.
    replaced: int = NO_NODE  # This is what `path` named before a rename.
    # For output and for what happens on a connection, this is the time in nanoseconds. An operation that makes a file
    # or sets its attributes has the file's owner here: see `Attributes`.
    offset: int = 0
    length: int = 0  # This is a count of bytes, a truncate's new size, an exit's status, or the number of a connection.
    mode: int = 0o644
    flags: int = 0
    error: int = 0  # This is the errno of a call that failed.
    # What was written is a slice of a buffer that the whole trace shares, so that it need not fit in memory.
    buffer: Sliceable = b""
    data_start: int = 0
    data_bytes: int = 0
    volume: int = 0
    time_ns: int = 0  # This is the modification time that the operation has left, or 0 if that is not known.
    # A sync stands in the trace where it returns. It does not secure these changes, which were not done when it began.
    concurrent: tuple["Op", ...] = field(default=(), repr=False, compare=False)
    overtakes_a_sync: bool = False  # It took effect while a sync was under way.
    # A write keeps the whole blocks that it makes, so that every replay shares them and their digests.
    whole_blocks: tuple[Block, ...] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def data(self) -> bytes:
        return self.buffer[self.data_start : self.data_start + self.data_bytes]

    @property
    def is_point(self) -> bool:
        return self.kind in FILE_KINDS and not self.flags & _NO_POINT

    @property
    def changes(self) -> bool:
        """Says whether the operation has changed the directory."""
        return self.kind in CHANGES and not self.error

    @property
    def is_failed_sync(self) -> bool:
        """Says whether a fault has failed this sync. One that a kill has cancelled has lost nothing."""
        return self.kind in SYNCS and bool(self.flags & Flag.FAULTED) and self.error not in (0, errno.ECANCELED)

    @property
    def leads_outside(self) -> bool:
        """Says whether `path` is a new name outside the watched directories."""
        return self.kind in TWO_NAMES and self.parent == NO_NODE and self.path.startswith("/")


def kind_mask(kinds: Iterable[Kind]) -> int:
    """Gives the set as the C has it, with one bit for each kind."""
    return sum(1 << kind for kind in kinds)


def last_name(path: str) -> str:
    """Returns the last component of a path."""
    return path.rpartition("/")[2]

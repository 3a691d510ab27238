"""The journal of `chaoskit mount`: it knows what is unsynced, and can make the real directory lose that.

Each change goes to the real directory at once, and to a `PageCache` of the default model, which is the one that `check`
builds its crash states from. Only what a loss would have to undo is kept, so nothing is read when the mount starts. If
that grows past a limit, all counts as written back, as a kernel does it when memory runs short.
"""

import itertools
import os
import resource
import stat
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.content import Base, Content, blocks_touched
from chaoskit.core.op import CHANGES_NAMES, NO_NODE, Flag, Kind, Op
from chaoskit.core.result import Model
from chaoskit.core.tree import Tree
from chaoskit.crash.choices import any_choice
from chaoskit.crash.page_cache import PageCache
from chaoskit.crash.unsynced import Part
from chaoskit.interpose.fuse import library
from chaoskit.interpose.fuse.journal import Journal
from chaoskit.interpose.fuse.undoing import NameChange, Undoing, node_of, reopen

_MAX_KEPT_BYTES = 256 << 20
_MAX_KEPT_THINGS = 50_000  # Each of these files and changes of names may need a descriptor.
_BYTES_FOR_A_CHANGE = 500
_REMEMBERED_BLOCKS = 4096
_TAKES_A_NAME_AWAY = (Kind.UNLINK, Kind.RMDIR, Kind.RENAME)


def _block_of(fd: int, number: int) -> bytes:
    return os.pread(fd, BLOCK_BYTES, number * BLOCK_BYTES).ljust(BLOCK_BYTES, b"\0")


class _Original(Base):
    """A file as it was when it was last clean. A block stays in the real file until that is about to change."""

    def __init__(self, fd: int, size: int) -> None:
        super().__init__(size)
        self.fd = fd
        self.saved: dict[int, bytes] = {}

    def __getitem__(self, part: slice) -> bytes:
        number, start = divmod(part.start, BLOCK_BYTES)
        return (self.saved.get(number) or _block_of(self.fd, number))[start : start + part.stop - part.start]

    def among(self, numbers: range) -> range:
        """Gives those of the blocks that it has."""
        return range(numbers.start, min(numbers.stop, self.block_count))


@dataclass
class _DirtyFile:
    original: _Original
    written: set[int] = field(default_factory=set)  # These are numbers of blocks.
    kept_bytes: int = 0
    has_lost_a_sync: bool = False  # The disk then differs from the real file, even once nothing is pending.


class Loss(NamedTuple):
    """What a power loss has done."""

    unsynced: int  # This and the next two count operations.
    lost: int
    not_undone: int  # Their files have been changed behind the mount.
    write_backs: int  # So many times since the last loss, the limit has made everything count as synced.


class VolatileJournal(Journal):
    def __init__(self, loses_this_sync: Callable[[], bool]) -> None:
        """`loses_this_sync` is asked when a sync has failed, and says whether its data is never to reach the disk."""
        self._loses_this_sync = loses_this_sync
        self._max_things = min(_MAX_KEPT_THINGS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        self._lock = threading.RLock()  # It guards all that follows. No call of the program's is made under it.
        self._indexes = itertools.count()
        self._files: dict[int, _DirtyFile] = {}
        self._names: deque[NameChange] = deque()
        self._earlier_blocks: OrderedDict[tuple[int, int], bytes] = OrderedDict()
        self._write_backs = 0
        self._start_afresh()

    def _start_afresh(self) -> None:
        for file in self._files.values():
            os.close(file.original.fd)
        for change in self._names:
            change.close()
        self._files, self._names = {}, deque()
        self._kept_bytes = 0
        self._cache = PageCache(Tree(), Model(failed_syncs_lose_data=True))

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        with self._lock, library.unseen():
            yield

    def _follow(self, op: Op) -> int:
        index = next(self._indexes)
        self._cache.begin(index, op)
        self._cache.finish(op)
        return index

    def _make_room(self, wanted_bytes: int) -> None:
        if self._kept_bytes + wanted_bytes > _MAX_KEPT_BYTES or len(self._files) + len(self._names) >= self._max_things:
            self._write_backs += 1
            self._start_afresh()

    @contextmanager
    def naming(self, kind: Kind, path: bytes, source: bytes = b"") -> Iterator[None]:
        before, kept_fd = None, None
        with library.unseen(), suppress(OSError):
            before = os.lstat(path)
            kept_fd = os.open(path, os.O_PATH | os.O_NOFOLLOW) if kind in _TAKES_A_NAME_AWAY else None
        try:
            yield
            # An open file without a name is reached through /proc, and no state has it.
            if not path.startswith(b"/proc/") and not (before and kind is Kind.CREATE):
                with self._at_work(), suppress(FileNotFoundError):
                    self._note_name(kind, path, source, before, kept_fd)
                    kept_fd = None
        finally:
            if kept_fd is not None:
                os.close(kept_fd)

    def _note_name(
        self, kind: Kind, path: bytes, source: bytes, before: os.stat_result | None, kept_fd: int | None
    ) -> None:
        def directory_of(name: bytes) -> int:
            return node_of(os.stat(os.path.dirname(name))) if name and kind in CHANGES_NAMES else NO_NODE

        self._make_room(0)
        node = node_of(before if before and kind in (Kind.UNLINK, Kind.RMDIR) else os.lstat(path))
        replaced = node_of(before) if before and kind is Kind.RENAME else NO_NODE
        op = Op(kind, os.fsdecode(path), node, directory_of(path), os.fsdecode(source), directory_of(source), replaced)
        self._names.append(NameChange(self._follow(op), kind, path, source, node, before, kept_fd))

    @contextmanager
    def changing(self, file: int | bytes, op: Op) -> Iterator[None]:
        dirty = None
        with self._at_work(), suppress(OSError):  # The call itself then fails too, or is on no regular file.
            dirty = self._prepare(file, op)
        yield
        with self._at_work():
            if dirty and self._files.get(op.node) is dirty:
                dirty.written.update(blocks_touched(op.offset, op.offset + op.data_bytes))
                self._keep(dirty, op.data_bytes + _BYTES_FOR_A_CHANGE)
                self._follow(op)
                if op.flags & Flag.SYNCED:
                    self._let_go(op.node)

    def _prepare(self, file: int | bytes, op: Op) -> _DirtyFile | None:
        """Saves the blocks that the operation is about to destroy."""
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode):
            return None
        op.node = node_of(status)
        start, end = (op.length, status.st_size) if op.kind is Kind.TRUNCATE else (op.offset, op.offset + op.length)
        doomed = blocks_touched(start, end) if op.kind is not Kind.FALLOCATE or op.flags & Flag.ZERO else range(0)
        doomed_bytes = max(0, min(end, status.st_size) - start) if doomed else 0
        self._make_room(doomed_bytes)
        if doomed_bytes > _MAX_KEPT_BYTES:
            return None
        if op.node not in self._files:
            original = _Original(reopen(file), status.st_size)
            self._files[op.node] = _DirtyFile(original)
            self._cache.adopt(op.node, Content(status.st_size, original, original.block_count))
        dirty = self._files[op.node]
        for number in dirty.original.among(doomed):
            if number not in dirty.original.saved:
                dirty.original.saved[number] = _block_of(dirty.original.fd, number)
                self._keep(dirty, BLOCK_BYTES)
        for number in doomed if op.kind is Kind.WRITE else ():
            is_new = number * BLOCK_BYTES >= status.st_size
            self._remember((op.node, number), b"" if is_new else _block_of(dirty.original.fd, number))
        return dirty

    def _keep(self, dirty: _DirtyFile, size_bytes: int) -> None:
        dirty.kept_bytes += size_bytes
        self._kept_bytes += size_bytes

    def _remember(self, block: tuple[int, int], data: bytes) -> None:
        self._earlier_blocks[block] = data
        self._earlier_blocks.move_to_end(block)
        if len(self._earlier_blocks) > _REMEMBERED_BLOCKS:
            self._earlier_blocks.popitem(last=False)

    def earlier_block(self, fd: int, number: int) -> bytes | None:
        """Gives a block as it was before its last write, if that was among the latest through the mount."""
        with self._lock:
            data = self._earlier_blocks.get((node_of(os.fstat(fd)), number))
        return None if data is None else data.ljust(BLOCK_BYTES, b"\0")

    @contextmanager
    def syncing(self, fd: int, kind: Kind) -> Iterator[None]:
        status = os.fstat(fd)
        op = Op(kind, node=node_of(status))
        try:
            yield
        except OSError as error:
            with self._at_work():
                if op.node in self._files and self._loses_this_sync():
                    op.error, op.flags = error.errno or 0, Flag.FAULTED
                    self._files[op.node].has_lost_a_sync = True
                    self._follow(op)
            raise
        with self._at_work():
            if stat.S_ISDIR(status.st_mode):
                self._cache.adopt(op.node, {})
            self._follow(op)
            self._let_go(op.node)

    def take_as_it_is(self, fd: int) -> None:
        with self._at_work():
            self._forget(node_of(os.fstat(fd)))

    def _let_go(self, synced_node: int) -> None:
        """Drops what a sync has made it needless to keep."""
        dirty = self._files.get(synced_node)
        if not self._cache.has_pending_content(synced_node) and not (dirty and dirty.has_lost_a_sync):
            self._forget(synced_node)
        while self._names and self._names[0].index < self._cache.oldest_pending_metadata:
            change = self._names.popleft()
            change.close()
            if change.node not in self._files:
                self._cache.forget(change.node)
        if not self._files and not self._names:
            self._start_afresh()

    def _forget(self, node: int) -> None:
        self._cache.forget(node)
        if dirty := self._files.pop(node, None):
            self._kept_bytes -= dirty.kept_bytes
            os.close(dirty.original.fd)

    def lose_power(self, seed: int | None) -> Loss:
        """Loses all that is unsynced, or with a seed any part that the model allows. No call may be under way."""
        with self._at_work():
            unsynced = self._cache.unsynced()
            lost = unsynced.with_consequences(unsynced.changes if seed is None else any_choice(unsynced, seed))
            on_disk = unsynced.tree(lost)
            harmed = {change.op.node for change in lost if change.part is not Part.NAME}
            for node, dirty in self._files.items():
                if node in harmed or dirty.has_lost_a_sync:
                    _rewrite(dirty, on_disk.content(node))
            lost_indexes = {change.index for change in lost}
            not_undone = _undo([change for change in reversed(self._names) if change.index in lost_indexes])
            loss = Loss(
                len({each.index for each in unsynced.changes}), len(lost_indexes), not_undone, self._write_backs
            )
            self._write_backs = 0
            self._start_afresh()
        return loss


def _rewrite(dirty: _DirtyFile, wanted: Content) -> None:
    """Each block of the original that is read here has been saved, or else is not written."""
    fd, block_count = dirty.original.fd, len(blocks_touched(0, wanted.size))
    status = os.fstat(fd)
    for number in sorted(dirty.written | dirty.original.saved.keys() | wanted.changed.keys()):
        if number < block_count:
            os.pwrite(fd, wanted.block(number).read(), number * BLOCK_BYTES)
    os.ftruncate(fd, wanted.size)
    os.utime(fd, ns=(status.st_atime_ns, status.st_mtime_ns))  # The file's time has arrived without its data.


def _undo(newest_first: list[NameChange]) -> int:
    """Counts the changes that could not be undone."""
    failures = 0
    with closing(Undoing()) as undoing:
        for change in newest_first:
            try:
                undoing.undo(change)
            except OSError:
                failures += 1
    return failures

"""Reads the trace file that the supervisor writes, and turns its records into the operations of a recorded run.

The file is a header and then records. A record is a fixed part (`struct record` in faults/common/op.h) followed by a
path, a source path and the written data. Records name files by their `file_id`, which a file system reuses. Operations
name them by node, which is never reused.
"""

import os
import stat
import struct
import weakref
from collections.abc import Iterator, Mapping
from functools import cache

from chaoskit.core.errors import Inconclusive, ToolError
from chaoskit.core.op import CHANGES, MAKES_NODE, NO_NODE, Kind, Op

MAX_OPS = 5_000_000
_HEADER = b"chaoskit-ops 2\n\0"
_RECORD = struct.Struct("<HHi4H7QqQ")
_KINDS = tuple(Kind)
_RECORD_WINDOW_BYTES = 1 << 18
_DATA_WINDOW_BYTES = 1 << 15


def file_id(status: os.stat_result) -> int:
    """This is the inode number, set apart for a directory: on overlayfs a file may have the same one."""
    return status.st_ino ^ 1 << 63 if stat.S_ISDIR(status.st_mode) else status.st_ino


class _Overlaps:
    """Finds out which operations were not done when a sync began. An operation that takes time has a ticket."""

    def __init__(self) -> None:
        # Each sync that is under way has the writes that were in flight at its start, and its place in `_changes`.
        self.syncs: dict[int, tuple[tuple[Op, ...], int]] = {}
        self._changes: list[Op] = []
        self._writes_in_flight: dict[int, Op] = {}

    def follow(self, op: Op, ticket: int) -> bool:
        """Completes the operation, and says whether it belongs in the trace."""
        if op.kind is Kind.BEGIN:
            self.syncs[op.length] = tuple(self._writes_in_flight.values()), len(self._changes)
            return False
        if op.kind is Kind.END:
            self._writes_in_flight.pop(op.length, None)
            return False
        if ticket in self.syncs:
            in_flight, start = self.syncs.pop(ticket)
            op.concurrent = (*in_flight, *self._changes[start:])
        elif ticket and op.kind is Kind.WRITE:
            self._writes_in_flight[ticket] = op
        op.overtakes_a_sync = bool(self.syncs)
        if not self.syncs:
            self._changes.clear()
        elif op.kind in CHANGES:
            self._changes.append(op)
        return True


class _TraceFile:
    """Gives operations their data on demand. The file is not mapped, so that a long trace does not become resident."""

    def __init__(self, fd: int) -> None:
        self.fd = os.dup(fd)
        weakref.finalize(self, os.close, self.fd)
        # The offset and the bytes of the latest read are one value, so that threads never see them disagree.
        self._window = (0, b"")

    def __getitem__(self, part: slice) -> bytes:
        start, data = self._window
        if not start <= part.start <= part.stop <= start + len(data):
            start = part.start
            data = os.pread(self.fd, max(_DATA_WINDOW_BYTES, part.stop - start), start)
            self._window = (start, data)
        return data[part.start - start : part.stop - start]


class RecordReader:
    """Follows a trace file while it is being written."""

    def __init__(self, fd: int, nodes: Mapping[int, int], first_free_node: int = 0) -> None:
        """`nodes` gives the node of each file that was in the directory at the start."""
        self._file = _TraceFile(fd)
        self._nodes = dict(nodes)
        self._next_node = max(first_free_node, max(nodes.values(), default=NO_NODE) + 1)
        self._position = len(_HEADER)
        self._op_count = 0
        self._overlaps = _Overlaps()
        # Equal paths share one object, and so do equal numbers. That saves much memory in a long trace.
        self._decode_path = cache(os.fsdecode)
        self._numbers: dict[int, int] = {}
        self._latest_time_ns = 0  # Many operations in a row have the same time, and so share this object.

    def catch_up(self) -> Iterator[Op]:
        """Yields the operations whose records have become complete since the last call."""
        file_bytes = os.fstat(self._file.fd).st_size
        if file_bytes >= len(_HEADER) and self._file[0 : len(_HEADER)] != _HEADER:
            raise ToolError("the supervisor is from another version of chaoskit. Install chaoskit again.")
        while True:
            window_start = self._position
            yield from self._read_window(file_bytes)
            if self._op_count > MAX_OPS:
                raise Inconclusive(f"the program makes more than {MAX_OPS:,} file operations. Give it less work.")
            if self._position == window_start:
                return

    def _read_window(self, file_bytes: int) -> Iterator[Op]:
        """Yields the complete records whose paths lie in the next window of the file. Their data may lie beyond it."""
        window_start = self._position
        window = os.pread(self._file.fd, _RECORD_WINDOW_BYTES, window_start)
        # The loop runs millions of times, so its methods are looked up once, and Op takes its fields by position.
        node_of = self._nodes.get
        decode_path = self._decode_path
        interned = self._numbers.setdefault
        overlaps = self._overlaps
        record_at = 0
        while record_at + _RECORD.size <= len(window):
            fields = _RECORD.unpack_from(window, record_at)
            kind_number, flags, error, mode, volume, path_bytes, source_bytes = fields[:7]
            inode, parent, source_parent, replaced, offset, length, data_bytes, time_ns, ticket = fields[7:]
            path_at = record_at + _RECORD.size
            source_at = path_at + path_bytes
            data_at = source_at + source_bytes
            record_at = data_at + data_bytes
            if data_at > len(window) or window_start + record_at > file_bytes:
                return
            if kind_number >= len(_KINDS):
                raise ToolError("the trace is damaged.")
            kind = _KINDS[kind_number]
            self._position = window_start + record_at
            self._op_count += 1
            if kind in MAKES_NODE and not error:
                self._nodes[inode] = self._next_node
                self._next_node += 1
            if time_ns != self._latest_time_ns:
                self._latest_time_ns = time_ns
            op = Op(
                kind,
                decode_path(window[path_at:source_at]),
                node_of(inode, NO_NODE),
                node_of(parent, NO_NODE),
                decode_path(window[source_at:data_at]),
                node_of(source_parent, NO_NODE),
                node_of(replaced, NO_NODE),
                offset,
                interned(length, length),
                interned(mode, mode),
                flags,
                error,
                self._file,
                window_start + data_at,
                interned(data_bytes, data_bytes),
                volume,
                self._latest_time_ns,
            )
            if not (ticket or overlaps.syncs or kind >= Kind.BEGIN) or overlaps.follow(op, ticket):
                yield op

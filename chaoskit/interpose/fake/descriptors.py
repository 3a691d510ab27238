"""What a file descriptor refers to on the fake disk. Each write and sync through one is an operation to record."""

import errno
import os
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from chaoskit.core.op import CHANGES_CONTENT, NO_NODE, Flag, Kind, Op
from chaoskit.interpose.fake.recorder import Inode, Recorder, modification_time_ns

_MAX_DESCRIPTORS = 1 << 16
# These are flags of pwritev2.
_RWF_DSYNC = 2
_RWF_SYNC = 4
_RWF_APPEND = 16


@dataclass
class Description:
    """An open file description, as POSIX has it: the descriptors that are duplicated from one open share it.

    Its methods are passed the current recorder, or None, since a file may stay open from one recording to the next.
    """

    file: Inode
    flags: int
    position: int = 0

    def pread(self, recorder: Recorder | None, count: int, offset: int) -> bytes:
        self._require_access(os.O_RDONLY)
        data = bytes(self.file.byte_contents[offset : offset + count])
        if recorder is None or Kind.READ not in recorder.looks:
            return data
        op = Op(Kind.READ, offset=offset, length=len(data))
        self.perform(recorder, op)
        return data[: op.length]

    def read(self, recorder: Recorder | None, count: int) -> bytes:
        data = self.pread(recorder, count, self.position)
        self.position += len(data)
        return data

    def read_into(self, recorder: Recorder | None, buffers: Sequence[Any], offset: int | None = None) -> int:
        views = [memoryview(buffer).cast("B") for buffer in buffers]
        wanted = sum(map(len, views))
        data = self.read(recorder, wanted) if offset is None else self.pread(recorder, wanted, offset)
        rest = data
        for view in views:
            part, rest = rest[: len(view)], rest[len(view) :]
            view[: len(part)] = part
        return len(data)

    def allocate(self, recorder: Recorder | None, offset: int, length: int) -> None:
        self._require_access(os.O_WRONLY)
        self.perform(recorder, Op(Kind.FALLOCATE, offset=offset, length=length))

    def write(self, recorder: Recorder | None, data: bytes, offset: int | None = None, call_flags: int = 0) -> int:
        """Writes at the position, or like pwrite at `offset`. As on Linux, O_APPEND sends both kinds to the end."""
        self._require_access(os.O_WRONLY)
        offset = None if offset == -1 else offset
        if self.flags & os.O_APPEND or call_flags & _RWF_APPEND:
            start = self.file.size
        elif offset is None:
            start = self.position
        else:
            start = offset
        if data:
            flags = Flag.SYNCED if self.flags & os.O_DSYNC or call_flags & (_RWF_DSYNC | _RWF_SYNC) else 0
            if self.flags & os.O_SYNC == os.O_SYNC or call_flags & _RWF_SYNC:
                flags |= Flag.WITH_METADATA
            op = Op(Kind.WRITE, offset=start, length=len(data), flags=flags, buffer=data, data_bytes=len(data))
            self.perform(recorder, op)
        if offset is None:
            self.position = start + len(data)
        return len(data)

    def seek(self, offset: int, whence: int) -> int:
        origins: dict[int, int] = {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: self.file.size}
        if whence not in origins:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self.position = origins[whence] + offset
        return self.position

    def perform(self, recorder: Recorder | None, op: Op) -> None:
        """Changes or syncs the file, through the recorder if the file is in its directory."""
        if recorder is None or recorder.node_of(self.file) == NO_NODE:
            self._apply(op)
            return
        self._describe(recorder, op)
        before = self.file.byte_contents if Kind.CLOSE in recorder.looks and op.kind is Kind.WRITE else None
        recorder.perform(op, lambda: self._apply(op))
        op.time_ns = modification_time_ns(self.file)
        if before is not None and not op.flags & Flag.SYNCED:
            recorder.flushed_contents.setdefault(op.node, before)
        elif op.kind is not Kind.READ:
            recorder.flushed_contents.pop(op.node, None)

    def _describe(self, recorder: Recorder, op: Op) -> Op:
        op.node = recorder.node_of(self.file)
        op.path = recorder.name_of(self.file.path) or "(unnamed)"
        return op

    def flush_at_close(self, recorder: Recorder) -> None:
        """Call this once the descriptor is closed. It is an operation only if there are writes that it may lose."""
        node = recorder.node_of(self.file)
        if node not in recorder.flushed_contents or self.flags & os.O_ACCMODE == os.O_RDONLY:
            return
        flushed = recorder.flushed_contents.pop(node)

        def effect() -> None:
            if node in recorder.late_errors:
                rewrite = Op(Kind.WRITE, length=len(flushed), buffer=flushed, data_bytes=len(flushed))
                for undoing in (rewrite, Op(Kind.TRUNCATE, length=len(flushed))):
                    undoing.flags = Flag.IMPLIED
                    self._apply(undoing)
                    recorder.record(self._describe(recorder, undoing))
                raise OSError(errno.EIO, os.strerror(errno.EIO))

        recorder.late_errors.discard(node)
        recorder.perform(self._describe(recorder, Op(Kind.CLOSE)), effect)

    def _apply(self, op: Op) -> None:
        """Changes the file's content. A read or a sync does nothing here: what a sync secures is worked out later."""
        old = self.file.byte_contents if stat.S_ISREG(self.file.st_mode) else b""
        if op.kind is Kind.WRITE:
            before = old[: op.offset].ljust(op.offset, b"\0")
            after = old[op.offset + op.length :]
            self.file.set_contents(before + op.data + after)
        elif op.kind is Kind.TRUNCATE:
            self.file.set_contents(old[: op.length].ljust(op.length, b"\0"))
        elif op.kind is Kind.FALLOCATE:
            self.file.set_contents(old.ljust(op.offset + op.length, b"\0"))
        if op.kind in CHANGES_CONTENT:
            self.file.stat_result.st_mtime_ns = time.time_ns()

    def _require_access(self, access: int) -> None:
        if self.flags & os.O_ACCMODE not in (access, os.O_RDWR):
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))


def copy_file_range(
    src: int, dst: int, count: int, offset_src: int | None = None, offset_dst: int | None = None
) -> int:
    """The parameters are named as those of the function in `os`, since a caller may use them as keywords."""
    data = os.read(src, count) if offset_src is None else os.pread(src, count, offset_src)
    return os.write(dst, data) if offset_dst is None else os.pwrite(dst, data, offset_dst)


def close_range(low: int, high: int) -> None:
    for fd in range(low, min(high, _MAX_DESCRIPTORS)):
        with suppress(OSError):
            os.close(fd)

"""What a file descriptor refers to on the fake disk. Each write and sync through one is an operation to record."""

import errno
import os
import stat
from dataclasses import dataclass

from chaoskit.core.op import NO_NODE, Flag, Kind, Op
from chaoskit.interpose.fake.recorder import Inode, Recorder


@dataclass
class Description:
    """An open file description, as POSIX has it: the descriptors that are duplicated from one open share it.

    Its methods are passed the current recorder, or None, since a file may stay open from one recording to the next.
    """

    file: Inode
    flags: int
    position: int = 0

    def pread(self, count: int, offset: int) -> bytes:
        self._require_access(os.O_RDONLY)
        return bytes(self.file.byte_contents[offset : offset + count])

    def read(self, count: int) -> bytes:
        data = self.pread(count, self.position)
        self.position += len(data)
        return data

    def write(self, recorder: Recorder | None, data: bytes, offset: int | None = None) -> int:
        """Writes at the position, or like pwrite at `offset`. As on Linux, O_APPEND sends both kinds to the end."""
        self._require_access(os.O_WRONLY)
        if self.flags & os.O_APPEND:
            start = self.file.size
        elif offset is None:
            start = self.position
        else:
            start = offset
        if data:
            flags = Flag.SYNCED if self.flags & os.O_DSYNC else 0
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
        """Does a write, a truncate or a sync to the file, through the recorder if the file is in its directory."""
        if recorder is None or recorder.node_of(self.file) == NO_NODE:
            self._apply(op)
            return
        op.node = recorder.node_of(self.file)
        op.path = recorder.name_of(self.file.path) or "(unnamed)"
        recorder.perform(op, lambda: self._apply(op))

    def _apply(self, op: Op) -> None:
        """Changes the file's content. A sync does nothing here: what it secures is worked out later, from the trace."""
        old = self.file.byte_contents if stat.S_ISREG(self.file.st_mode) else b""
        if op.kind is Kind.WRITE:
            before = old[: op.offset].ljust(op.offset, b"\0")
            after = old[op.offset + op.length :]
            self.file.set_contents(before + op.data + after)
        elif op.kind is Kind.TRUNCATE:
            self.file.set_contents(old[: op.length].ljust(op.length, b"\0"))

    def _require_access(self, access: int) -> None:
        if self.flags & os.O_ACCMODE not in (access, os.O_RDWR):
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))

"""The built-in `open` on the fake disk, made of Python's own buffers over the fake `os`.

pyfakefs's file objects buffer in a way of their own. What a crash loses depends on when a buffer is written out, so the
recorded writes must be those that real file objects would make.
"""

import errno
import io
import os
import stat
from typing import IO, Any

_FLAGS_OF_MODE = {"r": 0, "w": os.O_CREAT | os.O_TRUNC, "x": os.O_CREAT | os.O_EXCL, "a": os.O_CREAT | os.O_APPEND}
_LINE_BUFFERED = 1


class _RawFile(io.RawIOBase):
    """Stands in for io.FileIO, which is written in C and would reach the real disk."""

    def __init__(self, fd: int, name: object, mode: str, closes_fd: bool) -> None:
        self.name = name
        self.mode = mode
        self._fd = fd
        self._closes_fd = closes_fd

    def fileno(self) -> int:
        return self._fd

    def readable(self) -> bool:
        return "r" in self.mode or "+" in self.mode

    def writable(self) -> bool:
        return "r" not in self.mode or "+" in self.mode

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = os.read(self._fd, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def write(self, data: Any) -> int:
        return os.write(self._fd, data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return os.lseek(self._fd, offset, whence)

    def truncate(self, size: int | None = None) -> int:
        if size is None:
            size = self.tell()
        os.ftruncate(self._fd, size)
        return size

    def close(self) -> None:
        was_open = not self.closed
        super().close()  # The descriptor is gone even if closing it fails.
        if self._closes_fd and was_open:
            os.close(self._fd)


def open_stream(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Any = None,
) -> IO[Any]:
    """Takes the parameters of the built-in `open`."""
    flags = _open_flags(mode)
    if isinstance(file, int):
        fd = file
    elif opener:
        fd = opener(file, flags)
    else:
        fd = os.open(file, flags, 0o666)
    if stat.S_ISDIR(os.fstat(fd).st_mode):
        os.close(fd)
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), file)
    raw = _RawFile(fd, file, mode, closefd)
    if "a" in mode:
        raw.seek(0, os.SEEK_END)
    binary: Any = _buffered(raw, buffering) if buffering else raw
    if "b" in mode:
        return binary  # type: ignore[no-any-return]
    return io.TextIOWrapper(binary, encoding, errors, newline, line_buffering=buffering == _LINE_BUFFERED)


def _open_flags(mode: str) -> int:
    creation = next(flags for letter, flags in _FLAGS_OF_MODE.items() if letter in mode)
    if "+" in mode:
        return creation | os.O_RDWR
    if "r" in mode:
        return creation | os.O_RDONLY
    return creation | os.O_WRONLY


def _buffered(raw: _RawFile, buffering: int) -> io.BufferedIOBase:
    buffer_bytes = buffering if buffering > _LINE_BUFFERED else io.DEFAULT_BUFFER_SIZE
    if "+" in raw.mode:
        return io.BufferedRandom(raw, buffer_bytes)
    if "r" in raw.mode:
        return io.BufferedReader(raw, buffer_bytes)
    return io.BufferedWriter(raw, buffer_bytes)

"""Hooks pyfakefs, so that each change to the recorded directory goes through its recorder.

A hook is given the method that it replaces (`original`), then the object that was called, and then the arguments.
"""

import errno
import functools
import os
import stat
import weakref
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

from pyfakefs.fake_filesystem import FakeFilesystem
from pyfakefs.fake_filesystem_unittest import Patcher
from pyfakefs.fake_open import FakeFileOpen
from pyfakefs.fake_os import FakeOsModule

from chaoskit.core.op import MAKES_NODE, SETS_ATTRIBUTES, TWO_NAMES, Flag, Kind, Op
from chaoskit.core.rule import Rule
from chaoskit.interpose.fake.descriptors import Description, close_range, copy_file_range
from chaoskit.interpose.fake.numbers import ReservedNumbers
from chaoskit.interpose.fake.recorder import Inode, Recorder, modification_time_ns
from chaoskit.interpose.fake.streams import open_stream
from chaoskit.interpose.fake.unseen import record_unseen, refusing_unseen

# These replace the functions of `os` that take a descriptor. `file` is the descriptor's Description.
_DESCRIPTOR_CALLS: dict[str, Callable[..., object]] = {
    "read": lambda recorder, file, count: file.read(recorder, count),
    "pread": lambda recorder, file, count, offset: file.pread(recorder, count, offset),
    "write": lambda recorder, file, data: file.write(recorder, bytes(data)),
    "pwrite": lambda recorder, file, data, offset: file.write(recorder, bytes(data), offset),
    "writev": lambda recorder, file, parts: file.write(recorder, b"".join(parts)),
    "pwritev": lambda recorder, file, parts, offset, flags=0: file.write(recorder, b"".join(parts), offset, flags),
    "readv": lambda recorder, file, buffers: file.read_into(recorder, buffers),
    "preadv": lambda recorder, file, buffers, offset, flags=0: file.read_into(recorder, buffers, offset),
    "posix_fallocate": lambda recorder, file, offset, length: file.allocate(recorder, offset, length),
    "posix_fadvise": lambda recorder, file, offset, length, advice: None,
    "lockf": lambda recorder, file, command, length: None,
    "lseek": lambda recorder, file, offset, whence: file.seek(offset, whence),
    "ftruncate": lambda recorder, file, length: file.perform(recorder, Op(Kind.TRUNCATE, length=length)),
    "fsync": lambda recorder, file: file.perform(recorder, Op(Kind.FSYNC)),
    "fdatasync": lambda recorder, file: file.perform(recorder, Op(Kind.FDATASYNC)),
}
# pyfakefs would pass these on to the kernel. They are made from functions that it does fake.
_COMPOSED_CALLS: dict[str, Callable[..., object]] = {
    "fchown": lambda fd, uid, gid: os.chown(fd, uid, gid),
    "lchown": lambda path, uid, gid: os.chown(path, uid, gid, follow_symlinks=False),
    "fchdir": lambda fd: os.chdir(fd),
    "closerange": close_range,
    "copy_file_range": copy_file_range,
}
# Whoever calls one of these must expect this error, and fall back on another way.
_UNSUPPORTED_CALLS = {"sendfile": errno.EINVAL, "splice": errno.EINVAL, "mkfifo": errno.EPERM, "chroot": errno.EPERM}
# Whatever changes a name, a mode or a time through any module, ends in one of these FakeFilesystem methods.
_PATH_CALLS = {
    "makedir": Kind.MKDIR,
    "create_symlink": Kind.SYMLINK,
    "link": Kind.LINK,
    "rename": Kind.RENAME,
    "remove": Kind.UNLINK,
    "rmdir": Kind.RMDIR,
    "chmod": Kind.CHMOD,
    "utime": Kind.UTIME,
}


@dataclass(frozen=True)
class _Location:
    """Where a path leads. The file there, and even its directory, need not exist."""

    path: str
    file: Inode | None
    parent: Inode | None


def _is_bound_to_fail(kind: Kind, source: _Location, target: _Location) -> bool:
    """Says whether a call fails because a name is missing or taken. Such a call is not recorded."""
    if not target.parent:
        return True
    if kind in MAKES_NODE:
        return bool(target.file)
    if kind is Kind.LINK and target.file:
        return True
    return not source.file


def _call_instead(
    call: Callable[..., object], original: Any, fake_os: object, *arguments: Any, **options: Any
) -> object:
    return call(*arguments, **options)


def _fail_with(error: int, *arguments: object, **options: object) -> None:
    raise OSError(error, os.strerror(error))


class Calls(ExitStack):
    """Patches Python's file functions until it is closed. Operations are recorded only within `recording`."""

    def __init__(self) -> None:
        super().__init__()
        self._recorder: Recorder | None = None
        # The key is pyfakefs's object for an open file, which duplicated descriptors share.
        self._descriptions: weakref.WeakKeyDictionary[object, Description] = weakref.WeakKeyDictionary()
        for name in _DESCRIPTOR_CALLS:
            self._hook(FakeOsModule, name, functools.partial(self._descriptor_call, name))
        for name, kind in _PATH_CALLS.items():
            self._hook(FakeFilesystem, name, functools.partial(self._path_call, kind))
        self._hook(FakeOsModule, "open", self._open)
        self._hook(FakeOsModule, "close", self._close)
        self._hook(FakeOsModule, "truncate", self._truncate)
        self._hook(FakeOsModule, "sync", self._sync)
        for name, call in _COMPOSED_CALLS.items():
            self._hook(FakeOsModule, name, functools.partial(_call_instead, call))
        for name, error in _UNSUPPORTED_CALLS.items():
            self._hook(FakeOsModule, name, functools.partial(_fail_with, error))
        numbers = self.enter_context(closing(ReservedNumbers()))
        self._hook(FakeFilesystem, "add_open_file", numbers.add)
        self._hook(FakeFilesystem, "close_open_file", numbers.remove)
        self._hook(FakeFilesystem, "makedirs", self._makedirs)
        self._hook(FakeFileOpen, "call", self._open_stream)
        # pyfakefs patches `from os import name` only for the names that `dir` lists, and some of ours are new to it.
        faked_names = {*FakeOsModule.dir(), *_DESCRIPTOR_CALLS, *_COMPOSED_CALLS, *_UNSUPPORTED_CALLS}
        faked_names |= {"sync", "truncate", "fchmod", "renames", "fdopen"}
        self.enter_context(mock.patch.object(FakeOsModule, "dir", lambda: list(faked_names)))
        filesystem = self.enter_context(Patcher(use_cache=False)).fs
        assert filesystem
        self.filesystem = filesystem

    @property
    def recorder(self) -> Recorder | None:
        return self._recorder

    @contextmanager
    def recording(self, directory: str, rules: Sequence[Rule], looks: Set[Kind] = frozenset()) -> Iterator[Recorder]:
        """Records the operations in `directory` within the block, and applies the rules to them."""
        recorder = Recorder(self.filesystem, directory, rules, looks)
        self._recorder = recorder
        try:
            with refusing_unseen(recorder):
                yield recorder
        finally:
            self._recorder = None

    def _hook(self, owner: type, name: str, hook: Callable[..., object]) -> None:
        """Replaces a method of pyfakefs's. If it has none of that name, the hook's `original` is None."""
        original = getattr(owner, name, None)

        def hooked(*arguments: object, **options: object) -> object:
            result = hook(original, *arguments, **options)
            if self._recorder:
                self._recorder.send_due_signal()
            return result

        self.enter_context(mock.patch.object(owner, name, hooked, create=True))

    def _unrecorded(self, call: Callable[..., Any], *arguments: object, **options: object) -> Any:
        """Calls pyfakefs with recording off, since it builds one call from others that the program did not make."""
        recorder = self._recorder
        self._recorder = None
        try:
            return call(*arguments, **options)
        finally:
            self._recorder = recorder

    def _description_of(self, fd: int) -> Description | None:
        """Gives the descriptor's Description, or None for a pipe, a standard stream or /dev/null."""
        return self._descriptions.get(self.filesystem.get_open_file(fd))

    def _locate(self, path_or_fd: Any, *, follow_symlink: bool = False) -> _Location:
        """Resolves all symlinks on the way to a path, and with `follow_symlink` one at its end too."""
        if isinstance(path_or_fd, int):
            file: Inode = self.filesystem.get_open_file(path_or_fd).get_object()
            path = file.path
        else:
            path = os.fsdecode(path_or_fd)
        directory, name = os.path.split(path.rstrip("/") or "/")
        if follow_symlink or name in (".", ".."):
            absolute = os.path.realpath(path)
        else:
            absolute = os.path.join(os.path.realpath(directory), name)
        return _Location(absolute, self._inode_at(absolute), self._inode_at(os.path.dirname(absolute)))

    def _inode_at(self, path: str) -> Inode | None:
        return self.filesystem.lresolve(path) if self.filesystem.exists(path, check_link=True) else None

    def _descriptor_call(self, name: str, original: Any, fake_os: object, file: Any, *arguments: object) -> object:
        fd = file if isinstance(file, int) else file.fileno()
        description = self._description_of(fd)
        if description:
            return _DESCRIPTOR_CALLS[name](self._recorder, description, *arguments)
        if not original:
            raise OSError(errno.ESPIPE, os.strerror(errno.ESPIPE))
        return original(fake_os, fd, *arguments)

    def _open_stream(self, original: Any, opener: Any, file: object, *arguments: Any, **options: Any) -> object:
        """Replaces the built-in `open`. pyfakefs's own `os.open` comes here too, marked as `raw_io`."""
        is_special = not self._description_of(file) if isinstance(file, int) else file == os.devnull
        if opener.raw_io or is_special:
            return original(opener, file, *arguments, **options)
        return open_stream(file, *arguments, **options)

    def _open(
        self, original: Any, fake_os: object, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
    ) -> int:
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise OSError(errno.EOPNOTSUPP, os.strerror(errno.EOPNOTSUPP))
        if dir_fd is not None and not os.path.isabs(path):
            directory: Inode = self.filesystem.get_open_file(dir_fd).get_object()
            path = os.path.join(directory.path, os.fsdecode(path))
        target = self._locate(path, follow_symlink=True)
        if target.path == os.devnull:
            return int(original(fake_os, path, flags))
        # pyfakefs sets the mode at every open, even of a file that exists.
        mode = target.file.st_mode if target.file else mode & ~self.filesystem.umask

        def effect() -> int:
            # Truncating and appending are left to the Description, which records them.
            fd: int = self._unrecorded(original, fake_os, path, flags & ~(os.O_TRUNC | os.O_APPEND), mode)
            self._descriptions[self.filesystem.get_open_file(fd)] = Description(self._locate(target.path).file, flags)
            return fd

        recorder = self._recorder
        name = recorder.name_of(target.path) if recorder else None
        if recorder and name and flags & os.O_CREAT and target.parent and not target.file:
            op = Op(Kind.CREATE, name, parent=recorder.node_of(target.parent))
            fd = recorder.perform(op, effect)
            recorder.add_node(op, self._locate(target.path).file)
            return fd
        if recorder and name and target.file and flags & os.O_ACCMODE != os.O_RDONLY:
            recorder.flushed_contents.pop(recorder.node_of(target.file), None)
            if recorder.is_read_only:
                _fail_with(errno.EROFS)
        fd = effect()
        if recorder and name and flags & os.O_ACCMODE != os.O_WRONLY:
            recorder.opened.add(name)
        if target.file and flags & os.O_TRUNC:
            Description(target.file, flags).perform(recorder, Op(Kind.TRUNCATE))
        return fd

    def _close(self, original: Any, fake_os: object, fd: int) -> None:
        description = self._description_of(fd)
        original(fake_os, fd)
        if description and self._recorder:
            description.flush_at_close(self._recorder)

    def _truncate(self, original: Any, fake_os: object, path: Any, length: int) -> None:
        file = self.filesystem.resolve(path, allow_fd=True)
        Description(file, os.O_WRONLY).perform(self._recorder, Op(Kind.TRUNCATE, length=length))

    def _sync(self, original: Any, fake_os: object) -> None:
        if self._recorder:
            self._recorder.perform(Op(Kind.SYNC, "."), lambda: None)

    def _makedirs(self, original: Any, filesystem: object, *arguments: Any, **options: Any) -> None:
        """pyfakefs would make all levels in one step. The real `os.makedirs` makes one mkdir for each."""
        os.makedirs(*arguments, **options)

    def _path_call(self, kind: Kind, original: Any, filesystem: object, *arguments: Any, **options: Any) -> object:
        effect = functools.partial(self._unrecorded, original, filesystem, *arguments, **options)
        recorder = self._recorder
        if recorder is None:
            return effect()
        # A rename or a link acts on the file at its first path, and names it by the second. Other calls have one path.
        follows = kind in SETS_ATTRIBUTES and options.get("follow_symlinks", True)
        source = self._locate(arguments[0], follow_symlink=follows)
        target = self._locate(arguments[1]) if kind in TWO_NAMES else source
        source_name = recorder.name_of(source.path)
        target_name = recorder.name_of(target.path)
        if (source_name is None and target_name is None) or _is_bound_to_fail(kind, source, target):
            return effect()
        if source_name is None or target_name is None:
            raise record_unseen(recorder, "a move between the directory and the outside")
        op = Op(kind, target_name, recorder.node_of(source.file), recorder.node_of(target.parent))
        if kind in TWO_NAMES:
            op.source = source_name
            op.replaced = recorder.node_of(target.file)
        if kind is Kind.RENAME:
            op.source_parent = recorder.node_of(source.parent)
        elif kind is Kind.SYMLINK:
            op.source = os.fsdecode(arguments[1])
        elif kind is Kind.CHMOD:
            op.mode = stat.S_IMODE(arguments[1])
        if kind in MAKES_NODE:
            op.flags = Flag.NEEDS_SPACE
            result = recorder.perform(op, effect)
            recorder.add_node(op, self._locate(target.path).file)
            return result
        if op.replaced == op.node:  # A rename between two names of one file does nothing.
            return effect()
        result = recorder.perform(op, effect)
        if kind is Kind.UTIME:
            op.time_ns = modification_time_ns(source.file)
        return result

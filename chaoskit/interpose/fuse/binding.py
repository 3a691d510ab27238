"""Connects the daemon's file system to libfuse 2, through fusepy.

It adds what fusepy lacks: flock, fallocate, interrupts, and a way for a handler to know which request it serves. The
last matters because libfuse renames an open file to a hidden name, both to unlink it and to rename another file over
it. Only the request tells the two apart, so this module has its own loop to read requests.
"""

import ctypes
import enum
import os
import struct
import threading
from contextlib import suppress
from typing import Any, NoReturn

import fuse

from chaoskit.interpose.fuse import library

ENCODING = "latin-1"  # fusepy insists on decoding paths, and any bytes come through this encoding unchanged.
_REQUEST_HEADER = struct.Struct("<4xI8xQIII")  # This is `struct fuse_in_header`: opcode, node, uid, gid and pid.
_REQUEST_BYTES = 0x21000  # This holds the largest write, of 128 KiB, and a page for its headers.
# This is a `struct fuse_out_header` and a `struct fuse_notify_inval_inode_out`, for the whole of a file.
_INVALIDATION = struct.Struct("<Ii8xQ16x")
_NOTIFY_INVAL_INODE = 2
_FileInfoPointer = ctypes.POINTER(fuse.fuse_file_info)


class Opcode(enum.IntEnum):
    """The requests that handlers have to tell apart, numbered as in <linux/fuse.h>."""

    FORGET = 2
    GETATTR = 3
    UNLINK = 10
    READ = 15
    WRITE = 16
    RELEASE = 18
    FLUSH = 25


class _Request(threading.local):
    """The request that this thread is serving, and who made it."""

    opcode = 0
    uid = 0
    gid = 0
    tid = 0


request = _Request()


class _KernelCache:
    """The kernel answers a read from its own pages without asking, for as long as the file stays open."""

    def __init__(self) -> None:
        self.device = -1
        self.nodes: set[int] = set()  # The kernel may hold pages of these files.

    def drop(self) -> None:
        """Never call this while serving a request, since that may hold one of those pages."""
        nodes, self.nodes = self.nodes, set()
        for node in list(nodes):
            with library.unseen(), suppress(OSError):  # The kernel may have forgotten the file.
                os.write(self.device, _INVALIDATION.pack(_INVALIDATION.size, _NOTIFY_INVAL_INODE, node))


kernel_cache = _KernelCache()


class _Operations(ctypes.Structure):
    """The whole of libfuse's `struct fuse_operations`. fusepy's own version lacks the fields from `poll` on."""

    _fields_ = (
        *fuse.fuse_operations._fields_,
        ("poll", ctypes.c_void_p),
        ("write_buf", ctypes.c_void_p),
        ("read_buf", ctypes.c_void_p),
        ("flock", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, _FileInfoPointer, ctypes.c_int)),
        (
            "fallocate",
            ctypes.CFUNCTYPE(
                ctypes.c_int, ctypes.c_char_p, ctypes.c_int, ctypes.c_int64, ctypes.c_int64, _FileInfoPointer
            ),
        ),
    )


class _Fuse(fuse.FUSE):  # type: ignore[misc]
    def flock(self, path: bytes, file: Any, operation: int) -> None:
        self.operations("flock", None, file.contents, operation)

    def fallocate(self, path: bytes, mode: int, offset: int, length: int, file: Any) -> None:
        self.operations("fallocate", None, mode, offset, length, file.contents)

    def utimens(self, path: bytes, times: object) -> None:
        """Passes the times on as they came, since fusepy's conversion would lose UTIME_NOW and UTIME_OMIT."""
        self.operations("utimens", path.decode(ENCODING), times)


class _RequestLoop:
    """Keeps a thread free to read the next request, since any number of them may be paused or waiting for a lock."""

    def __init__(self, session: ctypes.c_void_p) -> None:
        self._session = session
        self._channel = _call_for_pointer(_libfuse.fuse_session_next_chan, session, None)
        self._device = _libfuse.fuse_chan_fd(self._channel)
        kernel_cache.device = self._device
        self._spare_threads = threading.Semaphore(0)

    def serve(self) -> NoReturn:
        buffer = ctypes.create_string_buffer(_REQUEST_BYTES)
        while True:
            try:
                size = os.readv(self._device, [buffer])
            except FileNotFoundError:  # The kernel has taken the request back.
                continue
            except OSError:  # The file system has been unmounted.
                os._exit(0)
            if not self._spare_threads.acquire(blocking=False):
                threading.Thread(target=self.serve, daemon=True).start()
            request.opcode, node, request.uid, request.gid, request.tid = _REQUEST_HEADER.unpack_from(buffer)
            if request.opcode in (Opcode.READ, Opcode.WRITE):
                kernel_cache.nodes.add(node)
            elif request.opcode == Opcode.FORGET:
                kernel_cache.nodes.discard(node)
            library.act_for(request.tid)
            _libfuse.fuse_session_process(self._session, buffer, ctypes.c_size_t(size), self._channel)
            self._spare_threads.release()


def _call_for_pointer(function: Any, *arguments: object) -> ctypes.c_void_p:
    """Calls a C function that returns a pointer, which ctypes would otherwise cut down to an int."""
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*arguments))


def _mount_and_serve(argc: int, argv: object, operations: object, operations_bytes: int, user_data: None) -> NoReturn:
    """Stands in for libfuse's `fuse_main_real`: it mounts in the same way, and then runs our loop."""
    unused_outputs = (ctypes.byref(ctypes.c_char_p()), ctypes.byref(ctypes.c_int()))
    mount = _call_for_pointer(
        _libfuse.fuse_setup, argc, argv, operations, ctypes.c_size_t(operations_bytes), *unused_outputs, user_data
    )
    if not mount:
        os._exit(1)  # libfuse has printed the reason.
    session = _call_for_pointer(_libfuse.fuse_get_session, mount)
    _libfuse.fuse_remove_signal_handlers(session)
    _RequestLoop(session).serve()


def _patch_fusepy() -> Any:
    """Gives fusepy the longer table of operations and our loop, and returns the libfuse that it has loaded.

    This is the only place that touches fusepy's private parts. It builds the table and enters libfuse's loop in one
    constructor, and has no hook for either. Its fork mfusepy has the longer table, but no hook for the loop, and
    libfuse 3 has dropped the functions that the loop calls.
    """
    libfuse = fuse._libfuse
    libfuse.fuse_main_real = _mount_and_serve
    fuse.fuse_operations = _Operations
    return libfuse


_libfuse = _patch_fusepy()


def is_interrupted() -> bool:
    """Says whether a signal has interrupted the caller of the current request."""
    return bool(_libfuse.fuse_interrupted())


def serve(operations: object, mountpoint: str, **options: object) -> None:
    """Mounts `operations`, and serves requests until it is unmounted. The process then ends."""
    encoded_mountpoint = os.fsencode(mountpoint).decode(ENCODING)
    _Fuse(operations, encoded_mountpoint, raw_fi=True, encoding=ENCODING, foreground=True, **options)

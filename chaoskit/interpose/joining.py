"""What a function's process does before the function runs, since the supervisor has not started it and can't do that.

It takes the supervisor's view and installs its seccomp filter. let_forked_child_go() in faults/supervisor/launch.c is
the other end.
"""

import ctypes
import os
import socket
import struct
from collections.abc import Sequence

from chaoskit.interpose.kernel import checked

_SYS_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SYS_CAPSET = {"x86_64": 126, "aarch64": 91}
_CAPABILITY_VERSION = 0x20080522
_CAPABILITY_SETS_BYTES = 24
_PR_SET_DUMPABLE = 4
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_SET_MODE_FILTER = 1
_SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
_BPF_INSTRUCTION_BYTES = 8
_CANNOT_RUN_STATUS = 127
_libc = ctypes.CDLL(None, use_errno=True)


def join_supervisor(connection: socket.socket, directory: str, *, has_mounts: bool, ids: Sequence[int]) -> None:
    """Blocks until the supervisor starts the program. `ids` are those of another user and their groups, if any."""
    if not connection.recv(1):
        os._exit(_CANNOT_RUN_STATUS)
    if has_mounts:
        _enter_namespaces_of(os.getppid())
    if ids:
        os.setgroups(ids[1:])
        os.setgid(ids[1])
        os.setuid(ids[0])
    if has_mounts or ids:
        _libc.prctl(_PR_SET_DUMPABLE, 1)  # Either change may have closed this process to the supervisor.
    os.chdir(directory)
    connection.send(b"\0")
    with connection.makefile("rb") as stream:
        message = stream.read()
    if not message:
        os._exit(_CANNOT_RUN_STATUS)
    if message[1:]:
        _install_filter(connection, message[1:], notifies=bool(message[0]))


def _enter_namespaces_of(pid: int) -> None:
    has_own_users = os.readlink(f"/proc/{pid}/ns/user") != os.readlink("/proc/self/ns/user")
    for kind in ("user", "mnt") if has_own_users else ("mnt",):
        with open(f"/proc/{pid}/ns/{kind}", "rb") as namespace:
            checked(_libc.setns(namespace.fileno(), 0))
    # Entering a user namespace gives every capability there, which a program loses when it is executed.
    if has_own_users and os.geteuid() != 0:
        header = struct.pack("Ii", _CAPABILITY_VERSION, 0)
        checked(_libc.syscall(_SYS_CAPSET[os.uname().machine], header, bytes(_CAPABILITY_SETS_BYTES)))


def _install_filter(connection: socket.socket, seccomp_filter: bytes, *, notifies: bool) -> None:
    """A filter that notifies has a listener, which goes to the supervisor. That reports it if none arrives."""
    instructions = ctypes.create_string_buffer(seccomp_filter)
    sock_fprog = struct.pack("HP", len(seccomp_filter) // _BPF_INSTRUCTION_BYTES, ctypes.addressof(instructions))
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    flags = _SECCOMP_FILTER_FLAG_NEW_LISTENER if notifies else 0
    listener = checked(_libc.syscall(_SYS_SECCOMP[os.uname().machine], _SECCOMP_SET_MODE_FILTER, flags, sock_fprog))
    if notifies:
        socket.send_fds(connection, [b"\0"], [listener])
        os.close(listener)

"""Runs Python functions as programs for the record and execute stages, without starting an interpreter for each.

Each is forked from one warm parent, which has the functions imported. That parent is a process of its own, because
chaoskit's process has threads and is not safe to fork. For each run the parent forks a child, and the child forks
again: the grandchild runs the function, and the child becomes its supervisor.

A command names a function by its last word, or as the module in `python -P -m MODULE ARGUMENT...`.
"""

import ctypes
import gc
import json
import os
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn, TextIO, TypedDict

from chaoskit.core.errors import ToolError
from chaoskit.interpose.inherited import protect_open_files
from chaoskit.interpose.joining import join_supervisor
from chaoskit.interpose.kernel import Process
from chaoskit.interpose.view import View

# A function is given the data directory, and returns its exit status.
Function = Callable[[Path], int]

_RUN_MODULE = (sys.executable, "-P", "-m")
_MAX_REQUEST_BYTES = 1 << 20
_MAX_REQUEST_FDS = 16
_STDIO_COUNT = 3
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)


class _SpawnRequest(TypedDict):
    """Asks the warm parent to fork a function.

    Descriptors are sent along with it: stdin, stdout and stderr, and then one for each of `fd_options`.
    """

    command: list[str]
    supervisor_command: list[str]
    fd_options: list[str]
    directory: str
    env: dict[str, str]
    has_mounts: bool
    ids: list[int]  # These are the ids of another user to run as, and of their groups.


class WarmParent:
    """The process that forks the functions. Make it before starting threads, and close it at the end."""

    def __init__(self, functions: Mapping[str, Function], ignore_patterns: Sequence[str] = ()) -> None:
        self.functions = functions
        self._ignore_patterns = ignore_patterns
        self._connection, parents_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._request_lock = threading.Lock()
        # Python warns of a fork if there are other threads, and pytest's workers always have some.
        with parents_end, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._pid = os.fork()
            if self._pid == 0:
                _run_and_exit(self._serve, parents_end)

    def can_run(self, command: Sequence[str]) -> bool:
        return _function_named_by(command) in self.functions

    def spawn(
        self,
        *,
        command: Sequence[str],
        supervisor_command: Sequence[str],
        fd_options: Mapping[str, int],
        stdio: tuple[int, int, int],
        directory: Path,
        view: View,
        env: Mapping[str, str],
    ) -> Process:
        """Forks a function, and returns its supervisor. `fd_options` are the supervisor's options that name an fd."""
        request = _SpawnRequest(
            command=list(command),
            supervisor_command=list(supervisor_command),
            fd_options=list(fd_options),
            directory=str(directory),
            env=dict(env),
            has_mounts=bool(view.binds),
            ids=[view.user.uid, *view.user.groups] if view.user else [],
        )
        with self._request_lock:
            socket.send_fds(self._connection, [json.dumps(request).encode()], [*stdio, *fd_options.values()])
            supervisor_pid = self._connection.recv(32)
        if not supervisor_pid:
            raise ToolError("the process that forks the Python functions has ended.")
        return Process(int(supervisor_pid))

    def close(self) -> None:
        self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)

    def _serve(self, connection: socket.socket) -> None:
        """Runs in the warm parent, and forks a child for each request until chaoskit closes the connection."""
        self._connection.close()
        protect_open_files(self._ignore_patterns)
        gc.freeze()  # Otherwise a collection in a fork would touch, and so copy, every page.
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # This makes the kernel reap the children.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        while True:
            message, fds, _, _ = socket.recv_fds(connection, _MAX_REQUEST_BYTES, _MAX_REQUEST_FDS)
            if not message:
                return
            pid = os.fork()
            if pid == 0:
                _run_and_exit(self._become_supervisor, connection, json.loads(message), fds)
            connection.send(b"%d" % pid)
            for fd in fds:
                os.close(fd)

    def _become_supervisor(self, connection: socket.socket, request: _SpawnRequest, fds: list[int]) -> NoReturn:
        """Runs in the child. It forks the function's process, and then replaces itself with the supervisor."""
        connection.close()
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGALRM):
            signal.signal(number, signal.SIG_DFL)
        for standard_fd, fd in enumerate(fds[:_STDIO_COUNT]):
            os.dup2(fd, standard_fd)
            os.close(fd)
        fd_options = dict(zip(request["fd_options"], fds[_STDIO_COUNT:], strict=True))
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1)
        programs_end, supervisors_end = socket.socketpair()
        fd_options["-f"] = supervisors_end.detach()
        pid = os.fork()
        if pid == 0:
            for fd in fd_options.values():
                os.close(fd)
            sys.argv = _module_and_arguments(request["command"]) or sys.argv
            function = self.functions[_function_named_by(request["command"])]
            os._exit(_run_as_program(function, programs_end, request))
        os.setpgid(pid, pid)
        for fd in fd_options.values():
            os.set_inheritable(fd, True)
        program, *arguments = request["supervisor_command"]
        os.execv(program, [program, f"-p{pid}", *(f"{option}{fd}" for option, fd in fd_options.items()), *arguments])


def _module_and_arguments(command: Sequence[str]) -> list[str]:
    """Gives nothing unless the command runs a module in this very interpreter."""
    return list(command[len(_RUN_MODULE) :]) if tuple(command[: len(_RUN_MODULE)]) == _RUN_MODULE else []


def _function_named_by(command: Sequence[str]) -> str:
    return (_module_and_arguments(command) or command[-1:])[0]


def _run_and_exit(work: Callable[..., object], *arguments: object) -> NoReturn:
    """Ends a forked process after its work, so that it never returns into the frames that the fork has copied."""
    try:
        work(*arguments)
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="replace"))
        os._exit(1)
    os._exit(0)


def _run_as_program(function: Function, supervisor: socket.socket, request: _SpawnRequest) -> int:
    """Runs in the grandchild, and does around the function what a new interpreter would do. Returns the exit status."""
    _adopt_environment(request["env"])
    sys.dont_write_bytecode = True
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The inherited streams may hold buffered text of chaoskit's, which they would write out if they were collected.
    # This reference keeps them alive.
    inherited_streams = (sys.stdout, sys.stderr)
    sys.stdout = _line_buffered(1)
    sys.stderr = _line_buffered(2)
    with supervisor:
        join_supervisor(supervisor, request["directory"], has_mounts=request["has_mounts"], ids=request["ids"])
    try:
        status = function(Path.cwd())
    except SystemExit as exit_request:
        status = _exit_status(exit_request)
    except BaseException:
        traceback.print_exc()
        status = 1
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join()
    sys.stdout.flush()
    del inherited_streams
    return status


def _adopt_environment(env: Mapping[str, str]) -> None:
    for name in os.environ.keys() - env.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in env.items() if os.environ.get(name) != value})
    # LD_PRELOAD takes effect only at an exec, so the stack library is loaded by hand. `sites.with_stacks` has put it
    # first in that variable.
    if "CHAOSKIT_STACK" in env:
        ctypes.CDLL(env["LD_PRELOAD"].split()[0])
    # The tempfile module remembers the directory that it found, and TMPDIR may have changed.
    if "tempfile" in sys.modules:
        sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]


def _line_buffered(fd: int) -> TextIO:
    return open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)


def _exit_status(exit_request: SystemExit) -> int:
    """Gives the status with which the interpreter would end. A message in place of a number is printed, and fails."""
    if exit_request.code is None:
        return 0
    if isinstance(exit_request.code, int):
        return exit_request.code
    print(exit_request.code, file=sys.stderr)
    return 1

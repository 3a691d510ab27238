"""Hands a program that `repro` or `inject` has paused to the user, at a prompt or in gdb.

Each class is an Attendant, as workload/attended.py defines it.
"""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

import click

from chaoskit.core.errors import UsageError


class Prompt:
    uses_debugger = False

    def __call__(self, pid: int, tid: int, directory: Path, release: Callable[[], None]) -> None:
        click.echo(f"held at the point\n  pid:        {pid}\n  directory:  {directory}\nPress Enter to go on.")
        if not sys.stdin.readline():
            click.echo("There is no input, so it is held until chaoskit is interrupted.")
            signal.pause()


class Gdb:
    uses_debugger = True

    def __init__(self) -> None:
        import shutil

        if not shutil.which("gdb"):
            raise UsageError("--gdb needs gdb. On Debian or Ubuntu: apt install gdb")

    def __call__(self, pid: int, tid: int, directory: Path, release: Callable[[], None]) -> None:
        """The pause ends once gdb has the process, so that `continue` runs into the fault."""
        import subprocess

        click.echo(f"pid {pid} is at the point, in {directory}. Quit gdb to go on with the trial.")
        # gdb writes to this pipe when it has attached. If it ends before that, the pipe closes.
        reading_fd, writing_fd = os.pipe()
        script = [
            f"attach {pid}",
            f"python [t.switch() for t in gdb.selected_inferior().threads() if t.ptid[1] == {tid}]",
            f"shell echo > /proc/{os.getpid()}/fd/{reading_fd}",
            "backtrace",
        ]
        # While gdb runs, Ctrl-C is meant for it.
        former_handler = signal.signal(signal.SIGINT, lambda *_: None)
        try:
            with subprocess.Popen(["gdb", "-q", *(f"--eval-command={line}" for line in script)], pass_fds=[writing_fd]):
                os.close(writing_fd)
                os.read(reading_fd, 1)
                release()
        finally:
            os.close(reading_fd)
            signal.signal(signal.SIGINT, former_handler)

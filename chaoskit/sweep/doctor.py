"""Tries out what chaoskit needs of this machine."""

import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from chaoskit.core.errors import Inconclusive, ToolError, UsageError
from chaoskit.core.request import CheckRequest, Options
from chaoskit.core.rule import Rule
from chaoskit.interpose.fuse.mounts import clear_dead_mounts, mounts
from chaoskit.interpose.interposers import INTERPOSERS
from chaoskit.sweep.subject import Subject
from chaoskit.system.scratch import Scratch


@dataclass(frozen=True)
class Examination:
    name: str
    health: Literal["ok", "off", "FAIL"]  # what is off is not needed by default
    detail: str


def _machine() -> str:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise ToolError("chaoskit needs Linux on x86-64 or aarch64.")
    return f"Linux {platform.release()} on {platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def _scratch() -> str:
    with Scratch() as scratch:
        free_mib = shutil.disk_usage(scratch.root).free >> 20
    return f"{tempfile.gettempdir()}, {free_mib} MiB free (set TMPDIR to move it)"


def _injection(interposer: str) -> str:
    with Scratch() as scratch:
        request = CheckRequest(command=["/bin/sh", "-c", "echo a > f"], origin=str(scratch.root), interposer=interposer)
        subject = Subject(request, scratch)
        subject.record()
        run = subject.run(subject.slots[0], [Rule.parse("enospc@write:f#1")])
        if not run.fired or run.trace.told().status == 0:
            raise ToolError("an injected ENOSPC did not reach the program.")
    return "a shell was recorded, and got the ENOSPC that was injected"


def _mounts() -> str:
    cleared = ", ".join(map(str, clear_dead_mounts()))
    return f"cleared the dead {cleared}" if cleared else f"{len(mounts())} in use, none dead"


def examine() -> Iterator[Examination]:
    probes: dict[str, Callable[[], str]] = {"machine": _machine, "mounts": _mounts, "scratch": _scratch}
    optional = {f"{name} interposer" for name in INTERPOSERS if name != Options().interposer}
    probes |= {f"{name} interposer": partial(_injection, name) for name in INTERPOSERS}
    for name, probe in probes.items():
        try:
            yield Examination(name, "ok", probe())
        except (ToolError, UsageError, Inconclusive, OSError) as error:
            yield Examination(name, "off" if name in optional else "FAIL", str(error))

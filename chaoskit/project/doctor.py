"""`chaoskit doctor`: tries out what the pipeline needs of this machine."""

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
from chaoskit.core.schedule import Schedule
from chaoskit.interpose.fuse.mounts import clear_dead_mounts, mounts
from chaoskit.interpose.interposers import INTERPOSERS
from chaoskit.sweep.record import record
from chaoskit.system.command import CommandSystem
from chaoskit.system.scratch import NO_NAMESPACE_REMEDY, Scratch


@dataclass(frozen=True)
class Examination:
    name: str
    health: Literal["ok", "off", "FAIL"]  # "off" marks an optional feature that does not work here.
    detail: str


def examine() -> Iterator[Examination]:
    yield _try("machine", _machine)
    yield _try("mounts", _mounts)
    yield _try("scratch", _scratch)
    yield _try("namespaces", _namespaces, is_optional=True)
    for name in INTERPOSERS:
        yield _try(f"{name} interposer", partial(_injection, name), is_optional=name != Options().interposer)


def _try(name: str, probe: Callable[[], str], *, is_optional: bool = False) -> Examination:
    try:
        return Examination(name, "ok", probe())
    except (ToolError, UsageError, Inconclusive, OSError) as error:
        return Examination(name, "off" if is_optional else "FAIL", str(error))


def _machine() -> str:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise ToolError("chaoskit needs Linux on x86-64 or aarch64.")
    return f"Linux {platform.release()} on {platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def _mounts() -> str:
    cleared = ", ".join(map(str, clear_dead_mounts()))
    return f"cleared the dead {cleared}" if cleared else f"{len(mounts())} in use, none dead"


def _scratch() -> str:
    with Scratch() as scratch:
        free_mib = shutil.disk_usage(scratch.root).free >> 20
    return f"{tempfile.gettempdir()}, {free_mib} MiB free (set TMPDIR to move it)"


def _namespaces() -> str:
    with Scratch() as scratch:
        if denial := scratch.namespace_denial:
            raise Inconclusive(f"{denial} So no place outside can be watched. {NO_NAMESPACE_REMEDY}")
    return "a place outside the scratch directory can be watched"


def _injection(interposer: str) -> str:
    with Scratch() as scratch:
        request = CheckRequest(command=["/bin/sh", "-c", "echo a > f"], origin=str(scratch.root), interposer=interposer)
        system = CommandSystem(request, scratch)
        record(system)
        run = system.run(Schedule.parse("enospc@write:f#1"))
        if run.unfired or run.history.exit_status == 0:
            raise ToolError("an injected ENOSPC did not reach the program.")
    return "a shell was recorded, and got the ENOSPC that was injected"

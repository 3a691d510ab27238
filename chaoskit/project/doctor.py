"""`chaoskit doctor`: tries out what the pipeline needs of this machine."""

import errno
import os
import platform
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO, Literal

from chaoskit.core.errors import Inconclusive, ToolError, UsageError
from chaoskit.core.fault import POWER_LOSS
from chaoskit.core.request import CheckRequest, Options
from chaoskit.core.rule import Rule
from chaoskit.interpose.fuse.mounts import clear_dead_mounts, mounts
from chaoskit.interpose.interposers import INTERPOSERS
from chaoskit.interpose.kernel import descriptor_borrowing_error
from chaoskit.interpose.visit import injections
from chaoskit.sweep.check import CheckRunner
from chaoskit.sweep.pipeline import sweep
from chaoskit.sweep.progress import Progress
from chaoskit.system.command import CommandSystem
from chaoskit.system.scratch import NO_NAMESPACE_REMEDY, Scratch

_NO_SPACE = Rule.parse("enospc@write:f#2")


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
        yield _try(f"{name} interposer", partial(_check_with, name), is_optional=name != Options().interposer)
    yield _try("own process", _own_process, is_optional=True)
    yield _try("descriptors", _descriptors, is_optional=True)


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


def _descriptors() -> str:
    if error := descriptor_borrowing_error():
        raise ToolError(
            f"pidfd_getfd is refused ({error}). So io_uring and Linux AIO are inconclusive, and a server's answers are "
            "dated less exactly. In Docker, add --cap-add SYS_PTRACE."
        )
    return "io_uring, Linux AIO and a server's sockets can be followed"


def _check_with(interposer: str) -> str:
    """Does what a first `check` does: it has a setup, a pipeline of processes, a checker, an error and a power loss."""
    with Scratch() as scratch:
        request = CheckRequest(
            command=["/bin/sh", "-c", "echo new | command -p tee t > /dev/null && command -p mv t f"],
            origin=str(scratch.root),
            setup="echo old > f",
            observe="command -p cat f",
            faults=[str(_NO_SPACE.fault), str(POWER_LOSS)],
            promise="atomic",
            interposer=interposer,
        )
        report = sweep(CheckRunner(CommandSystem(request, scratch)), Progress())
    if reasons := [*report.reasons, *(trial.reason for trial in report.trials if trial.verdict == "inconclusive")]:
        raise ToolError(reasons[0])
    if {finding.cause for trial in report.trials for finding in trial.findings} != {"rename-before-sync"}:
        raise ToolError("a check of a small shell script has not found just the bug that is in it.")
    return "a check has found the bug in a small shell script"


def _own_process() -> str:
    """`chaoskit.inject` and `pytest --chaos` trace the process that they are in."""
    with (
        Scratch() as scratch,
        open(scratch.root / "f", "wb", buffering=0) as file,
        injections.armed(_NO_SPACE, scratch.root, 0),
    ):
        results = [_result_of_writing(file) for _ in range(3)]
    if results != [1, -errno.ENOSPC, 1]:
        raise ToolError(f"of three writes the second was to fail with ENOSPC, and they have returned {results}.")
    return "`pytest --chaos` and `chaoskit.inject` can trace their own process"


def _result_of_writing(file: BinaryIO) -> int:
    try:
        return file.write(b"x")
    except OSError as error:
        return -(error.errno or 0)

"""Turns a failure that the supervisor reports, while it records or executes a run, into advice for the user."""

import errno
import os
import re
from dataclasses import dataclass
from pathlib import Path

from chaoskit.core.errors import Inconclusive, NeedsTracer, ToolError, UsageError, limit_hit_by

_YAMA_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
# For each step that reports an exceeded size limit, this says what was too large.
_LIMITED = {"trace": "the trace, with the data that is written,", "output": "the output"}


class NamespaceDenied(Inconclusive):
    """The machine does not let the supervisor make its mounts."""


@dataclass(frozen=True)
class Failure:
    step: str  # This is the protocol's word for the call that failed, or for the limit that was exceeded.
    number: int  # This is the errno of the call, or the limit in MiB.
    text: str = ""  # This says what the supervisor could not do, if it has died of that.


def error_for(failure: Failure, program: str) -> BaseException:
    """Makes the error to raise. Its type says whose problem this is, and so decides chaoskit's exit status."""
    if failure.step in _LIMITED:
        return Inconclusive(
            f"{_LIMITED[failure.step]} is larger than the limit of {failure.number} MiB. Give the program less work."
        )
    reason = os.strerror(failure.number)
    if failure.step == "died":
        why = f": {reason}" if failure.number else ""
        return ToolError(limit_hit_by(failure.number) or f"the supervisor {failure.text}{why}.")
    if failure.step == "exec":
        message = f"cannot run {program!r}: {reason}."
        if failure.number == errno.ENOENT and re.match(r"\w+=", program):
            message += " To set a variable, put `env` before it."
        elif failure.number == errno.ENOENT:
            message += " If it is there, check the interpreter on its first line."
        return UsageError(message)
    if failure.step == "listener":
        return NeedsTracer()
    if failure.step == "namespace":
        return NamespaceDenied(f"a mount namespace is denied here ({reason}).")
    if failure.step == "user":
        return UsageError(f"cannot change to the --user: {reason}.")
    if failure.step == "fork":
        return ToolError(f"cannot start a process: {reason}.")
    if failure.step == "seccomp":
        return ToolError(f"a seccomp filter is denied here ({reason}). It needs Linux 5.8 or later, and no sandbox.")
    return ToolError(f"ptrace is denied here ({reason}). {_ptrace_remedy()}")


def _ptrace_remedy() -> str:
    if "\nTracerPid:\t0\n" not in Path("/proc/self/status").read_text(errors="replace"):
        return "chaoskit is being traced itself. Leave out the debugger or strace -f, or use --interposer preload."
    if _YAMA_SCOPE.exists() and int(_YAMA_SCOPE.read_text()) > 1:
        return "Yama forbids it. Set kernel.yama.ptrace_scope to 1."
    return "In a container, add --cap-add SYS_PTRACE. Or use --interposer preload."

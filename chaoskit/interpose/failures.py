"""Turns a failure that the supervisor reports, while it records or executes a run, into advice for the user."""

import errno
import os
from dataclasses import dataclass

from chaoskit.core.errors import Inconclusive, NeedsTracer, ToolError, UsageError

# For each step that reports an exceeded size limit, this says what was too large.
_LIMITED = {"trace": "the trace, with the data that is written,", "output": "the output"}


class NamespaceDenied(Inconclusive):
    """The machine does not let the supervisor make its mounts."""


@dataclass(frozen=True)
class Failure:
    step: str  # This is the protocol's word for the call that failed, or for the limit that was exceeded.
    number: int  # This is the errno of the call, or the limit in MiB.


def error_for(failure: Failure, program: str) -> BaseException:
    """Makes the error to raise. Its type says whose problem this is, and so decides chaoskit's exit status."""
    if failure.step in _LIMITED:
        return Inconclusive(
            f"{_LIMITED[failure.step]} is larger than the limit of {failure.number} MiB. Give the program less work."
        )
    reason = os.strerror(failure.number)
    if failure.step == "exec":
        message = f"cannot run {program!r}: {reason}."
        if failure.number == errno.ENOENT:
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
    return ToolError(
        f"ptrace is denied here ({reason}). Use --interposer preload. Or, in a container, add --cap-add SYS_PTRACE; "
        "on a host, set kernel.yama.ptrace_scope to 0 or 1; and leave out strace -f or a debugger."
    )

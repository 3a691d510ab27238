"""Makes programs of the Python functions that a `Check` is given, so that a system can run them like commands."""

import inspect
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from chaoskit.api import trial_coverage
from chaoskit.api.observations import as_text
from chaoskit.interpose.forks import Function
from chaoskit.workload.script import PRELUDE_VARIABLE

Step = Callable[[Path], object]


def as_program(role: str, step: Step) -> Function:
    """Wraps `step` so that it returns an exit status, as a command does.

    `role` names the parameter of `Check` that the function was passed as, such as "verify".
    """

    def program(directory: Path) -> int:
        # When a server is checked, the prelude is shell text that restarts the server or waits until it is ready.
        if prelude := os.environ.get(PRELUDE_VARIABLE):
            status = subprocess.call(["/bin/sh", "-c", prelude])
            if status:
                return status
        with trial_coverage.measuring():
            result = result_of(step(directory), role)
        if role == "observe":
            print(as_text(result))
        is_rejected = role == "verify" and result is not None and not result
        return 1 if is_rejected else 0

    return program


def result_of(returned: object, role: str) -> object:
    """Runs a returned coroutine or iterator to its end, since its body has not run yet, and gives the result."""
    if inspect.iscoroutine(returned):
        # Importing this for every function would make each fork heavier.
        import asyncio

        returned = asyncio.run(returned)
    if inspect.isasyncgen(returned) or (inspect.isgenerator(returned) and role != "observe"):
        raise TypeError(f"{role} is a generator, whose body nothing would run")
    return list(returned) if isinstance(returned, Iterator) else returned

"""Turns a helper into a command that a system or a workload can launch.

A helper is any script of the user's other than the program under test: --setup, --client or the checker.
"""

import shlex
from dataclasses import dataclass

# api/functions.py runs the shell text in this variable before it calls a Python function.
PRELUDE_VARIABLE = "CHAOSKIT_PRELUDE"


@dataclass(frozen=True)
class Script:
    text: str  # This is shell text, or the name under which the scratch directory knows a Python function.
    is_function: bool = False
    prelude: str = ""  # This shell text runs first. If it exits, the script does not run.

    @property
    def command(self) -> list[str]:
        if self.prelude and not self.is_function:
            return ["/bin/sh", "-c", f"{self.prelude}\nsh -c {shlex.quote(self.text)}"]
        return ["/bin/sh", "-c", self.text]

    @property
    def env(self) -> dict[str, str]:
        return {PRELUDE_VARIABLE: self.prelude} if self.is_function else {}


def until_ready(ready: str, giving_up: str) -> str:
    """Gives shell text that repeats `ready` until it succeeds. Between tries it runs `giving_up`, which may exit."""
    return f"until sh -c {shlex.quote(ready)} >/dev/null 2>&1; do {giving_up}; sleep 0.01; done"

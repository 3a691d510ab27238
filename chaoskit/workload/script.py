"""Turns a helper into a command that a system or a workload can launch.

A helper is any script of the user's other than the program under test: --setup, --client or the checker.
"""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

# api/functions.py runs the shell text in this variable before it calls a Python function.
PRELUDE_VARIABLE = "CHAOSKIT_PRELUDE"
FAULT_VARIABLE = "CHAOSKIT_FAULT"
_PLAIN_WORDS = re.compile(r"/[\w./,:=+ -]+", re.ASCII)  # The first is an absolute path, and a shell would change none.
_ELF_MAGIC = b"\x7fELF"
# After a $ it is a variable of the shell's.
PLACEHOLDER = re.compile(r"(?<!\$)(\{dir\}|\{port\})")
_DIRECTORY = re.compile(r"(?<!\$)\{dir\}")
_QUOTED_OR_NOT = re.compile(r"""\\. | '[^']*' | "(?:\\.|[^"\\])*" | [^\\'"]+""", re.DOTALL | re.VERBOSE)
_VARIABLE_BY_QUOTE = {"'": "'\"$CHAOSKIT_DIR\"'", '"': "${CHAOSKIT_DIR}"}


@dataclass(frozen=True)
class Script:
    text: str  # This is shell text, or the name under which the scratch directory knows a Python function.
    is_function: bool = False
    prelude: str = ""  # This shell text runs first. If it exits, the script does not run.

    @property
    def command(self) -> list[str]:
        if self.prelude and not self.is_function:
            return ["/bin/sh", "-c", f"{self.prelude}\nsh -c {shlex.quote(self.text)}"]
        return self._plain_command or ["/bin/sh", "-c", self.text]

    @cached_property
    def _plain_command(self) -> list[str] | None:
        """Gives the words of a script that only names a compiled program. A shell would double such a checker's cost.

        Any other file may fail to start in ways that are the shell's to report.
        """
        if _PLAIN_WORDS.fullmatch(self.text) and os.access(program := self.text.split()[0], os.X_OK):
            with suppress(OSError), open(program, "rb") as file:
                return self.text.split() if file.read(len(_ELF_MAGIC)) == _ELF_MAGIC else None
        return None

    @property
    def env(self) -> dict[str, str]:
        return {PRELUDE_VARIABLE: self.prelude} if self.is_function else {}


def filled_in(word: str, directory: str, port: str) -> str:
    """Takes a word of the program's command."""
    return PLACEHOLDER.sub(lambda found: directory if found[0] == "{dir}" else port, word)


def with_directory(text: str) -> str:
    """Puts $CHAOSKIT_DIR in place of each {dir}, quoted as its place needs, so that the path stays one word."""

    def filled(piece: re.Match[str]) -> str:
        return _DIRECTORY.sub(_VARIABLE_BY_QUOTE.get(piece[0][0], '"$CHAOSKIT_DIR"'), piece[0])

    return _QUOTED_OR_NOT.sub(filled, text)


def until_ready(ready: str, giving_up: str) -> str:
    """Gives shell text that repeats `ready` until it succeeds. Between tries it runs `giving_up`, which may exit."""
    return f"until sh -c {shlex.quote(ready)} >/dev/null 2>&1; do {giving_up}; sleep 0.01; done"

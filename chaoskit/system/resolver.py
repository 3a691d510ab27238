"""Finds the user's program or script from where they stand, though it runs in a scratch directory.

Only a word in the place of a program or a script is rewritten. A data file never is: the program would
then change the user's own copy.
"""

import os
import re
import shlex
import shutil
from collections.abc import Container, Sequence
from pathlib import Path

from chaoskit.core.errors import UsageError

_SHELL = re.compile(r"(ba|da|z|k)?sh")
_RUNS_ANOTHER = re.compile(
    r"(python|pypy|node|nodejs|ruby|perl|php|lua|luajit|tclsh|Rscript|julia|java|deno|bun|tsx|elixir)[0-9.]*"
    r"|(ba|da|z|k)?sh|env|exec|nice|nohup|stdbuf|time|timeout|uv|poetry|go|run|if|then|else|do|!|\{|\.|source"
)
_NOT_A_PROGRAM = re.compile(r"-.*|\w+=.*|[0-9.]+[smh]?", re.DOTALL)
_INLINE_CODE = re.compile(r"-[A-Za-z]*[cem]|--eval")
_SHELL_TOKEN = re.compile(r"""(?:[^\s'"\\;&|()<>]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+|[;&|()\n]|[<>]+""", re.DOTALL)


class Resolver:
    def __init__(self, origin: Path, present: Container[str]) -> None:
        """`present` are the paths in the scratch directory, which come first."""
        self._origin = origin
        self._present = present

    def command(self, words: Sequence[str]) -> list[str]:
        resolved = self._words(words)
        program = resolved[0]
        if "{dir}" in program or ("/" in program and os.path.normpath(program) in self._present):
            return resolved
        if found := shutil.which(program):
            return [os.path.abspath(found) if not os.path.isabs(found) else program, *resolved[1:]]
        if os.path.isfile(program):
            raise UsageError(f"{words[0]!r} is not executable. Run chmod +x on it, or name its interpreter.")
        advice = " For a shell command, write: -- sh -c '...'" if " " in program else ""
        raise UsageError(f"program {words[0]!r} not found, neither on PATH nor in {self._origin}.{advice}")

    def finds_script(self, words: Sequence[str]) -> bool:
        return self._words(words) != list(words)

    def shell(self, script: str) -> str:
        commands: list[list[re.Match[str]]] = [[]]
        for token in _SHELL_TOKEN.finditer(script.partition("<<")[0]):  # a here-document is data
            if token[0] in ";&|()\n":
                commands.append([])
            else:
                commands[-1].append(token)
        for tokens in reversed(commands):
            words = ["".join(shlex.split(token[0])) for token in tokens]
            for token, word, resolved in reversed(list(zip(tokens, words, self._words(words), strict=True))):
                if resolved != word and not re.search("[$`]", token[0]):
                    script = script[: token.start()] + shlex.quote(resolved) + script[token.end() :]
        return script

    def _words(self, words: Sequence[str]) -> list[str]:
        resolved = list(words)
        runner = ""
        for at, word in enumerate(words):
            if runner and _INLINE_CODE.fullmatch(word) and not (_SHELL.fullmatch(runner) and word[-1] != "c"):
                if _SHELL.fullmatch(runner):
                    resolved[at + 1 : at + 2] = map(self.shell, words[at + 1 : at + 2])
                break
            if _NOT_A_PROGRAM.fullmatch(word):
                continue
            on_path = "/" not in word and shutil.which(word) and (not runner or _RUNS_ANOTHER.fullmatch(word))
            if not on_path and self._is_only_at_origin(word):
                resolved[at] = str(self._origin / word)
            if _RUNS_ANOTHER.fullmatch(os.path.basename(word)):
                runner = os.path.basename(word)
            elif not (runner and words[at - 1] in ("-W", "-X", "-I", "-r", "-o", "-cp")):
                break
        return resolved

    def _is_only_at_origin(self, word: str) -> bool:
        return os.path.isfile(self._origin / word) and os.path.normpath(word) not in self._present

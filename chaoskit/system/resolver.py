"""Finds a program or a script in the directory where chaoskit was started, although it will run in a scratch directory.

A command is rewritten once, before it is recorded. Only a word in the place of a program or a script is made absolute.
A data file never is: the program would then change the user's own copy.
"""

import os
import re
import shlex
import shutil
from collections.abc import Container, Sequence
from pathlib import Path

from chaoskit.core.errors import UsageError

_SHELL = re.compile(r"(ba|da|z|k)?sh")
# An invoker is a word that another program or a script follows: an interpreter, a wrapper or a keyword of the shell.
_INVOKER = re.compile(
    r"(python|pypy|node|nodejs|ruby|perl|php|lua|luajit|tclsh|Rscript|julia|java|deno|bun|tsx|elixir)[0-9.]*"
    r"|(ba|da|z|k)?sh|env|exec|nice|nohup|stdbuf|time|timeout|uv|poetry|go|run|if|then|else|do|!|\{|\.|source"
)
# An option, an assignment or a duration may stand between an invoker and what it runs.
_NOT_A_PROGRAM = re.compile(r"-.*|\w+=.*|[0-9.]+[smh]?", re.DOTALL)
# The word after one of these options of an invoker is the option's value, and the script is still to come.
_OPTIONS_WITH_VALUE = ("-W", "-X", "-I", "-r", "-o", "-cp")
# After one of these options an invoker takes code, or the name of a module, in place of a script.
_INLINE_CODE_OPTION = re.compile(r"-[A-Za-z]*[cem]|--eval")
_SHELL_TOKEN = re.compile(
    r"""
      (?: [^\s'"\\;&|()<>] | \\. | '[^']*' | "(?:\\.|[^"\\])*" )+  # This is a word, with its escapes and quotes.
    | (?P<separator> [;&|()\n] )                                   # This ends a simple command.
    | [<>]+                                                        # This is a redirection.
    """,
    re.DOTALL | re.VERBOSE,
)
_SHELL_EXPANSION = re.compile(r"[$`]")
# Within one word, this finds each "$(COMMAND)". The first two choices only step over what is no such thing.
_SUBSTITUTION = re.compile(r"""\\.|'[^']*'|\$\((?P<command>[^()]*)\)""", re.DOTALL)
_FILE_NAME = re.compile(r"[\w./+-]+")


class Resolver:
    def __init__(self, origin: Path, present: Container[str]) -> None:
        """`origin` is where the user stands. `present` are the paths in the scratch directory, which come first."""
        self._origin = origin
        self._present = present

    def command(self, words: Sequence[str]) -> list[str]:
        """Rewrites a command. Raises UsageError if its program can't be found or run."""
        resolved = self._resolve_words(words)
        program = resolved[0]
        is_in_scratch = "{dir}" in program or ("/" in program and os.path.normpath(program) in self._present)
        if is_in_scratch:
            return resolved
        found = shutil.which(program)
        if found:
            if not os.path.isabs(found):
                resolved[0] = os.path.abspath(found)
            return resolved
        if os.path.isfile(program):
            raise UsageError(f"{words[0]!r} is not executable. Run chmod +x on it, or name its interpreter.")
        advice = " For a shell command, write: -- sh -c '...'" if " " in program else ""
        if re.match(r"\w+=", program):
            advice = " To set a variable, put `env` before it."
        raise UsageError(f"program {words[0]!r} not found, neither on PATH nor in {self._origin}.{advice}")

    def finds_script(self, words: Sequence[str]) -> bool:
        """Says whether the command runs a program or a script that is taken from the user's directory."""
        return self._resolve_words(words) != list(words)

    def shell(self, script: str) -> str:
        """Rewrites each simple command of a shell script, and leaves the rest of its text as it is."""
        replacements: list[tuple[re.Match[str], str]] = []
        for tokens in _simple_commands(script):
            words = ["".join(shlex.split(token[0])) for token in tokens]
            for token, word, resolved in zip(tokens, words, self._resolve_words(words), strict=True):
                # Quoting a word again would keep the shell from expanding what is in it.
                if _SHELL_EXPANSION.search(token[0]):
                    replacements.append((token, _SUBSTITUTION.sub(self._substitution, token[0])))
                elif resolved != word:
                    replacements.append((token, shlex.quote(resolved)))
        # Going from the end keeps the positions of the earlier tokens true.
        for token, replacement in reversed(replacements):
            script = script[: token.start()] + replacement + script[token.end() :]
        return script

    def uncopied_files(self, script: str) -> list[str]:
        """Gives the files of the user's directory that a shell script names, and will not find where it runs."""
        names = (name for name in _FILE_NAME.findall(self.shell(script)) if not os.path.isabs(name))
        return [name for name in dict.fromkeys(names) if self._is_only_at_origin(name)]

    def _substitution(self, found: re.Match[str]) -> str:
        return f"$({self.shell(found['command'])})" if found["command"] else found[0]

    def _resolve_words(self, words: Sequence[str]) -> list[str]:
        """Follows the invokers at the start of a command to the program or script that they run, and stops there."""
        resolved = list(words)
        invoker = ""
        for index, word in enumerate(words):
            if invoker and _introduces_inline_code(invoker, word):
                if _SHELL.fullmatch(invoker) and index + 1 < len(words):
                    resolved[index + 1] = self.shell(words[index + 1])
                break
            if _NOT_A_PROGRAM.fullmatch(word):
                continue
            if not _is_taken_from_path(word, invoker) and self._is_only_at_origin(word):
                resolved[index] = str(self._origin / word)
            if _INVOKER.fullmatch(os.path.basename(word)):
                invoker = os.path.basename(word)
                continue
            is_option_value = bool(invoker) and words[index - 1] in _OPTIONS_WITH_VALUE
            if not is_option_value:
                break
        return resolved

    def _is_only_at_origin(self, word: str) -> bool:
        return os.path.isfile(self._origin / word) and os.path.normpath(word) not in self._present


def _simple_commands(script: str) -> list[list[re.Match[str]]]:
    """Splits a script into the tokens of each command. It stops at a here-document, whose text is data."""
    code, _, _ = script.partition("<<")
    commands: list[list[re.Match[str]]] = [[]]
    for token in _SHELL_TOKEN.finditer(code):
        if token["separator"]:
            commands.append([])
        else:
            commands[-1].append(token)
    return commands


def _introduces_inline_code(invoker: str, word: str) -> bool:
    """For a shell only -c does: its -e and -m are plain switches."""
    if _SHELL.fullmatch(invoker) and not word.endswith("c"):
        return False
    return bool(_INLINE_CODE_OPTION.fullmatch(word))


def _is_taken_from_path(word: str, invoker: str) -> bool:
    """Says whether the word names a program on PATH. A script that follows an invoker is never looked up there."""
    if "/" in word or (invoker and not _INVOKER.fullmatch(word)):
        return False
    return shutil.which(word) is not None

"""The patterns by which rules and ids name paths. The C code that executes a rule must match them in the same way.

`*` and `?` match within one name, `**` crosses directories, and `%XX` is a literal byte.
"""

import os
import re
from collections.abc import Sequence
from functools import lru_cache

_TOKEN = re.compile(rb"\*+|%[0-9a-fA-F]{2}|.", re.DOTALL)
_SPECIAL_CHARACTERS = "%#*?"
_SLASH = ord("/")
_MAX_LISTED_PATHS = 5


@lru_cache(maxsize=1024)
def escape(path: str) -> str:
    """Returns the printable pattern that matches only `path`."""
    return "".join(
        char if char.isprintable() and char not in _SPECIAL_CHARACTERS else _percent_encoded(char) for char in path
    )


def _percent_encoded(char: str) -> str:
    return "".join(f"%{byte:02X}" for byte in os.fsencode(char))


def some_paths(paths: Sequence[str]) -> str:
    """Lists the first few paths for a message, and counts the rest."""
    listed = ", ".join(map(escape, paths[:_MAX_LISTED_PATHS]))
    if len(paths) <= _MAX_LISTED_PATHS:
        return listed
    return f"{listed} and {len(paths) - _MAX_LISTED_PATHS} more"


def has_wildcard(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern


@lru_cache(maxsize=4096)
def matches(pattern: str, path: str) -> bool:
    """Follows every way of matching at once, since backtracking can take exponential time."""
    text = os.fsencode(path)
    reached = {0}  # These are the lengths of the prefixes of `text` that the tokens so far can match.
    for token in _TOKEN.findall(os.fsencode(pattern)):
        if token.startswith(b"*"):
            crosses_directories = token != b"*"
            for at, byte in enumerate(text):
                if at in reached and (crosses_directories or byte != _SLASH):
                    reached.add(at + 1)
        elif token == b"?":
            reached = {at + 1 for at in reached if at < len(text) and text[at] != _SLASH}
        else:
            literal = token if len(token) == 1 else bytes.fromhex(token.removeprefix(b"%").decode())
            reached = {at + 1 for at in reached if text[at : at + 1] == literal}
    return len(text) in reached

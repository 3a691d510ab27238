"""Fits text to the width of a terminal. It breaks a line only between words, and never inside an id or a command."""

import re
from collections.abc import Collection, Sequence

from tabulate import tabulate

UNLIMITED = 1 << 30
_KEPT_SPACE = "\0"  # No printable text has this.
_COMMAND_LABELS = ("  again:", "  try:")
# A continued line is indented as far as what follows a label, or a bullet.
_OPENING = re.compile(r"  \w+( in)?: +|- | +")
# A person looks for these as a whole, and so may a script.
_PHRASES = re.compile(r"after \d+ and before \d+|`[^`]{1,40}`|--budget \d+")


def fitted(text: str, width: int, ids: Collection[str] = ()) -> str:
    """`ids` are those with a space in them. A line that can be pasted into a shell is left as it is."""
    return "\n".join(_fitted_line(line, width, ids) for line in text.split("\n"))


def _fitted_line(line: str, width: int, ids: Collection[str]) -> str:
    if len(line) <= width or line.startswith(_COMMAND_LABELS):
        return line
    for phrase in sorted([*(each for each in ids if each in line), *_PHRASES.findall(line)], key=len, reverse=True):
        line = line.replace(phrase, phrase.replace(" ", _KEPT_SPACE))
    opening = _OPENING.match(line)
    indent = len(opening[0]) + (2 if opening[0].isspace() else 0) if opening else 2
    first, *words = re.findall(" *[^ ]+", line) or [""]
    lines = [first]
    for word in words:
        # A word that is too long for any line, such as a path, stays where it is.
        below = " " * indent + word.lstrip()
        if len(lines[-1] + word) > width >= len(below):
            lines.append(below)
        else:
            lines[-1] += word
    return "\n".join(lines).replace(_KEPT_SPACE, " ")


def table_in_parts(rows: Sequence[Sequence[str]], headers: Sequence[str], width: int) -> str:
    """Splits a table that is too wide into several, each of which repeats the first column."""

    def part_with(columns: Sequence[int]) -> str:
        cells = [[row[column] for column in (0, *columns)] for row in rows]
        return tabulate(cells, [headers[column] for column in (0, *columns)], disable_numparse=True)

    parts: list[list[int]] = [[]]
    for column in range(1, len(headers)):
        if parts[-1] and max(map(len, part_with([*parts[-1], column]).splitlines())) > width:
            parts.append([])
        parts[-1].append(column)
    return "\n\n".join(map(part_with, parts))

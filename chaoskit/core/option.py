"""How an option is written. Each is declared once, on its field in request.py.

From that declaration project/options.py gives it to the command line, to chaoskit.toml and to `Check`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chaoskit.core.errors import UsageError

MAX_SECONDS = 10_000_000
MAX_SHARDS = 1000
_UNITS_S = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
}
_AMOUNT = re.compile(r"([0-9]*\.?[0-9]+) ?([a-z]+) ?")


def _as_written(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Syntax:
    """The values that an option takes. Its functions raise UsageError for any other."""

    written_as: Any  # This is the type in chaoskit.toml and in Python.
    convert: Callable[[Any], Any] = _as_written  # This makes the value of the request's field.
    require_in_range: Callable[[Any], object] = _as_written  # This guards against slips in what is typed.
    choices: tuple[str | int, ...] = ()
    comma_separated: bool = False
    is_chained: bool = False
    keyword_suffix: str = ""  # A parameter of `Check` carries its unit in its name.


@dataclass(frozen=True)
class Option:
    name: str  # This is the flag without its dashes, and the key in chaoskit.toml.
    syntax: Syntax
    metavar: str
    help: str
    short_flag: str = ""
    # Some options say which part one machine is to run, and where. They don't belong in a project's files.
    command_line_only: bool = False


def integer(lowest: int, highest: int) -> Syntax:
    def require_in_range(value: int) -> None:
        if not lowest <= value <= highest:
            raise UsageError(f"{value} is not in the range from {lowest} to {highest}.")

    return Syntax(int, require_in_range=require_in_range)


def one_of(*choices: str | int) -> Syntax:
    return Syntax(type(choices[0]), choices=choices)


def _seconds(duration: float | str) -> float:
    """A number without a unit counts seconds."""
    if not isinstance(duration, str):
        return duration
    text = duration.strip().lower()
    try:
        if text and not _AMOUNT.sub("", text):
            return sum(float(number) * _UNITS_S[unit] for number, unit in _AMOUNT.findall(text))
        return float(text)
    except (KeyError, ValueError):
        raise UsageError("write a number of seconds, or a time such as 90s, 10m or 1h30m.") from None


def _require_seconds(duration: float | str) -> None:
    if not 0 < _seconds(duration) <= MAX_SECONDS:
        raise UsageError(f"give a number of seconds above 0, and up to {MAX_SECONDS}.")


def _size_bytes(size: str | int) -> int:
    """A number without a unit counts MiB."""
    found = re.fullmatch(r"([1-9][0-9]{0,6}) ?(?:([MG])(?:i?B)?)?", str(size), re.IGNORECASE)
    if not found:
        raise UsageError("write a size such as 500M or 2G.")
    unit_bytes = 1 << 30 if found[2] in ("G", "g") else 1 << 20
    return int(found[1]) * unit_bytes


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
        raise UsageError(f"write I/N, as in 1/4, with I from 1 to N, and N up to {MAX_SHARDS}.")
    return int(found[1]), int(found[2])


SWITCH = Syntax(bool)
TEXT = Syntax(str)
# On the command line, several of these run one after another, until one fails.
SCRIPT = Syntax(str, is_chained=True)
TEXTS = Syntax(list[str])
NAMES = Syntax(list[str], comma_separated=True)
SECONDS = Syntax(float | str, convert=_seconds, require_in_range=_require_seconds, keyword_suffix="_s")
SIZE = Syntax(str | int, convert=_size_bytes)
SHARD = Syntax(str, convert=_shard)
# The choices are the files in crash/models/, which this layer can't see. project/options.py fills them in.
MODEL_NAME = Syntax(str)

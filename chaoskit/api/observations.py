"""Writes what a Python `observe` returns as text, so that the oracle can compare two values by their bytes.

A value's printed form will not do. That of a NumPy array or a DataFrame leaves out the middle, and rounds, and that of
a plain object shows only its address.
"""

import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import uuid
from collections import OrderedDict, UserString
from collections.abc import Mapping, MappingView, Sequence, Set
from typing import Any

# The printed form of these shows all of the value.
_PRINTED_WHOLE = (
    *(type(None), bool, int, float, complex, str, bytes, bytearray, range, type, enum.Enum, pathlib.PurePath),
    UserString,
    *(
        datetime.date,
        datetime.time,
        datetime.timedelta,
        datetime.tzinfo,
        decimal.Decimal,
        fractions.Fraction,
        uuid.UUID,
    ),
)
_PICKLE_PROTOCOL = 4


def as_text(value: object) -> str:
    return _text(value, ())


def _text(value: Any, enclosing: tuple[int, ...]) -> str:
    for kind in _PRINTED_WHOLE:
        if isinstance(value, kind):
            # A subclass of a built-in type may print less than that does.
            return str(kind.__repr__(value)) if kind in (int, float, str, bytes, bytearray) else repr(value)
    if id(value) in enclosing:
        return "..."
    inside = (*enclosing, id(value))
    if isinstance(value, Mapping):
        items = [f"{_text(key, inside)}: {_text(item, inside)}" for key, item in value.items()]
        return "{" + ", ".join(items if isinstance(value, OrderedDict) else sorted(items)) + "}"
    if isinstance(value, Set):
        return "{" + ", ".join(sorted(_text(item, inside) for item in value)) + "}"
    if isinstance(value, Sequence | MappingView):
        opening, closing = "()" if isinstance(value, tuple) else "[]"
        return opening + ", ".join(_text(item, inside) for item in value) + closing  # type: ignore[union-attr]
    return f"{type(value).__name__}({_text(_content_of(value), inside)})"


def _content_of(value: Any) -> object:
    """Gives the plain data in an object. Raises TypeError if there is no way to get at all of it."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.compare}
    if hasattr(value, "iloc"):  # These are the tables and series of pandas.
        columns = value.items() if hasattr(value, "columns") else [(None, value)]
        return list(value.index), [(name, column.tolist()) for name, column in columns]
    for method in ("to_pylist", "tolist", "to_dicts", "to_list"):
        if hasattr(value, method):
            content = getattr(value, method)()
            # NumPy's widest numbers have no counterpart in Python, and print with all their digits.
            return repr(value) if type(content) is type(value) else content
    if callable(value) and hasattr(value, "__qualname__"):
        return value.__qualname__
    try:
        reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)
    except TypeError:
        raise TypeError(
            f"observe returns a {type(value).__name__}, which can't be compared. Return its data."
        ) from None
    # This is what pickle would store: the arguments of a constructor, a state, and perhaps iterators over items.
    return reduced if isinstance(reduced, str) else [*reduced[1:3], *(list(items or ()) for items in reduced[3:5])]

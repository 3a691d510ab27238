"""What a Python `observe` returns is compared whole, and a checker on the fake disk has nothing but the files."""

import array
import collections
import dataclasses
import datetime
import sqlite3
import types

import pytest

from chaoskit import Check, Violation
from chaoskit.api.observations import as_text


class Abridged(list):
    def __repr__(self):
        return "[...]"


class Array:
    """This has what matters of a NumPy array."""

    def __init__(self, items):
        self._items = list(items)

    def tolist(self):
        return self._items

    def __repr__(self):
        return "array([...])"


class Table:
    """This has what matters of a pandas DataFrame."""

    iloc = None

    def __init__(self, index, **columns):
        self.index, self.columns = index, {name: Array(cells) for name, cells in columns.items()}

    def items(self):
        return self.columns.items()


class WideNumber:
    """This has what matters of a NumPy long double, which stays one when it is asked for a Python value."""

    def __init__(self, number):
        self._number = number

    def tolist(self):
        return WideNumber(self._number)

    def __repr__(self):
        return str(self._number)


class Plain:
    def __init__(self, value):
        self.value = value


class Slotted:
    __slots__ = ("value",)
    __init__ = Plain.__init__


@dataclasses.dataclass
class Record:
    value: int = dataclasses.field(repr=False)


SHAPES = [
    lambda n: Abridged([0, n, 0]),
    lambda n: {"nested": (Array([0.0, 1 + n * 1e-12]),)},
    lambda n: Table([0], a=[n]),
    lambda n: Table([n], a=[0]),
    lambda n: collections.deque([n]),
    lambda n: collections.OrderedDict.fromkeys([n, 1 - n]),
    lambda n: array.array("i", [n]),
    lambda n: types.SimpleNamespace(a=Plain(n)),
    lambda n: {n: 0}.keys(),
    lambda n: datetime.date(2000, 1, 1 + n),
    lambda n: str(n) if n else 1,
    collections.UserString,
    WideNumber,
    Slotted,
    Record,
]


@pytest.mark.parametrize("shape", SHAPES)
def test_two_values_have_one_text_only_if_they_are_equal(shape):
    values = [shape(0), shape(0), shape(1)]
    assert as_text(values[0]) == as_text(values[1]) != as_text(values[2])


def test_plain_data_reads_as_usual_whatever_the_order_of_a_dictionary_or_a_set():
    assert as_text({"b": {2, 1}, "a": [(1, b"x"), None]}) == "{'a': [(1, b'x'), None], 'b': {1, 2}}"


def test_a_value_that_cannot_be_seen_whole_is_refused():
    with pytest.raises(TypeError, match="Return its data"):
        as_text([sqlite3.connect(":memory:")])


@pytest.mark.parametrize("filler", ["setup", "program", "checker"])
def test_on_the_fake_disk_no_memory_outlives_its_function(fake_disk, tmp_path, filler):
    cache = {}

    def setup(directory):
        (directory / "f").write_text("old")
        (tmp_path / "allowed").write_text("old new")
        cache.update({"f": "old"} if filler == "setup" else {})

    def save(directory):
        cache.update({"f": "new"} if filler == "program" else {})
        (directory / "f").write_text("new")

    def verify(directory):
        text = cache.get("f") or (directory / "f").read_text()
        cache.update({"f": text} if filler == "checker" else {})
        return text in (tmp_path / "allowed").read_text().split()

    with pytest.raises(Violation, match="overwrite-in-place"):
        fake_disk.run(Check(save, setup=setup, verify=verify, faults=["kill"]))

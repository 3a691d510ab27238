"""A new persistence model is one file in the folder of models. These tests add such files, and explore under them."""

import re
import sys
from pathlib import Path

import pytest
from traces import every_state, trace_of

from chaoskit.core.errors import UsageError
from chaoskit.core.result import Model
from chaoskit.crash import models
from chaoskit.crash.moments import Moment
from chaoskit.crash.shrink import fewest_losses

MANUAL = Path(__file__).parents[2] / "docs/architecture.md"
SETUP = [("mkdir", "d"), ("create", "a"), ("write", "a", 0, b"old")]

ORDERED_BY_DIRECTORY = """
from chaoskit.crash.models.posix import Posix

class OrderedByDirectory(Posix):
    def ordered_sequences(self, pending):
        directories = dict.fromkeys(change.op.parent for change in pending)
        return [[change for change in pending if change.op.parent == directory] for directory in directories]

MODEL = OrderedByDirectory()
"""

# As with a log of its own for each file, a sync secures the last operation on the file and takes no other along.
SECURES_OUT_OF_ORDER = """
from chaoskit.crash.models.linux import Linux

class SecuresOutOfOrder(Linux):
    def secured_along_with(self, secured, pending):
        return secured[-1:]

MODEL = SecuresOutOfOrder()
"""


@pytest.fixture
def add_model(tmp_path, monkeypatch):
    """Gives a function that makes its argument the source of a model called `added`."""
    monkeypatch.setattr(models, "__path__", [*models.__path__, str(tmp_path)])
    yield (tmp_path / "added.py").write_text
    sys.modules.pop(f"{models.__name__}.added", None)
    models.model_named.cache_clear()


def explore(steps, name="added"):
    return list(every_state(trace_of(steps, SETUP), Model(name), Moment(len(steps))))


def files_of(state):
    return {path: content.read() for path, content in state.unsynced.tree(state.lost).files().items()}


def listings(steps, name="added"):
    return {" ".join(sorted(files_of(state))) for state in explore(steps, name)}


def test_an_unknown_model_is_refused_with_advice():
    with pytest.raises(UsageError, match=r"unknown model 'posx'\. Did you mean 'posix'"):
        models.model_named("posx")


def test_a_new_file_is_listed_and_named_in_timelines(add_model):
    add_model(SECURES_OUT_OF_ORDER)
    assert {"added", "linux", "posix"} <= set(models.model_names())
    remarks = [models.model_named(name).remark for name in ("added", "linux", "posix")]
    assert remarks == [" (model added)", "", " (model posix)"]


def test_the_example_in_the_manual_loses_a_rename_that_linux_keeps(add_model):
    (example,) = re.findall(r"## Adding a model.*?```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    add_model(example)
    steps = [("create", "t"), ("rename", "t", "b"), ("fsync", "b")]
    assert listings(steps, "linux") == {"a b"}
    assert listings(steps) == {"a b", "a t"}


def test_each_ordered_sequence_survives_as_a_prefix_of_its_own(add_model):
    add_model(ORDERED_BY_DIRECTORY)
    steps = [("create", "b"), ("create", "d/x"), ("create", "c"), ("create", "d/y")]
    assert listings(steps) == {top + below for top in ("a", "a b", "a b c") for below in ("", " d/x", " d/x d/y")}


def test_a_state_is_shrunk_in_every_ordered_sequence(add_model):
    add_model(ORDERED_BY_DIRECTORY)
    steps = [("create", "b"), ("create", "d/x"), ("create", "c"), ("create", "d/y")]
    all_lost = max(explore(steps), key=lambda state: len(state.lost))
    assert [root.op.path for root in all_lost.unsynced.roots(all_lost.lost)] == ["b", "d/x"]
    shrunk = fewest_losses(all_lost, lambda state: files_of(state).keys().isdisjoint({"c", "d/y"}))
    assert sorted(files_of(shrunk)) == ["a", "b", "d/x"]


def test_a_change_that_is_secured_out_of_order_is_not_undone_by_an_earlier_one(add_model):
    add_model(SECURES_OUT_OF_ORDER)
    assert listings([("create", "x"), ("create", "t"), ("rename", "t", "b"), ("fsync", "b")]) == {"a b", "a b x"}
    cut_twice = [("truncate", "a", 2), ("truncate", "a", 1), ("fsync", "a"), ("sync",)]
    assert {files_of(state)["a"] for state in explore(cut_twice)} == {b"o"}

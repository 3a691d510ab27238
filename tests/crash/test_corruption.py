"""Damage at rest: which write has left a byte, what each kind does to a file, and where it is aimed."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from traces import trace_of

from chaoskit.core.damage import Damage
from chaoskit.core.errors import UsageError
from chaoskit.core.fault import faults_named
from chaoskit.core.pattern import escape
from chaoskit.crash.corruption import damaged
from chaoskit.crash.corruption_aim import CorruptionAim
from chaoskit.crash.extents import Extents

BLOCK = 512
OLD = [("create", "f"), ("write", "f", 0, b"o" * 20)]
writes = st.builds(lambda at, size: ("write", "f", at, b"w" * size), st.integers(0, 40), st.integers(1, 15))
truncates = st.integers(0, 50).map(lambda size: ("truncate", "f", size))


@given(st.lists(writes | truncates, max_size=10))
def test_each_byte_belongs_to_the_last_write_that_has_covered_it(steps):
    writers = dict.fromkeys(range(20))
    for index, (name, _, at, *data) in enumerate(steps):
        if name == "write":
            writers |= dict.fromkeys(range(at, at + len(data[0])), index)
        else:
            writers = {offset: writer for offset, writer in writers.items() if offset < at}
    trace = trace_of(steps, OLD)
    extents = Extents(trace).of(trace.final.node_at("f"))
    assert sorted((at, each.writer) for each in extents for at in range(each.start, each.end)) == sorted(
        writers.items()
    )


def after(trial_id):
    trace = trace_of([("write", "f", 0, b"a" * 1200), ("write", "f", 600, b"bb")], OLD)
    return damaged(trace, Extents(trace), Damage.parse(trial_id), BLOCK)


@pytest.mark.parametrize(
    ("trial_id", "content", "writer"),
    [
        ("corrupt:flip@byte:f#601", b"a" * 600 + b"bc" + b"a" * 598, 1),
        ("corrupt:zero@byte:f#1100", b"a" * 600 + b"bb" + b"a" * 422 + bytes(176), 0),
        ("corrupt:stale@byte:f#600", b"a" * 1200, 1),
        ("corrupt:stale@byte:f#0", b"o" * 20 + bytes(492) + b"a" * 88 + b"bb" + b"a" * 598, 0),
        ("corrupt:cut@byte:f#512", b"a" * 512, 0),
    ],
    ids=["flip", "zero", "stale", "stale-from-before-the-run", "cut"],
)
def test_each_kind_changes_just_its_own_bytes(trial_id, content, writer):
    file = after(trial_id)
    assert (file.tree.file_at("f").read(), file.writer) == (content, writer)


def test_a_file_may_be_gone_and_damage_that_changes_nothing_is_none():
    assert not after("corrupt:cut@name:f").tree.files()
    assert after("corrupt:flip@byte:f#1200") is after("corrupt:flip@byte:g#0") is None


@pytest.mark.parametrize(
    "text",
    ["corrupt@byte:f#1", "corrupt:flip@name:f", "eio@byte:f#1", "corrupt:cut@name:../f", "corrupt:flip@byte:f#-1"],
)
def test_an_id_that_names_no_one_damage_is_refused(text):
    with pytest.raises(UsageError):
        Damage.parse(text)


def floor_of(steps, faults, spans=None):
    trace = trace_of([("create", "f"), *steps])
    aim = CorruptionAim(trace, faults_named([faults]), escape, BLOCK)
    aimed = aim.at({"f": spans or [(0, trace.final.file_at("f").size)]})
    return {damage.offset for damage, each in aimed.items() if each.floor_class is not None}


def test_the_floor_has_the_header_the_first_and_last_record_and_the_trailer_but_no_padding():
    records = [("write", "f", 8 + 100 * number, b"r" * 100) for number in range(1000)]
    steps = [("truncate", "f", 1 << 20), ("write", "f", 0, b"h" * 8), *records, ("write", "f", 100_008, b"end!")]
    offsets = floor_of(steps, "corrupt:flip")
    assert {0, 7, 8, 107, 99_908, 100_007, 100_008, 100_011} <= offsets
    assert max(offsets) == 100_011 and len(offsets) < 100


def test_only_the_bytes_that_recovery_reads_are_struck():
    offsets = floor_of([("write", "f", 0, b"x" * 9000)], "corrupt:flip", [(5000, 5100)])
    assert offsets and offsets <= set(range(5000, 5100))


def test_one_cut_falls_between_two_writes_where_the_file_looks_whole():
    steps = [("write", "f", 0, b"x" * 7 * BLOCK), ("write", "f", 7 * BLOCK, b"y" * 20 * BLOCK)]
    assert {None, 0, 7 * BLOCK} <= floor_of(steps, "corrupt:cut")

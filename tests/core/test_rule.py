"""A rule prints as the text that parses to it, finds its operation, and is refused if it is malformed."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaoskit.core.errors import UsageError
from chaoskit.core.op import Kind, Op
from chaoskit.core.pattern import escape, matches
from chaoskit.core.rule import Phase, Rule, locate

PHASES = [Phase("publish", "rename", "CURRENT"), Phase("settle", "fsync", ".", after="publish")]


@pytest.mark.parametrize(
    "text",
    ["kill@publish", "kill:after@write:a b#3", "errno=EDQUOT@fsync:x@y:z#2+", "eio@write:**", "unlink-wal:nfs@settle"],
)
def test_a_rule_prints_as_the_text_that_parses_to_it(text):
    assert str(Rule.parse(text, PHASES)) == text


@pytest.mark.parametrize("path", ["a ", " ", "a\N{NO-BREAK SPACE}", "after"])
@pytest.mark.parametrize("count", ["#1+", "#100%"])
def test_a_path_that_would_be_misread_at_the_end_of_a_rule_is_followed_by_a_count(path, count):
    rule = Rule.parse(f"eio@write:{path}{count}")
    assert str(rule) == f"eio@write:{path}#1+"
    assert Rule.parse(str(rule)) == rule


@pytest.mark.parametrize(("path", "pattern"), [("./f", "f"), ("./././d/f", "d/f"), ("././", "."), ("./.f", ".f")])
def test_every_leading_dot_slash_is_dropped(path, pattern):
    assert str(Rule.parse(f"eio@fsync:{path}#1")) == f"eio@fsync:{pattern}#1"


def test_after_may_also_trail():
    assert Rule.parse("kill@write:f#1:after") == Rule.parse("kill:after@write:f#1")


@given(st.binary(min_size=1, max_size=12).filter(lambda name: b"/" not in name and b"\0" not in name))
def test_any_file_name_makes_a_printable_id_that_matches_only_it(raw):
    name = os.fsdecode(raw)
    text = f"kill@write:{escape(name)}#1"
    pattern = Rule.parse(text).point.pattern
    assert text.isprintable()
    assert matches(pattern, name) and not matches(pattern, name + "x") and not matches(pattern, "x" + name)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("kil@publish", "Did you mean 'kill'"),
        ("kill@publsh", "Did you mean 'publish'"),
        ("kill@wrte:f#1", "Did you mean 'write'"),
        ("kill@write:f#0", "N counts from 1"),
        ("kill", "FAULT@PHASE"),
        ("errno=EDQOT@publish", "EDQUOT"),
        ("kill:later@publish", "kill:after"),
        ("short-write@publish", "can't apply"),
        ("kill@write:././../f#1", "relative"),
    ],
)
def test_a_bad_id_is_refused_with_advice(text, advice):
    with pytest.raises(UsageError, match=advice):
        Rule.parse(text, PHASES)


def test_a_phase_counts_only_after_the_one_it_follows():
    ops = [Op(Kind.FSYNC, "."), Op(Kind.RENAME, "CURRENT", source="tmp"), Op(Kind.FSYNC, ".")]
    assert locate(Rule.parse("kill@settle", PHASES).steps, ops) == 2
    assert locate(Rule.parse("kill@settle", PHASES).steps, ops[:2]) is None


def test_phases_in_a_circle_are_refused():
    with pytest.raises(UsageError, match="after itself"):
        Rule.parse("kill@a", [Phase("a", "write", "f", after="b"), Phase("b", "write", "f", after="a")])


@pytest.mark.parametrize("names", ["fsync|fdatasync", ("fsync", "fdatasync")])
def test_a_phase_may_name_several_operations(names):
    steps = Rule.parse("kill@sync", [Phase("sync", names, "f")]).steps
    assert [locate(steps, [Op(Kind.WRITE, "f"), Op(kind, "f")]) for kind in (Kind.FSYNC, Kind.FDATASYNC)] == [1, 1]


def test_several_operations_are_counted_together():
    rule = Rule.parse("eio@fsync|fdatasync:f#2")
    assert str(rule) == "eio@fsync|fdatasync:f#2"
    assert locate(rule.steps, [Op(Kind.FDATASYNC, "f"), Op(Kind.FSYNC, "f")]) == 1

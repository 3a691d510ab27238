"""A timeline shows the steps that matter, and marks those that are lost."""

from chaoskit.core.op import Kind, Op
from chaoskit.core.timeline import GAP, timeline


def test_only_the_steps_at_the_lost_indexes_are_marked():
    ops = [Op(Kind.READ, "f"), Op(Kind.WRITE, "f"), Op(Kind.FSYNC, "g")]
    steps = timeline(ops, {}, [(3, "power lost")], whole=True, lost={1})
    assert [(step.op, step.lost) for step in steps] == [("write", True), ("fsync", False), ("power lost", False)]


def test_one_gap_stands_for_the_steps_that_are_left_out():
    steps = timeline([Op(Kind.WRITE, "f")] * 9, {3: "noted"})
    assert [step.number or step.op for step in steps] == [2, 3, 4, GAP, 9]

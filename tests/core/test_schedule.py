"""A schedule prints as the id of its trial, and that id parses back to it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaoskit.core.fault import Fault
from chaoskit.core.op import Kind
from chaoskit.core.pattern import escape
from chaoskit.core.rule import EVERY, Phase, Point, Rule
from chaoskit.core.schedule import ScenarioKind, Schedule, fault_name_in, names_a_phase

PHASES = [Phase("save", "write", "f")]
paths = st.lists(st.sampled_from(["a", " then ", "kill@save", "#1", "eio@write:b"]), max_size=4).map(
    lambda pieces: escape(f"x{''.join(pieces)}x")
)
points = st.builds(lambda path, last: Point(Kind.WRITE, path, 1, last), paths, st.sampled_from([1, 3, EVERY]))
faults = st.sampled_from(["eio", "kill:after", "errno=EROFS"]).map(Fault.parse)
rules = st.builds(Rule, faults, st.tuples(points)) | faults.map(lambda fault: Rule.parse(f"{fault}@save", PHASES))


@given(st.lists(rules, min_size=1, max_size=3))
def test_a_schedule_prints_as_the_id_that_parses_back_to_it(some_rules):
    schedule = Schedule.of(*some_rules)
    assert Schedule.parse(str(schedule), PHASES) == schedule


def test_a_rule_that_already_prints_a_count_gets_no_second_one():
    text = "eio@write:a #1+ then eio@write:b #1+"
    assert str(Schedule.parse(text)) == text


def test_a_scenario_is_a_schedule_without_rules():
    schedule = Schedule.parse("load:stress")
    assert schedule.is_scenario(ScenarioKind.LOAD) and not schedule.rules and str(schedule) == "load:stress"


@pytest.mark.parametrize(
    ("trial_id", "fault", "at_phase"),
    [("kill:after@save", "kill", True), ("eio@write:a@b#1", "eio", False), ("mutant:x", None, False)],
)
def test_an_id_is_taken_apart_without_its_phases(trial_id, fault, at_phase):
    assert (fault_name_in(trial_id), names_a_phase(trial_id)) == (fault, at_phase)

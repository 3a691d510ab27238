"""A schedule prints as the id of its trial, and that id parses back to it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaoskit.core.errors import UsageError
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


lead_ups = st.lists(rules.filter(lambda rule: not rule.fault.kills), max_size=2)


@given(lead_ups, rules, st.none() | st.builds(Rule, faults, st.tuples(points)))
def test_a_schedule_prints_as_the_id_that_parses_back_to_it(lead_up, last, in_recovery):
    schedule = Schedule((*lead_up, last), in_recovery=in_recovery)
    assert Schedule.parse(str(schedule), PHASES) == schedule


@pytest.mark.parametrize(
    ("text", "rule_count", "strikes_recovery"),
    [
        ("eio@fsync:wal#2 then power-loss@rename:CURRENT#1", 2, False),
        ("kill@write:f#1 then eio@write:f#1", 1, True),
        ("eio@write:f#1 then restart then kill@write:f#1", 1, True),
        ("restart then kill@write:f#1", 0, True),
    ],
)
def test_an_id_says_whether_its_last_fault_strikes_the_recovery(text, rule_count, strikes_recovery):
    schedule = Schedule.parse(text)
    assert (len(schedule.rules), bool(schedule.in_recovery), str(schedule)) == (rule_count, strikes_recovery, text)


def test_a_recovery_takes_only_one_fault():
    with pytest.raises(UsageError, match="one fault only"):
        Schedule.parse("kill@write:f#1 then eio@write:f#1 then eio@write:f#2")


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

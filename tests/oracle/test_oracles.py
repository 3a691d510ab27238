"""The oracles are pure, so they are tested on trees and histories that are written out here."""

import hashlib

import pytest

from chaoskit import Inconclusive, Ledger, Violation
from chaoskit.core.content import Content
from chaoskit.core.history import Ack, Acknowledged, History, Printed
from chaoskit.core.op import ROOT_NODE
from chaoskit.core.run import Completed, Observation
from chaoskit.core.tree import Tree
from chaoskit.oracle.exit_status import ExitStatusOracle
from chaoskit.oracle.files import FileOracle
from chaoskit.oracle.observed import ObserveOracle
from chaoskit.oracle.protocol import Accepted
from chaoskit.oracle.saves import saves_of
from chaoskit.system.readers import Readers
from tests.crash.traces import trace_of


def tree(**files):
    made = Tree()
    for node, (name, text) in enumerate(files.items(), 2):
        made.bodies[node], made.modes[node] = Content(), 0o644
        made.content(node).write(0, text.encode())
        made.entries(ROOT_NODE)[name] = node
    return made


def verdict(judge, *arguments, **options):
    try:
        judge(*arguments, **options)
    except Violation as violation:
        return violation.kind
    return "pass"


def kind_of(outcome):
    return "pass" if isinstance(outcome, Accepted) else outcome.kind


def history_of(acks):
    return History(acknowledged=tuple(Acknowledged(position, ack) for position, ack in enumerate(acks)))


class Learned(list):
    output = list.__getitem__

    def digest(self, ack_count):
        return hashlib.sha256(self[ack_count]).digest()


def printing(output, status=0, expected=()):
    return Observation(checker=Completed(status, output, b"", 0), expected=Learned(expected))


BEFORE, AFTER = tree(a="1", b="1", gone="1", log="x"), tree(a="2", b="2", new="22", log="x")


@pytest.mark.parametrize(
    ("state", "acknowledged", "together", "per_file"),
    [
        (BEFORE, False, "pass", "pass"),
        (AFTER, True, "pass", "pass"),
        (BEFORE, True, "lost-write", "lost-write"),
        (tree(a="1", b="1", gone="1", log="x", stray="?"), False, "pass", "pass"),
        (tree(a="2", b="2", new="22", gone="1", log="x"), False, "pass", "pass"),
        (tree(a="2", b="1", gone="1", log="x"), False, "neither-old-nor-new", "pass"),
        (tree(a="", b="1", gone="1", log="x"), False, "neither-old-nor-new", "neither-old-nor-new"),
        (tree(a="1", b="1", gone="1", new="2", log="x"), False, "partial-file", "partial-file"),
        (tree(a="1", b="", gone="1", new="2", log="x"), False, "neither-old-nor-new", "neither-old-nor-new"),
        (tree(a="1", b="1", gone="1", log="x error"), False, "pass", "pass"),
        (tree(a="1", b="1", gone="1"), False, "neither-old-nor-new", "neither-old-nor-new"),
    ],
)
def test_files_are_all_as_before_or_all_as_after(state, acknowledged, together, per_file):
    history = history_of([Ack("done")] if acknowledged else [])
    steps = [("write", "a", 0, b"2"), ("write", "b", 0, b"2"), ("unlink", "gone"), ("create", "new")]
    trace = trace_of([*steps, ("write", "new", 0, b"22"), ("exit",)], initial=BEFORE)
    reading = Readers(trace, [], "", lambda: None)
    saves = saves_of(trace, [len(trace.ops) - 1], reading)
    oracles = [FileOracle(saves, reading, is_alone=lambda _, each=each: each, durable=True) for each in (False, True)]
    found = [kind_of(oracle.judge(Observation(files=state), history)) for oracle in oracles]
    assert found == [together, per_file]


CLEAN = [Ack("ack a", "a"), Ack("ack b", "b"), Ack("exit status 0")]


@pytest.mark.parametrize(
    ("seen", "acks", "durable", "atomic"),
    [
        (b"a", 1, "pass", "pass"),
        (b"a b", 1, "pass", "pass"),
        (b"", 1, "lost-write", "pass"),
        (b"a b", 0, "neither-old-nor-new", "neither-old-nor-new"),
        (b"a", 3, "lost-write", "pass"),
        (b"?", 1, "neither-old-nor-new", "neither-old-nor-new"),
    ],
)
def test_an_observation_is_the_last_acknowledged_one_or_the_next(seen, acks, durable, atomic):
    oracles = [ObserveOracle(CLEAN, durable=promise) for promise in (True, False)]
    observation = printing(seen, expected=[b"", b"a", b"a b", b"a b"])
    assert [kind_of(oracle.judge(observation, history_of(CLEAN[:acks]))) for oracle in oracles] == [durable, atomic]


def test_a_captured_group_catches_a_store_that_acknowledges_first():
    observation = printing(b"", expected=[b"", b"", b"a", b"a b"])
    assert kind_of(ObserveOracle(CLEAN, durable=True).judge(observation, history_of(CLEAN[:1]))) == "lost-write"


def test_a_value_may_be_replaced_by_the_write_in_flight():
    observation = printing(b"b", expected=[b"", b"a", b"b", b"b"])
    assert kind_of(ObserveOracle(CLEAN, durable=True).judge(observation, history_of(CLEAN[:1]))) == "pass"


def test_acknowledgements_that_are_no_prefix_are_inconclusive():
    outcome = ObserveOracle(CLEAN, durable=True).judge(printing(b"", expected=[b""] * 4), history_of(CLEAN[1:2]))
    assert isinstance(outcome, Inconclusive) and "clean run had 'ack a'" in str(outcome)


@pytest.mark.parametrize(
    ("status", "durable", "kind", "retried_with"),
    [
        (1, True, "rejected", []),
        (1, False, "rejected", [b"a\nb\n", b"a\n", b""]),
        (None, False, "hang", []),
    ],
)
def test_only_a_rejection_without_durability_is_tried_again_with_less_output(status, durable, kind, retried_with):
    oracle = ExitStatusOracle(durable=durable)
    history = History(printed=(Printed(0, b"a\nb\n"),))
    violation = oracle.judge(printing(b"", status), history)
    assert violation.kind == kind
    assert [each.output for each in oracle.lenient_histories(violation, history)] == retried_with


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ([("a", "1")], "pass"),
        ([("a", "1"), ("b", "2")], "pass"),
        ([("b", "2")], "lost-write"),
        ([("a", "?")], "lost-write"),
        ([("a", "1"), ("b", "?")], "unexpected-write"),
        ([("a", "1"), ("c", "3")], "unexpected-write"),
        ([("a", "1"), ("a", "1")], "duplicate-write"),
    ],
)
def test_the_ledger_tells_lost_from_unexpected_from_recovered(found, expected):
    ledger = Ledger()
    ledger.attempt("a", "1")
    ledger.acknowledge("a")
    ledger.attempt("b", "2")
    assert verdict(ledger.judge, found) == expected


def test_a_timer_synced_write_binds_after_a_kill_and_not_after_a_power_loss():
    ledger = Ledger()
    for key in "ab":
        ledger.attempt(key, "v")
        ledger.acknowledge(key, synced=key == "a")
    assert ledger.compare([])["lost"] == ["a", "b"]
    assert ledger.after_power_loss("ab").compare([])["lost"] == ["a"]
    assert ledger.after_power_loss("ab").judge([("a", "v"), ("b", "v")]) == ["b"]

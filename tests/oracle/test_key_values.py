"""The oracle of a key-value store agrees with trying every order, and gives each broken promise its own kind."""

import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaoskit import Ledger, Violation
from chaoskit.core.calls import ReadAnswered, ReadSent, Recovered, WriteAcknowledged, WriteFailed, WriteSent
from chaoskit.oracle.key_values import first_violation


def calls_in(events):
    """Gives each call as (start, end, whether it must take effect, when it failed, what it does)."""
    answers = {event.call: at for at, event in enumerate(events) if isinstance(event, WriteAcknowledged | ReadAnswered)}
    failures = {event.call: at for at, event in enumerate(events) if isinstance(event, WriteFailed)}
    recoveries = [at for at, event in enumerate(events) if isinstance(event, Recovered)]
    for at, event in enumerate(events):
        if isinstance(event, Recovered):
            yield at, at, True, math.inf, event
        elif event.call in answers and isinstance(event, ReadSent):
            yield at, answers[event.call], True, math.inf, (event.key, events[answers[event.call]].value)
        elif isinstance(event, WriteSent):
            end = answers.get(event.call, min((each - 0.5 for each in recoveries if each > at), default=math.inf))
            yield at, end, event.call in answers, failures.get(event.call, math.inf), event


def explains(order):
    if any(later[1] < earlier[0] for earlier, later in itertools.combinations(order, 2)):
        return False
    values, sent = {}, {}
    for start, _, _, failed_at, call in order:
        if isinstance(call, WriteSent):
            for key, value in call.changes:
                if sent.get(key, -1) < failed_at:
                    values[key], sent[key] = value, start
        elif isinstance(call, Recovered):
            if dict(call.entries) != {key: value for key, value in values.items() if value is not None}:
                return False
        elif values.get(call[0]) != call[1]:
            return False
    return True


def brute_force_accepts(events):
    calls = list(calls_in(events))
    required, optional = ([call for call in calls if call[2] is wanted] for wanted in (True, False))
    subsets = (subset for size in range(len(optional) + 1) for subset in itertools.combinations(optional, size))
    return any(explains(order) for subset in subsets for order in itertools.permutations([*required, *subset]))


@st.composite
def histories(draw):
    """A read finds some value that was sent to its key, so that about half of the histories are right."""
    chance = draw(st.randoms(use_true_random=True))
    events, unanswered, sent = [], [], {"a": [None], "b": [None]}

    def any_value(key):
        return chance.choice(sent[key][-3:])

    def recover():
        unanswered.clear()
        events.append(Recovered(tuple((key, value) for key in sent if (value := any_value(key)) is not None)))

    for call in range(chance.randint(1, 5)):
        action = chance.choice(["write"] * 4 + ["read", "recover"])
        if action == "recover":
            recover()
        elif action == "read":
            events.append(ReadSent(call, chance.choice("ab")))
            unanswered.append(events[-1])
        else:
            changes = {
                key: chance.choice([None, "", f"v{call}", f"v{call}"]) for key in chance.choice(["a", "b", "ab"])
            }
            for key, value in changes.items():
                sent[key].append(value)
            events.append(WriteSent(call, tuple(changes.items())))
            unanswered.append(events[-1])
        while unanswered and chance.random() < 0.55:
            call = unanswered.pop(chance.randrange(len(unanswered)))
            if isinstance(call, ReadSent):
                events.append(ReadAnswered(call.call, any_value(call.key)))
            else:
                events.append(chance.choice([WriteAcknowledged, WriteAcknowledged, WriteFailed])(call.call))
    recover()
    return events


def test_the_oracle_agrees_with_trying_every_order():
    kinds = set()

    @settings(max_examples=3000)
    @given(histories())
    def agrees(events):
        violation = first_violation(events)
        assert (violation is None) == brute_force_accepts(events)
        kinds.add(violation and violation.kind)

    agrees()
    wanted = {
        None,
        "lost-write",
        "deleted-key-revived",
        "torn-batch",
        "seen-value-lost",
        "recovery-undone",
        "stale-read",
    }
    assert kinds == wanted


def sent(call, **changes):
    return [WriteSent(call, tuple(changes.items()))]


def acknowledged(call, **changes):
    return [*sent(call, **changes), WriteAcknowledged(call)]


def failed(call, **changes):
    return [*sent(call, **changes), WriteFailed(call)]


def read(key, value):
    return [ReadSent((key, value), key), ReadAnswered((key, value), value)]


def recovered(**entries):
    return [Recovered(tuple(entries.items()))]


@pytest.mark.parametrize(
    ("parts", "kind"),
    [
        ([acknowledged(1, a="1"), sent(2, a="2"), recovered(a="1")], None),
        ([acknowledged(1, a="1"), sent(2, a="2"), recovered(a="2")], None),
        ([acknowledged(1, a="1"), sent(2, a="2"), recovered()], "lost-write"),
        ([acknowledged(1, a="1"), acknowledged(2, a="2"), recovered(a="1")], "lost-write"),
        ([acknowledged(1, a=""), recovered()], "lost-write"),
        ([acknowledged(1, a="1"), acknowledged(2, a=None), recovered(a="1")], "deleted-key-revived"),
        ([acknowledged(1, b="0"), sent(2, a="1", b=None), recovered(a="1", b="0")], "torn-batch"),
        ([sent(1, a="1"), read("a", "1"), recovered()], "seen-value-lost"),
        ([acknowledged(1, a="1"), sent(2, a=None), read("a", None), recovered(a="1")], "seen-value-lost"),
        ([sent(1, a="1"), recovered(a="1"), recovered()], "recovery-undone"),
        ([sent(1, a="1"), recovered(), recovered(a="1")], "recovery-undone"),
        ([sent(1, a=None), recovered(), acknowledged(2, a="2"), recovered()], "lost-write"),
        ([acknowledged(1, a="1"), read("a", None)], "stale-read"),
        ([failed(1, a="1"), read("a", None), recovered(a="1")], None),
        ([failed(1, a="1"), acknowledged(2, a="2"), recovered(a="1")], "lost-write"),
        ([failed(1, a="1", b="1"), acknowledged(2, a="2"), read("b", None), recovered(a="2", b="1")], None),
        ([acknowledged(1, a="1"), recovered(a="1", z="?")], "unexpected-write"),
        ([acknowledged(1, a="1"), read("a", "?")], "unexpected-write"),
        ([acknowledged(1, a="1"), sent(2, a="2"), [Recovered((("a", "1"), ("a", "2")))]], "duplicate-write"),
    ],
)
def test_each_broken_promise_has_its_own_kind(parts, kind):
    violation = first_violation([event for part in parts for event in part])
    assert (violation and violation.kind) == kind


def test_a_delete_that_was_not_yet_sent_at_the_power_loss_excuses_nothing():
    ledger = Ledger()
    for key in "ab":
        ledger.attempt(key, "1")
        ledger.acknowledge(key)
    ledger.attempt_changes("delete", {"a": None})
    assert ledger.after_power_loss(["a", "b"]).judge([("b", "1")]) == []
    with pytest.raises(Violation, match="lost-write"):
        ledger.after_power_loss(["a"]).judge([])
    ledger.acknowledge("delete")
    assert ledger.acknowledged == {"b": "1"} and ledger.compare([("a", "1"), ("b", "1")])["lost"] == ["a"]

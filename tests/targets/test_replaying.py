"""A story whose calls overlap may fail only now and then. Neither the shrinker nor a replay trusts one play of it."""

import itertools
from types import SimpleNamespace

import pytest

from chaoskit.core.errors import Violation
from chaoskit.core.story import Call, Calls, Ending, Restart
from chaoskit.core.tree import Tree
from chaoskit.targets import replaying
from chaoskit.targets.playing import Failure
from chaoskit.workload.generator import Abilities

A, B, C = (Call("put", ((key, 8),)) for key in "abc")
END = Restart(Ending.STOPPED)
STAGE = SimpleNamespace(case_run=SimpleNamespace(config=SimpleNamespace(trial_timeout_s=3600, abilities=Abilities())))


def failure_at(acts):
    return Failure(Violation("lost-write", "it is lost"), acts, [], Tree())


@pytest.fixture
def store(monkeypatch):
    """Stands in for the store with a function, which says whether a play of some acts fails."""

    def use(fails):
        monkeypatch.setattr(replaying, "Play", lambda stage, acts, **options: list(acts))
        monkeypatch.setattr(replaying, "failure_of", lambda acts: failure_at(acts) if fails(acts) else None)

    return use


def shrunk(acts):
    shrinker = replaying.Shrinker(failure_at(acts), STAGE)
    shrinker.run()
    assert shrinker.is_done
    return shrinker.best.acts


def test_a_story_that_always_fails_is_not_given_up_for_one_that_fails_by_luck(store):
    steady, lucky = [Calls((A, B, C), "write:**#1"), END], [Calls((A, B), "write:**#1"), END]
    luck = itertools.cycle([True, False])
    store(lambda acts: acts == steady or (acts == lucky and next(luck)))
    assert shrunk(steady) == steady


def test_a_race_that_does_not_recur_is_tried_with_a_call_held(store):
    held = [Calls((B, A), "write:**#1"), END]
    store(lambda acts: acts == held)
    assert shrunk([Calls((A, B)), END]) == held


@pytest.mark.parametrize(("calls", "is_found"), [((A, B), True), ((A,), False)])
def test_only_a_story_with_overlaps_is_replayed_many_times(store, calls, is_found):
    plays = itertools.count(1)
    store(lambda acts: next(plays) == 15)
    _, failures = replaying.replay(STAGE, [Calls(calls), END])
    assert bool(failures) == is_found

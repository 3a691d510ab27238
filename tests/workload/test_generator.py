"""The generator is pure and gives a target only what it can do, and the shrinker finds the few acts that matter."""

import itertools

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaoskit.core.fault import ALL, DEFAULT_RUN_FAULTS, faults_named
from chaoskit.core.result import Finding
from chaoskit.core.rule import Rule
from chaoskit.core.story import Act, Call, Calls, Ending, Restart
from chaoskit.workload.generator import WIDE_BATCH_KEYS, Abilities, can_be_in_a_round, generate
from chaoskit.workload.shrinking import shrink

FAULTS = list(filter(can_be_in_a_round, faults_named(DEFAULT_RUN_FAULTS)))
EVERYTHING = Abilities(deletes=True, batches=True, checkpoints=True, clients=3)
abilities = st.builds(Abilities, *[st.booleans()] * 6, st.sampled_from([1, 3]))
abilities |= st.just(Abilities(batches=True, large_values=False, wide_batch_keys=20))
faults = st.lists(st.sampled_from(list(filter(can_be_in_a_round, faults_named([ALL])))), min_size=1, unique=True)


def calls_in(acts):
    return [call for act in acts if isinstance(act, Calls) for call in act.calls]


@given(st.integers(0), abilities, faults)
def test_a_round_uses_only_what_the_target_and_the_request_offer(seed, able, faults):
    acts = generate(seed, able, faults)
    assert acts == generate(seed, able, faults) == msgspec.json.decode(msgspec.json.encode(acts), type=list[Act])
    assert isinstance(acts[-1], Restart) and not acts[-1].fault
    assert {Rule.parse(act.fault).fault for act in acts if act.fault} <= set(faults)
    assert max(len(act.calls) for act in acts if isinstance(act, Calls)) <= able.clients
    offered = {"delete": able.deletes, "batch": able.batches, "checkpoint": able.checkpoints}
    assert all(offered.get(call.kind, True) for call in calls_in(acts))
    written = [(key, size) for call in calls_in(acts) for key, size in call.keys if size is not None]
    assert able.overwrites or len(dict(written)) == len(written)
    assert all((size > 0 or able.empty_values) and (size <= 5000 or able.large_values) for _, size in written)


def test_a_dozen_rounds_have_every_kind_of_call_value_ending_and_fault():
    acts = [act for seed in range(1, 13) for act in generate(seed, EVERYTHING, FAULTS)]
    assert {call.kind for call in calls_in(acts)} == {"put", "delete", "batch", "read", "checkpoint"}
    assert {0, 4096} < {size for call in calls_in(acts) for _, size in call.keys}
    assert {act.ending for act in acts if isinstance(act, Restart)} == set(Ending)
    assert len({Rule.parse(act.fault).fault for act in acts if act.fault}) >= 4


def deletes_what_a_checkpoint_holds(acts):
    """Stands for a store that fails if a key is written, saved and then deleted."""
    for put, checkpoint, delete in itertools.combinations(calls_in(acts), 3):
        written = {key for key, size in put.keys if size is not None}
        deleted = {key for key, size in delete.keys if size is None and delete.kind != "read"}
        if checkpoint.kind == "checkpoint" and written & deleted:
            return acts
    return None


def test_a_failing_round_shrinks_to_the_calls_that_matter():
    failing = list(filter(deletes_what_a_checkpoint_holds, (generate(seed, EVERYTHING, FAULTS) for seed in range(40))))
    assert len(failing) > 10
    for acts in failing:
        shrunk = shrink(acts, EVERYTHING, deletes_what_a_checkpoint_holds)
        key = shrunk[0].calls[0].keys[0][0]
        calls = Call("put", ((key, 8),)), Call("checkpoint"), Call("delete", ((key, None),))
        assert shrunk == [*(Calls((call,)) for call in calls), Restart(Ending.STOPPED)]


def test_a_dozen_rounds_have_a_batch_of_over_1024_keys_which_shrinks_in_a_few_dozen_plays():
    able = msgspec.structs.replace(EVERYTHING, wide_batch_keys=WIDE_BATCH_KEYS[0])
    plays = []

    def splits_at_1024(acts):
        plays.append(acts)
        return acts if any(len(call.keys) > 1024 for call in calls_in(acts)) else None

    acts = next(filter(splits_at_1024, (generate(seed, able, FAULTS) for seed in range(1, 13))))
    assert [len(call.keys) for call in calls_in(shrink(acts, able, splits_at_1024))] == [1025]
    assert len(plays) < 80


def test_a_race_is_shrunk_to_a_call_that_is_held():
    put, read = Call("put", (("a", 8),)), Call("read", (("a", None),))

    def reads_during_the_write(acts):
        for act in acts:
            is_raced = isinstance(act, Calls) and {put, read} <= set(act.calls)
            if is_raced and (not act.hold or (act.calls[0] == put and act.hold.startswith("write"))):
                return acts
        return None

    raced = [Calls((put,)), Calls((read, put)), Restart(Ending.STOPPED)]
    assert shrink(raced, EVERYTHING, reads_during_the_write) == [Calls((put, read), "write:**#1"), raced[-1]]


def test_a_report_whose_round_has_no_end_is_refused():
    acts = msgspec.to_builtins(generate(1, EVERYTHING, FAULTS))
    assert msgspec.convert({"kind": "lost-write", "detail": "", "acts": acts}, Finding).acts
    with pytest.raises(msgspec.ValidationError, match="must end in a restart"):
        msgspec.convert({"kind": "lost-write", "detail": "", "acts": acts[:-1]}, Finding)

"""Classes of points, their suspicion, and the quick sketch of the page cache that they rest on."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chaoskit.core.op import Kind
from chaoskit.core.result import Model
from chaoskit.crash.aim import Aim, Suspicion
from chaoskit.crash.dirt import Dirt
from chaoskit.crash.models import model_named
from chaoskit.crash.moments import Moment, follow
from chaoskit.crash.unsynced import Part
from tests.crash.traces import trace_of

SETUP = [("create", "a"), ("write", "a", 0, b"o" * 5000), ("create", "b")]
ACK = ("print", "ok")


def aim_at(steps, acknowledged_at=None, **options):
    trace = trace_of(steps, SETUP)
    return Aim(
        trace, trace.indexes_of(Kind.PRINT) if acknowledged_at is None else acknowledged_at, "linux", str, **options
    )


def test_like_commits_are_a_few_classes_and_the_one_that_syncs_another_file_is_its_own():
    commits = [[("write", "a", 0, b"x"), ("fdatasync", "b" if n == 377 else "a"), ACK] for n in range(500)]
    aim = aim_at([step for commit in commits for step in commit])
    odd_one = 3 * 377 + 1
    assert len(aim.classes) < 10 and list(aim.class_of(odd_one).members) == [odd_one]
    assert aim.exposed_acks == {odd_one}
    assert min(aim.classes, key=lambda point_class: point_class.urgency) is aim.class_of(odd_one)


@pytest.mark.parametrize(
    ("steps", "suspicion"),
    [
        ([("write", "b", 0, b"x"), ACK], Suspicion.ACKNOWLEDGED_UNSYNCED),
        ([("write", "b", 0, b"x"), ("rename", "b", "a")], Suspicion.NAMED_UNSYNCED),
        ([("write", "b", 0, b"x"), ("unlink", "a")], Suspicion.REMOVED_EARLY),
        ([("write", "a", 0, b"x")], Suspicion.OVERWRITTEN),
        ([("write", "b", 0, b"x"), ("fsync", "b"), ACK], Suspicion.ACKNOWLEDGED),
        ([("write", "b", 0, b"x"), ("fsync", "b"), ("rename", "b", "c")], Suspicion.NONE),
    ],
)
def test_the_suspicion_of_the_last_point(steps, suspicion):
    last_point = len(steps) - (2 if steps[-1] is ACK else 1)
    assert aim_at(steps).class_of(last_point).suspicion is suspicion


def test_the_start_up_and_a_file_that_recovery_never_reads_come_last():
    steps = [("write", "a", 0, b"x"), ("print", "up"), ("write", "b", 0, b"x"), ("write", "a", 0, b"y"), ACK]
    aim = aim_at(steps, acknowledged_at=[4], unread={trace_of(steps, SETUP).ops[2].node})
    assert [aim.class_of(index).is_late for index in (0, 2, 3)] == [True, True, False]


FILES = st.sampled_from(["a", "b"])
STEPS = st.one_of(
    st.tuples(st.just("write"), FILES, st.sampled_from([0, 4096, 9000]), st.sampled_from([b"x", b"y" * 5000])),
    st.tuples(st.sampled_from(["fsync", "fdatasync"]), FILES | st.just(".")),
    st.tuples(st.just("truncate"), FILES, st.sampled_from([0, 4096, 20000])),
    st.tuples(st.just("chmod"), FILES, st.just(0o600)),
    st.tuples(st.just("mkdir"), st.uuids().map(str)),
    st.just(("sync",)),
)


@given(st.lists(STEPS, max_size=12), st.sampled_from(["linux", "posix"]))
def test_the_sketch_agrees_with_the_page_cache_on_what_is_unsynced(steps, model):
    trace = trace_of(steps, SETUP)
    dirt = Dirt(trace.initial, model_named(model), str)
    for moment, unsynced in follow(trace, Model(model), [Moment(done + 1) for done in range(len(steps))]):
        dirt.follow(moment.done - 1, trace.ops[moment.done - 1])
        assert [change.index for change in dirt.metadata] == [change.index for change in unsynced.metadata]
        with_data = {change.op.node for change in unsynced.changes if change.part in (Part.BLOCK, Part.SIZE)}
        assert with_data <= dirt.files.keys()

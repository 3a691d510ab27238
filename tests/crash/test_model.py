"""Holds the models `linux` and `posix` against a brute-force implementation, and against examples of their rules."""

import errno
import itertools

import pytest
from brute_force import BruteForce, listing
from hypothesis import given, settings
from hypothesis import strategies as st
from traces import every_state, trace_of

from chaoskit.core.op import Flag, Kind, Op
from chaoskit.core.result import Model
from chaoskit.crash.moments import Moment, moments_of
from chaoskit.crash.unsynced import change_id

SETUP = [("mkdir", "d"), ("create", "a"), ("write", "a", 0, b"o" * 5000)]
PATHS = ["a", "b", "d/c"]


def trees(trace, model, moment=None):
    """Returns every directory that a power loss may leave at the moment, which by default is the end."""
    exploration = every_state(trace, model, moment or Moment(len(trace.ops)))
    found = [state.unsynced.tree(state.lost) for state in itertools.islice(exploration, 20000)]
    assert next(exploration, None) is None
    return found


def states(steps, name="linux", **options):
    """Returns the crash states after the last step, each as a sorted tuple of paths and their bytes."""
    found = trees(trace_of(steps, SETUP), Model(name, **options))
    return {tuple(sorted((path, file.read()) for path, file in tree.files().items())) for tree in found}


def contents(steps, path="a", **options):
    """Returns all that one file may hold after the last step. None stands for a state without the file."""
    return {dict(state).get(path) for state in states(steps, **options)}


@st.composite
def programs(draw, kinds, paths=PATHS):
    """Draws up to six steps that can succeed. Each step writes its own letter, so that versions can be told apart."""
    present = {"a"}
    steps = []
    for letter in b"ABCDEF"[: draw(st.integers(1, 6))]:
        kind = draw(st.sampled_from(kinds))
        path = draw(st.sampled_from(paths))
        other = draw(st.sampled_from(paths))
        place = draw(st.sampled_from([0, 100, 4096, 5000]))
        length = draw(st.sampled_from([10, 4096]))
        if kind == "directory":
            steps.append(("fsync", "d" if "/" in path else "."))
        elif path not in present:
            steps.append(("create", path))
            present.add(path)
        elif kind in ("write", "dsync"):
            steps.append((kind, path, place, bytes([letter]) * length))
        elif kind in ("rename", "link") and other != path and (kind == "rename" or other not in present):
            steps.append((kind, path, other))
            present.add(other)
            if kind == "rename":
                present.remove(path)
        elif kind in ("truncate", "chmod"):
            steps.append((kind, path, place if kind == "truncate" else letter))
        elif kind in ("unlink", "fsync", "fdatasync", "sync"):
            steps.append((kind, path))
            if kind == "unlink":
                present.remove(path)
    return steps


COMMON = ["write", "write", "dsync", "rename", "link", "unlink", "chmod", "fsync", "fdatasync", "directory", "sync"]


@settings(max_examples=400)
@given(
    programs([*COMMON, "truncate"]) | programs(["write", "truncate", "dsync", "directory", "create"], ["a", "a", "b"])
)
def test_linux_gives_the_states_that_brute_force_does(steps):
    trace = trace_of(steps, SETUP)
    assert set(map(listing, trees(trace, Model("linux")))) == BruteForce(trace, "linux").states()


@settings(max_examples=200)
@given(programs(COMMON, ["a", "b", "c"]))
def test_posix_gives_the_states_that_brute_force_does(steps):
    trace = trace_of(steps, SETUP)
    assert set(map(listing, trees(trace, Model("posix")))) == BruteForce(trace, "posix").states()


@settings(max_examples=200)
@given(programs([*COMMON, "truncate"]))
def test_posix_allows_all_that_linux_does(steps):
    assert states(steps, "linux") <= states(steps, "posix")


OLD = b"o" * 5000
REPLACE = [("create", "t"), ("write", "t", 0, b"new"), ("rename", "t", "a")]


def test_a_rename_may_arrive_before_the_data():
    assert contents(REPLACE) == {OLD, b"", b"\0\0\0", b"new"}


def test_fsync_covers_a_rename_and_fdatasync_does_not():
    assert contents([*REPLACE, ("fsync", "a")]) == {b"new"}
    assert contents([*REPLACE, ("fdatasync", "a")]) == {OLD, b"new"}
    assert contents([*REPLACE, ("fsync", "a")], name="posix") == {OLD, b"new"}


def test_a_rename_across_directories_is_synced_by_either():
    for directory, name in itertools.product([".", "d"], ["linux", "posix"]):
        assert states([("rename", "a", "d/c"), ("fsync", directory)], name) == {(("d/c", OLD),)}


def test_a_synchronous_write_covers_only_its_own_range():
    steps = [("write", "a", 0, b"x"), ("dsync", "a", 4096, b"y")]
    assert {data[::4096] for data in contents(steps)} == {b"oy", b"xy"}


def test_msync_covers_only_its_own_range():
    steps = [("store", "a", 0, b"x"), ("store", "a", 4096, b"y"), ("msync", "a", 0, 4096)]
    assert {data[::4096] for data in contents(steps)} == {b"xo", b"xy"}


def test_a_synchronous_write_may_be_torn_until_it_returns():
    trace = trace_of([("dsync", "a", 0, b"n" * 5000)], SETUP)

    def first_bytes_of_blocks(moment):
        return {tree.files()["a"].read()[::4096] for tree in trees(trace, Model(), moment)}

    during, after = moments_of(trace.ops, 0)
    assert first_bytes_of_blocks(during) == {b"oo", b"on", b"no", b"nn"}
    assert first_bytes_of_blocks(after) == {b"nn"}


def test_a_truncated_tail_may_be_zeroed_before_the_size_changes():
    assert contents([("truncate", "a", 4100)]) == {OLD, OLD[:4100], OLD[:4100] + bytes(900)}


def test_a_truncate_is_in_order_with_names():
    assert states([("truncate", "a", 0), ("create", "b"), ("fsync", ".")]) == {(("a", b""), ("b", b""))}


def test_a_lost_unlink_brings_back_undecided_blocks():
    assert contents([("write", "a", 0, b"x"), ("unlink", "a")]) == {None, OLD, b"x" + OLD[1:]}


def test_small_blocks_tear_finer():
    steps = [("write", "a", 0, b"n" * 1024)]
    assert (len(contents(steps)), len(contents(steps, block_bytes=512))) == (2, 4)


@pytest.mark.parametrize(
    ("afterwards", "first_byte"), [([("fsync", "a")], b"o"), ([("write", "a", 1, b"y"), ("fsync", "a")], b"x")]
)
def test_a_failed_sync_loses_its_blocks_unless_they_are_written_again(afterwards, first_byte):
    steps = [("write", "a", 0, b"x"), ("failed-fsync", "a"), *afterwards]
    assert {data[:1] for data in contents(steps, failed_syncs_lose_data=True)} == {first_byte}


def test_a_sync_that_a_kill_has_cancelled_is_no_failed_one():
    syncs = [Op(Kind.FSYNC, "a", flags=Flag.FAULTED, error=error) for error in (errno.EIO, errno.ECANCELED, 0)]
    assert [sync.is_failed_sync for sync in syncs] == [True, False, False]


def test_sampling_is_seeded():
    trace = trace_of([("write", "a", 0, b"x" * 4096 * 14)], SETUP)

    def losses(seed):
        return [
            set(map(change_id, state.lost))
            for state in itertools.islice(every_state(trace, Model(), Moment(1), seed), 300)
        ]

    assert losses(seed=1) == losses(seed=1)
    assert losses(seed=1) != losses(seed=2)


def test_the_size_may_stop_at_the_end_of_an_fallocate():
    steps = [("write", "a", 8192, b"x" * 4096), ("fallocate", "a", 5000, 5000)]
    assert set(map(len, contents(steps))) == {5000, 8192, 10000, 12288}


def test_msync_makes_durable_the_size_that_a_truncate_gave_and_not_one_from_a_write_beyond_it():
    assert set(map(len, contents([("truncate", "a", 8192), ("msync", "a", 0, 8192)]))) == {8192}
    assert 5000 in map(len, contents([("write", "a", 9000, b"x"), ("msync", "a", 0, 8192)]))


def test_a_synchronous_write_into_the_last_durable_block_of_a_grown_file_does_not_secure_its_size():
    assert 5000 in map(len, contents([("write", "a", 9000, b"x"), ("dsync", "a", 5000, b"y")]))
    assert 5000 not in map(len, contents([("dsync", "a", 5000, b"y")]))
    grown_twice = [("write", "a", 8192, b"w"), ("write", "a", 20000, b"x"), ("dsync", "a", 9000, b"y")]
    assert min(map(len, contents(grown_twice))) == 8193


def test_a_truncated_tail_shows_again_if_the_file_grows_before_it_is_zeroed():
    assert OLD[:4096] + b"x" in contents([("truncate", "a", 100), ("write", "a", 4096, b"x")])


def test_a_truncate_that_a_later_sync_commits_gives_the_file_its_size():
    steps = [("truncate", "a", 100), ("msync", "a", 0, 4096), ("create", "b"), ("fsync", ".")]
    assert contents(steps) == {b"o" * 100}


@pytest.mark.parametrize(
    ("last_write", "times"), [(("store", "a", 0, b"B"), {7, None}), (("write", "a", 9000, b"B"), {None})]
)
def test_fdatasync_secures_only_a_time_that_a_new_size_brings_along(last_write, times):
    steps = [("write", "a", 5000, b"A"), ("utime", "a", 7), ("fsync", "."), last_write, ("fdatasync", "a")]
    found = trees(trace_of(steps, SETUP), Model("linux"))
    assert {tree.attributes_of(tree.node_at("a")).time_ns for tree in found} == times


def test_a_truncate_may_leave_the_time_zero():
    tree = trace_of([("utime", "a", 0), ("truncate", "a", 5000)], SETUP).final
    assert tree.attributes_of(tree.node_at("a")).time_ns == 0

"""The rules of the model `btrfs`. Each example is a state that the real file system has left, or never leaves."""

from traces import every_state, trace_of

from chaoskit.core.result import Model
from chaoskit.crash.moments import Moment

SETUP = [("mkdir", "d"), ("create", "a"), ("write", "a", 0, b"old")]


def states(steps, name="btrfs"):
    trace = trace_of(steps, SETUP)
    trees = (each.unsynced.tree(each.lost) for each in every_state(trace, Model(name), Moment(len(steps))))
    return {" ".join(f"{path}={file.read().decode()}" for path, file in sorted(tree.files().items())) for tree in trees}


def save(text, *, syncs=True):
    return [("create", "t"), ("write", "t", 0, text), *([("fsync", "t")] if syncs else []), ("rename", "t", "a")]


def test_saves_with_both_syncs_are_safe():
    first = [*save(b"one"), ("fsync", ".")]
    assert states(first) == {"a=one"}
    assert states([*first, *save(b"two")]) == {"a=one t=two", "a=two"}


def test_a_sync_leaves_earlier_changes_to_other_files_behind():
    steps = [("unlink", "a"), ("create", "b"), ("fsync", "b")]
    assert states(steps) == {"b=", "a=old b="} and states(steps, "linux") == {"b="}


def test_a_files_sync_secures_the_directories_that_it_needs():
    assert states([("mkdir", "d/e"), ("create", "d/e/f"), ("fdatasync", "d/e/f")]) == {"a=old d/e/f="}


def test_a_moved_file_keeps_its_old_name_until_that_is_synced_too():
    moved = [("rename", "a", "d/b"), ("fsync", "d")]
    assert states(moved) == {"d/b=old", "a=old d/b=old"}
    assert states([*moved, ("fsync", ".")]) == states([*moved, ("fsync", "d/b")]) == {"d/b=old"}


def test_an_unsynced_replacement_can_take_a_synced_version_with_it():
    steps = [*save(b"one"), ("fsync", "."), *save(b"two", syncs=False)]
    assert "a=old" in states(steps) and "a=old" not in states(steps, "linux")


def test_an_unsynced_removal_can_take_a_synced_write_with_it():
    steps = [("write", "a", 0, b"new"), ("fsync", "a"), ("unlink", "a")]
    assert states(steps) == {"a=new", "a=old", ""} and states([*steps, ("fsync", ".")]) == {""}

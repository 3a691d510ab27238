"""Blocks of `chaoskit.inject` inside one another."""

import errno
import os

import pytest

from chaoskit import Inconclusive, inject


def outcome_of_appending(path):
    try:
        with open(path, "ab", buffering=0) as file:
            file.write(b"x")
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def test_each_block_counts_from_its_own_start_and_ends_with_it(tmp_path):
    file = tmp_path / "f"
    with inject("enospc@write:f#4", tmp_path):
        outcomes = [outcome_of_appending(file)]
        with inject("eio@write:f#2+", tmp_path):
            outcomes += [outcome_of_appending(file) for _ in range(2)]
        outcomes += [outcome_of_appending(file) for _ in range(2)]
    assert outcomes == ["ok", "ok", "EIO", "ENOSPC", "ok"] and file.read_text() == "xxx"


@pytest.mark.parametrize(("outer", "inner"), [("a", "b"), ("a", "a/b"), ("a/b", "a")])
def test_each_rule_keeps_to_its_own_directory(tmp_path, outer, inner):
    for name in (outer, inner):
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
    with inject("enospc@write:f", tmp_path / outer), inject("eio@write:f", tmp_path / inner):
        outcomes = [outcome_of_appending(tmp_path / name / "f") for name in (outer, inner, ".")]
    assert outcomes == ["ENOSPC", "EIO", "ok"]


def test_a_full_disk_in_one_directory_leaves_room_in_the_other(tmp_path):
    full, other = tmp_path / "full", tmp_path / "other"
    full.mkdir()
    other.mkdir()
    (other / "g").write_text("12345678")
    with inject("disk-full@create:f", full), inject("short-read@read:g", other):
        assert [outcome_of_appending(each / "f") for each in (full, other)] == ["ENOSPC", "ok"]
        assert os.statvfs(full).f_bavail == 0 < os.statvfs(other).f_bavail
        with open(other / "g", "rb", buffering=0) as file:
            assert file.read(8) == b"1234"


def test_an_inner_rule_that_never_fires_is_inconclusive_and_leaves_the_outer_armed(tmp_path):
    with inject("enospc@write:f", tmp_path):
        with pytest.raises(Inconclusive, match="eio@write:g never fired"), inject("eio@write:g", tmp_path):
            pass
        assert outcome_of_appending(tmp_path / "f") == "ENOSPC"


def test_blocks_nest_on_the_fake_disk(fake_disk, tmp_path):
    def error_of(name):
        try:
            os.write(os.open(tmp_path / name, os.O_WRONLY | os.O_CREAT), b"x")
        except OSError as error:
            return error.errno
        return 0

    with fake_disk.inject("enospc@write:**#3+", tmp_path):
        assert error_of("a") == 0
        with fake_disk.inject("eio@write:b#1", tmp_path / "sub"):
            assert [error_of("sub/b"), error_of("b")] == [errno.EIO, errno.ENOSPC]
        assert error_of("sub/b") == errno.ENOSPC
        with pytest.raises(ValueError, match="an inner block"), fake_disk.inject("eio@write:b", tmp_path.parent):
            pass

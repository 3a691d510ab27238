"""A patched directory is the same as one that is built anew, whatever has happened in it meanwhile."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chaoskit.interpose.records import file_id
from chaoskit.system import disk
from chaoskit.system.mirror import Mirror
from tests.crash.traces import trace_of

SETUP = "mkdir d; seq 3000 > a; seq 2000 > d/b; ln -s a link"
FILES = st.sampled_from(["a", "d/b"])
CHANGES = st.one_of(
    st.tuples(st.just("write"), FILES, st.sampled_from([0, 5000, 20000]), st.sampled_from([b"x", b"y" * 5000])),
    st.tuples(st.just("truncate"), FILES, st.sampled_from([0, 100, 8192, 30000])),
    st.tuples(st.just("chmod"), FILES, st.sampled_from([0o400, 0o755])),
)
LAST_CHANGE = st.sampled_from([("sync",), ("unlink", "a"), ("rename", "a", "d/b"), ("link", "a", "c"), ("mkdir", "e")])
VANDALS = st.sampled_from(
    [
        "true",
        "printf Z | dd of=a conv=notrunc",
        "cp -p a t; printf Z | dd of=a conv=notrunc; touch -r t a; rm t",
        "ln d/b ../kept; printf Z >> ../kept; rm ../kept",
        "mv d e2; ln -s e2 d",
        "rm -r d; mkfifo d/p p",
        "chmod 0 d a",
        "touch -h -d 2001-01-01 a d link",
    ]
)


@pytest.mark.parametrize("home", [None, "/dev/shm"])
@settings(max_examples=30)
@given(st.lists(st.tuples(st.lists(CHANGES, max_size=3), LAST_CHANGE, VANDALS), min_size=2, max_size=4))
def test_each_state_is_exactly_what_the_directory_holds(home, rounds):
    root = Path(tempfile.mkdtemp(dir=home))
    try:
        (root / "initial").mkdir()
        subprocess.run(SETUP, shell=True, cwd=root / "initial", check=True)
        initial, _ = disk.scan(root / "initial")
        mirror = Mirror(root / "data")
        for changes, last_change, vandal in rounds:
            tree = trace_of([*changes, last_change], initial=initial).final
            nodes = mirror.fill(tree)
            assert disk.scan(mirror.directory)[0].digest() == tree.digest()
            for path, node in tree.walk():
                assert tree.attributes_of(node).time_ns in (None, (mirror.directory / path).lstat().st_mtime_ns)
            assert sorted(os.listdir(mirror.directory)) == sorted(path for path, _ in tree.walk() if "/" not in path)
            assert all(nodes[file_id((mirror.directory / path).lstat())] == node for path, node in tree.walk())
            subprocess.run(vandal, shell=True, cwd=mirror.directory, capture_output=True)
    finally:
        disk.remove(root)


@pytest.mark.parametrize("written", [b"x" * 8192, bytes(8192)], ids=["data", "zeros"])
def test_a_patched_file_has_the_holes_of_one_that_is_built_anew(tmp_path, written):
    (tmp_path / "initial").mkdir()
    subprocess.run("seq 2000 > a; truncate -s 1M a", shell=True, cwd=tmp_path / "initial", check=True)
    initial, _ = disk.scan(tmp_path / "initial")
    filled = trace_of([("write", "a", 0, b"y"), ("write", "a", 1 << 19, written)], initial=initial).final
    mirror = Mirror(tmp_path / "data")
    for tree, has_later_data in ((initial, False), (filled, True), (initial, False)):
        mirror.fill(tree)
        found = disk.scan(mirror.directory)[0]
        assert found.digest() == tree.digest()
        assert (128 in dict(found.file_at("a").blocks())) == has_later_data


def test_a_tree_deeper_than_the_stack_and_the_longest_path_is_removed(tmp_path):
    fd = os.open(tmp_path, os.O_RDONLY)
    for _ in range(2500):
        os.mkdir("d", dir_fd=fd)
        fd, outer = os.open("d", os.O_RDONLY, dir_fd=fd), fd
        os.close(outer)
    os.close(fd)
    disk.remove(tmp_path / "d")
    assert not list(tmp_path.iterdir())

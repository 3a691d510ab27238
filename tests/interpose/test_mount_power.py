"""The faults that change the disk of a live mount: power loss, a lost sync and damage."""

import errno
import fcntl
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import real_kernel

from chaoskit.core.errors import UsageError
from chaoskit.core.result import Model
from chaoskit.core.schedule import CLEAN
from chaoskit.crash.moments import Moment, unsynced_at
from chaoskit.interpose.interposers import INTERPOSERS
from chaoskit.system import disk, mounting

pytestmark = pytest.mark.fuse

RANDOM_OPERATIONS = str(Path(real_kernel.__file__).with_name("random_operations.py"))
SEQUENCES = 12
FILES = "mkdir d; yes o | head -c 5000 > a; yes p | head -c 9000 > d/b"


@pytest.fixture
def mount(mounted):
    return mounted()[2]


def shell(directory, script):
    subprocess.run(script, shell=True, cwd=directory, check=True)


def arm(mount, *rules, seed=None):
    return mounting.tell(mount, "arm", rules, seed)


def files_in(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def fails_with_eio(work, *arguments):
    with pytest.raises(OSError) as raised:
        work(*arguments)
    assert raised.value.errno == errno.EIO


@pytest.mark.parametrize("interposer", [INTERPOSERS["syscall"]])
def test_it_leaves_the_states_of_the_model_that_check_uses(mounted, system, monkeypatch):
    monkeypatch.setattr(real_kernel, "SET_TIMES_END_NS", 0)  # A mount never takes back the time of a write.
    _, real, mount = mounted()
    partly_lost = 0
    for seed in range(SEQUENCES):
        command = [sys.executable, "-IS", RANDOM_OPERATIONS, str(seed)]
        trace = system(command, FILES).run(CLEAN).trace
        unsynced = unsynced_at(trace, Model("linux"), Moment(len(trace.ops)))
        left = []
        for choice in (None, seed):
            directory = real / f"{seed}-{choice}"
            directory.mkdir()
            shell(directory, FILES)
            subprocess.run(command, cwd=mount / directory.name, check=True)
            arm(mount, "power-loss", seed=choice)
            left.append(disk.load(directory)[0])
            assert real_kernel.is_allowed(trace, left[-1]), f"{directory.name}\n{real_kernel.describe(trace, left[-1])}"
        all_lost = unsynced.tree(unsynced.with_consequences(unsynced.changes))
        assert not all_lost.differences(left[0]), f"{seed}\n{real_kernel.describe(trace, left[0])}"
        partly_lost += bool(all_lost.differences(left[1]) and trace.final.differences(left[1]))
    assert partly_lost > SEQUENCES / 4


def test_a_rename_and_an_unlink_are_lost_too(mount):
    shell(mount, "echo old > f; echo kept > g; sync f g .; echo new > t; sync t; mv t f; rm g")
    assert "2 of 2 unsynced operations" in arm(mount, "power-loss").events[0]
    assert files_in(mount) == {"f": "old\n", "g": "kept\n", "t": "new\n"}


def test_a_time_that_was_set_and_synced_stays_when_the_data_is_lost(mount):
    shell(mount, "echo old > f; sync f .; echo new 1<> f; touch -d @7 f; : > later; sync .")
    arm(mount, "power-loss")
    assert files_in(mount)["f"] == "old\n" and (mount / "f").stat().st_mtime == 7


def test_what_was_open_gets_eio_and_holds_no_lock(mount):
    shell(mount, "echo old > f; sync f .")
    fd, directory = os.open(mount / "f", os.O_RDWR), os.open(mount, os.O_RDONLY)
    fcntl.flock(fd, fcntl.LOCK_EX)
    os.pwrite(fd, b"new", 0)
    assert os.pread(fd, 9, 0) == b"new\n"
    arm(mount, "power-loss")
    for call in ((os.pread, fd, 9, 0), (os.write, fd, b"x"), (os.fsync, fd), (os.fsync, directory), (os.close, fd)):
        fails_with_eio(*call)
    os.close(directory)
    with open(mount / "f") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert file.read() == "old\n"


def test_at_a_point_it_strikes_there(mount):
    shell(mount, "echo old > f; sync f .")
    arm(mount, "power-loss@rename:f#2")
    shell(mount, "echo 1 > t; sync t; mv t f; sync .; echo 2 > t")
    fails_with_eio(os.rename, mount / "t", mount / "f")
    assert files_in(mount) == {"f": "1\n"}
    assert mounting.tell(mount, "list").firings == {"power-loss@rename:f#2": 1}


def test_a_paused_sync_is_never_made(mount):
    shell(mount, ": > f; sync f .; echo new >> f")
    arm(mount, "pause@fsync:f#1")
    with ThreadPoolExecutor() as pool:
        syncing = pool.submit(subprocess.run, ["sync", mount / "f"], capture_output=True)
        while not any(mounting.tell(mount, "list").firings.values()):
            assert not syncing.done()
        arm(mount, "power-loss")
        assert syncing.result().returncode == 1
    assert files_in(mount) == {"f": ""}


@pytest.mark.parametrize(("fault", "left"), [("eio", "new\n"), ("fsync-loss", "old\n")])
def test_only_after_a_lost_sync_does_a_second_one_save_nothing(mount, fault, left):
    shell(mount, "echo old > f; sync f .")
    arm(mount, f"{fault}@fsync:f#1")
    shell(mount, "echo new 1<> f; ! sync f 2>&- && sync f && grep -q new f")
    arm(mount, "power-loss")
    assert files_in(mount) == {"f": left}


@pytest.mark.parametrize(
    ("damage", "left"),
    [
        ("corrupt:flip@byte:f#0", {"f": "oew\n"}),
        ("corrupt:zero@byte:f#0", {"f": "\0" * 4}),
        ("corrupt:stale@byte:f#0", {"f": "old\n"}),
        ("corrupt:cut@byte:f#2", {"f": "ne"}),
        ("corrupt:cut@name:f", {}),
    ],
)
def test_damage_shows_at_once_and_outlasts_a_power_loss(mount, damage, left):
    shell(mount, "echo old > f; echo new 1<> f; sync f .; cat f > /dev/null")
    assert len(arm(mount, damage).events) == 1 and files_in(mount) == left
    arm(mount, "power-loss")
    assert files_in(mount) == left


def test_damage_at_a_point_strikes_the_bytes_of_that_call(mount):
    arm(mount, "corrupt:flip@write:f#2")
    shell(mount, "printf aaaa > f; printf b >> f; printf dddd >> f")
    assert files_in(mount) == {"f": "aaaacdddd"}


def test_damage_follows_no_symlink_out_of_the_mount(user, mount):
    own = user.write("own", "mine")
    (mount / "link").symlink_to(own)
    (mount / "up").symlink_to(user.home)
    for damage in ("corrupt", "corrupt:flip@byte:link#0", "corrupt:cut@name:up/own", "corrupt:zero@byte:**#0"):
        with pytest.raises(UsageError, match="no file"):
            arm(mount, damage)
    assert own.read_text() == "mine"

"""`Check`, `inject` and the fake disk, as a user's own test calls them."""

import contextlib
import errno
import json
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading

import pyfakefs.helpers
import pytest

import chaoskit
from chaoskit import Check, Inconclusive, Violation


def start(directory):
    (directory / "f.json").write_text("1")


def load(directory):
    return json.loads((directory / "f.json").read_text())


def in_place(directory):
    with open(directory / "f.json", "wb", buffering=0) as file:  # a buffered file would try again as it closes
        file.write(b"2")


def saver(*, flush=True, sync_directory=True):
    def save(directory):
        with tempfile.NamedTemporaryFile("w", dir=directory, delete=False) as file:
            json.dump(2, file)
            if flush:
                file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, directory / "f.json")
        if sync_directory:
            os.fsync(os.open(directory, os.O_RDONLY))

    return save


@pytest.mark.parametrize("oracle", [{}, {"observe": load}, {"verify": lambda directory: load(directory) in (1, 2)}])
def test_a_careful_save_passes(run, oracle):
    report = run(Check(saver(), setup=start, **oracle))
    assert report.verdict == "pass" and {"kill", "power-loss"} < {trial.fault for trial in report.trials}


@pytest.mark.parametrize(
    ("save", "fault", "cause"),
    [
        (in_place, "kill", "overwrite-in-place"),
        (in_place, "enospc", "overwrite-in-place"),
        (saver(flush=False), "power-loss", "rename-before-sync"),
        (saver(sync_directory=False), "power-loss", "directory-not-synced"),
    ],
)
def test_a_careless_save_is_found_with_its_call_site(run, save, fault, cause):
    with pytest.raises(
        Violation, match=rf"(?s)\({cause}\)\n  where:  test_checks.py:\d+ in \w+\n.*check\.run\('{fault}@"
    ):
        run(Check(save, setup=start, observe=load, faults=[fault]))


def test_a_verifier_rejects_by_a_false_value(run):
    check = Check(in_place, setup=start, verify=lambda directory: (directory / "f.json").read_text())
    run(check, "kill@truncate:f.json#1")
    with pytest.raises(Violation, match="rejected"):
        run(check, "kill@write:f.json#1")
    with pytest.raises(Inconclusive, match="never fired"):
        run(check, "kill@write:f.json#2")


def test_printed_acknowledgements_count(run):
    def append(directory):
        for number in range(2):
            with open(directory / "f.json", "a") as file:
                file.write("1")
            print("saved", number)

    with pytest.raises(Violation, match=r'(?s)"saved 0" +<- acknowledged here.*ack-before-sync'):
        run(Check(append, setup=start, observe=load, ack="saved", faults=["power-loss"]))


def test_the_standard_library_works_on_either_disk(run):
    def rearrange(directory):
        (directory / "a/b").mkdir(parents=True)
        shutil.copy(directory / "f.json", directory / "a/b/copy")
        os.link(directory / "f.json", "hard")
        (directory / "soft").symlink_to("hard")
        with open("soft", "r+b") as file:
            os.pwrite(file.fileno(), pickle.dumps(3), 5)
            file.truncate(7)
            assert file.read(2) == b"1\0"
        (directory / "a").rename(directory / "c")
        shutil.rmtree(directory / "c")

    with pytest.raises(Violation, match=r"(?s)link +f.json -> hard.*symlink +soft"):
        run(Check(rearrange, setup=start, faults=["kill"]))


def test_a_file_is_opened_relative_to_a_directory_descriptor_on_either_disk(run):
    def save(directory):
        os.mkdir("sub")
        directory_fd = os.open("sub", os.O_RDONLY)
        os.write(os.open("new", os.O_CREAT | os.O_WRONLY, dir_fd=directory_fd), b"x")

    with pytest.raises(Violation, match="kill@write:sub/new#1"):
        run(Check(save, setup=start), "kill@write:sub/new#1")


def test_a_function_that_does_nothing_is_no_pass(run):
    with pytest.raises(Inconclusive, match="changed nothing"):
        run(Check(lambda directory: None))


@pytest.mark.parametrize(
    ("unseen", "name"),
    [(lambda d: sqlite3.connect(d / "db"), "sqlite3"), (lambda d: subprocess.run(["true"]), "another process")],
)
def test_the_fake_disk_refuses_what_it_cannot_see_even_if_that_is_swallowed(fake_disk, unseen, name):
    def save(directory):
        saver()(directory)
        try:
            unseen(directory)
        except Exception:
            return

    with pytest.raises(Inconclusive, match=name):
        fake_disk.run(Check(save, setup=start))


def test_the_fake_disk_injects_around_a_block(fake_disk):
    os.mkdir("/data")
    with fake_disk.inject("enospc@write:f", "/data"), pytest.raises(OSError) as raised, open("/data/f", "w") as file:
        file.write("x")
    assert raised.value.errno == errno.ENOSPC and os.path.getsize("/data/f") == 0


def test_functions_are_forked_and_not_started_anew(tmp_path):
    known_only_here = object()
    Check(lambda directory: (directory / "f").write_text(repr(known_only_here)), faults=["kill"]).run("kill@create:f#1")


def test_a_command_is_checked_too():
    with pytest.raises(Violation, match="overwrite-in-place"):
        Check(["sh", "-c", "echo 2 > f.json"], setup=start, observe="cat f.json", interposer="preload").run()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"faults": "kil"}, "kil"), ({"model": "ext4"}, "model"), ({"interposer": "preload"}, "Python function")],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Check(in_place, **options).run()


def test_a_rule_holds_around_a_block_for_c_code_threads_and_children(tmp_path):
    database = sqlite3.connect(tmp_path / "db")
    with chaoskit.inject("enospc@write:**", tmp_path):
        with pytest.raises(sqlite3.OperationalError, match="full"):
            database.execute("create table t(a)")
        assert subprocess.run(["sh", "-c", "echo x > f"], cwd=tmp_path).returncode
        (thread := threading.Thread(target=pytest.raises, args=(OSError, (tmp_path / "g").write_text, "x"))).start()
        thread.join()
    database.execute("create table t(a)")
    assert [(tmp_path / name).read_text() for name in "fg"] == ["", ""]


def test_a_rule_that_never_fires_around_a_block_is_inconclusive(tmp_path):
    with pytest.raises(Inconclusive, match="never fired"), chaoskit.inject("eio@write:other", tmp_path):
        (tmp_path / "f").write_text("x")


def test_a_verifier_that_is_async_is_awaited_and_a_generator_is_no_pass():
    async def awaited(directory):
        load(directory)

    with pytest.raises(Violation):
        Check(in_place, setup=start, verify=awaited, faults=["kill"]).run()
    with pytest.raises(Inconclusive, match="generator"):
        Check(in_place, setup=start, verify=lambda directory: (yield), faults=["kill"]).run()


def test_tmp_path_is_on_the_fake_disk_too(fake_disk, tmp_path):
    with fake_disk.inject("eio@create:f", tmp_path), pytest.raises(OSError, match="Input/output"):
        (tmp_path / "f").write_text("x")


def test_a_read_only_directory_does_not_outlast_its_trial_on_the_fake_disk(fake_disk, request):
    def save(directory):
        snapshot = directory / "snapshot"
        snapshot.mkdir(exist_ok=True)
        snapshot.chmod(0o755)
        fd = os.open(snapshot / "f", os.O_WRONLY | os.O_CREAT)
        with contextlib.suppress(OSError):
            os.write(fd, b"new")
        snapshot.chmod(0o555)

    request.addfinalizer(pyfakefs.helpers.reset_ids)
    pyfakefs.helpers.set_uid(1000)  # Modes don't bind root.
    with pytest.raises(Violation, match="eio@write:snapshot/f#1"):
        fake_disk.run(Check(save, faults=["eio"]))


def test_the_message_of_sys_exit_is_shown(run):
    with pytest.raises(Inconclusive, match="no index"):
        run(Check(saver(), setup=start, verify=lambda directory: sys.exit("no index")))

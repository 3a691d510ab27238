"""The reference store passes its whole matrix, and a run that checks nothing does not pass."""

import re

import pytest

pytestmark = pytest.mark.slow

FIVE_FAULTS = ("enospc", "pause", "unlink-wal", "stale-lock", "kill")


def test_all_75_cells_fire_and_pass_whatever_pytest_setup_the_user_has(user):
    user.write("conftest.py", "raise SystemExit")
    user.write("pytest.ini", "[pytest]\naddopts = -k nothing")
    user.env["PYTEST_ADDOPTS"] = "--collect-only"
    done = user("run")
    cells = [trial for trial in done.report["trials"] if trial["phase"] and trial["fault"] in FIVE_FAULTS]
    assert done.status == 0, done.out
    assert len({(cell["fault"], cell["phase"]) for cell in cells}) == len(cells) == 75
    assert all(trial["fired"] and trial["verdict"] == "pass" for trial in done.report["trials"])
    assert re.search(r"rename-current .* n/a", done.out)


def test_the_store_survives_a_crash_during_recovery(user):
    done = user("run", "--faults=power-loss", "--phases=rename-current", "--depth=2", "--states=1", "--model=posix")
    assert done.status == 0


def test_a_phase_that_never_comes_is_no_pass(user):
    done = user("run", "--mutant", "current-in-place", "--faults", "kill,pause", "--phases", "rename-current")
    assert done.status == 3 and not any(trial["fired"] for trial in done.report["trials"])


@pytest.mark.parametrize(
    "words", [("--faults=short-write", "--phases=rename-current"), ("--faults=kill", "--budget=0.01")]
)
def test_a_run_without_trials_is_inconclusive(user, words):
    done = user("run", *words)
    assert done.status == 3 and "nothing was checked" in done.out


@pytest.mark.parametrize("name", ["preload", pytest.param("fuse", marks=pytest.mark.fuse)])
def test_the_other_interposers_fire_the_five_faults_and_catch_a_mutant(user, name):
    words = ("run", "--interposer", name, "--faults", ",".join(FIVE_FAULTS), "--phases")
    done = user(*words, "rename-current,confirm-current")
    assert done.status == 0 and len(done.report["trials"]) == 10
    assert list(user(*words, "fsync-blob", "--mutant", "trust-nlink").findings) == ["unlink-wal@fsync-blob"]

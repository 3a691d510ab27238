"""Generated work finds a user's bugs, tells each as a short story, and spares an older target what it can't do."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

LOG_STORE = (Path(__file__).parent / "log_store.py").read_text()


@pytest.fixture
def run(user):
    user.write("mine.py", LOG_STORE)
    return lambda *words: user("run", "--target", "mine.py", *words)


def operations_in(finding):
    return len([line for line in finding["story"] if not line.startswith("--")])


# This clock leaps four hours as each round ends, so the speed of the machine does not decide how many fit.
ON_A_LEAPING_CLOCK = """
import time
from chaoskit.cli.main import main
from chaoskit.targets import exploring

rounds, attempt = [], exploring.Attempt
exploring.Attempt = lambda **parts: rounds.append(parts) or attempt(**parts)
time.time = lambda real=time.time: real() + 4 * 3600 * len(rounds)
time.monotonic = lambda real=time.monotonic: real() + 4 * 3600 * len(rounds)
main()
"""


def test_a_safe_store_passes_for_as_long_as_it_is_given(user):
    user.write("mine.py", LOG_STORE)
    words = ("run", "--target=mine.py", "--scenarios=explore", "--budget=10h", "--seed=3", "-j1", "--json=report.json")
    command = [sys.executable, "-c", ON_A_LEAPING_CLOCK, *words]
    done = subprocess.run(command, cwd=user.home, env=user.env, capture_output=True, text=True)
    assert done.returncode == 0 and "explored: 3 of 3 rounds passed" in done.stdout, done.stdout + done.stderr
    trials = json.loads((user.home / "report.json").read_text())["trials"]
    assert {trial["id"] for trial in trials} == {"explore:3000001", "explore:3000002", "explore:3000003"}


def test_a_batch_that_tears_only_when_it_is_wide_is_caught_at_the_width_that_the_target_takes(run, user):
    limit = "    def write_batch(self, changes):\n        assert len(changes) <= 128, 'too many'\n"
    user.write("mine.py", LOG_STORE.replace("    def write_batch(self, changes):\n", limit))
    done = run("--mutant", "batch-in-pieces-of-6", "--scenarios", "explore:5")
    finding = done.findings["explore:5"]
    assert finding["kind"] == "torn-batch" and "'w7' holds nothing" in finding["detail"]
    assert "and 4 more" in finding["story"][0]
    assert list(done.report["not_applicable"]) == ["batches of 1100 keys"]


# Each mistake is found by the quick profile. One of its rounds is enough here.
@pytest.mark.parametrize(
    ("mutant", "seed", "kind"),
    [
        ("empty-means-deleted", 9, "lost-write"),
        ("trusts-the-page-cache", 3, "recovery-undone"),
        ("shows-before-sync", 5, "seen-value-lost"),
        ("keeps-the-torn-tail", 4, "lost-write"),
        ("checkpoint-looks-before-it-locks", 2, "lost-write"),
    ],
)
def test_a_mistake_is_told_in_a_few_operations(run, mutant, seed, kind):
    done = run("--mutant", mutant, "--scenarios", f"explore:{seed}")
    shrunk = [finding for finding in done.findings.values() if finding["kind"] == kind and finding.get("shrunk")]
    assert min(map(operations_in, shrunk), default=99) <= 4, done.out


@pytest.mark.parametrize(
    ("mutant", "fault", "kind"),
    [
        ("first-value-wins", "kill", "lost-write"),
        ("checkpoint-keeps-only-the-log", "pause", "lost-write"),
        ("delete-not-synced", "power-loss", "deleted-key-revived"),
        ("batch-in-pieces", "power-loss", "torn-batch"),
    ],
)
def test_the_cells_have_overwrites_deletes_and_batches(run, mutant, fault, kind):
    narrowing = ["--states=1"] if fault == "power-loss" else ["--phases=publish"]
    done = run("--mutant", mutant, "--faults", fault, *narrowing)
    assert kind in {finding["kind"] for finding in done.findings.values()}


def test_a_story_is_replayed_from_the_report_and_no_longer_fails_once_the_bug_is_mended(run, user, other_user):
    done = run("--mutant", "delete-not-synced", "--scenarios", "explore:13")
    story = "\n".join(f"    {line}" for line in done.findings["explore:13"]["story"])
    assert story in done.out and shlex.split(re.search("again: (.*)", done.out)[1])[-1] == "explore:13"
    words = ("repro", "--from", str(user.home / "report.json"), "--yes", "explore:13")
    again = other_user(*words)
    assert again.status == 1 and story in again.out and (other_user.kept(again) / "log").exists()
    user.write("mine.py", LOG_STORE.replace('sync=self.mutant != "delete-not-synced"', "sync=True"))
    assert "does not recur" in other_user(*words).out


WRITE_ONCE = """
import sqlite3
from chaoskit import Target

class Rows(Target):
    setup = "create table if not exists rows (key KEY, value check (length(value) between 1 and 6000))"

    def connect(self):
        self.database = sqlite3.connect(self.directory / "db", isolation_level=None)
        self.database.execute("pragma synchronous = extra")
        self.database.execute(self.setup)

    def delete(self):
        raise SystemExit("this helper is no hook")

    def write(self, key, value):
        self.database.execute("insert into rows values (?, ?)", (key, value))

    def read_all(self):
        return self.database.execute("select * from rows").fetchall()
"""


@pytest.mark.parametrize("key", ["", "primary key"])
def test_a_target_that_takes_each_key_once_still_passes_and_is_told_what_it_is_spared(user, key):
    user.write("mine.py", WRITE_ONCE.replace("KEY", key))
    done = user("run", "--target", "mine.py", "--scenarios", "explore:1,explore:2", "--faults", "kill")
    assert done.status == 0, done.out
    assert {"overwrites", "deletes", "batches", "empty values", "large values"} == set(done.report["not_applicable"])


SETUP = """
    def setup(self):
        print(self.mutant, file=open(COUNTER, "a"))
        self.save("snapshot", b'{"schema": "1"}')
"""


def test_setup_runs_once_and_what_it_stores_must_survive(user, tmp_path):
    user.write("mine.py", LOG_STORE + SETUP.replace("COUNTER", "self.directory / 'count'"))
    user.write(
        "test_mine.py",
        """
        import time
        def test_one(case):
            directory = case.new_store()
            case.measure(made=(directory / "count").stat().st_mtime_ns)
            case.program(["true"], directory).kill()
        test_two = test_one
        """,
    )
    done = user(
        "run", "--target=mine.py", "--cases=test_mine.py", "--scenarios=cases,explore:1,kill-during-save", "-j2"
    )
    assert done.status == 0, done.out
    assert len({trial["measures"]["made"] for trial in done.report["trials"] if trial["id"].startswith("case:")}) == 1
    forgetful = (user.home / "mine.py").read_text().replace("if key in self.rows}", "if key != 'schema'}")
    user.write("mine.py", forgetful)
    done = user("run", "--target=mine.py", "--faults=pause", "--phases=publish")
    assert "'schema' holds nothing" in done.out


def test_a_setup_that_fails_is_quoted(user):
    user.write("mine.py", LOG_STORE + SETUP.replace("COUNTER", "'no/such/file'"))
    done = user("run", "--target=mine.py")
    assert done.status == 3 and "setup fails" in done.out and "no/such/file" in done.out


@pytest.mark.parametrize(("target", "package"), [("redis", "redis-server"), ("etcd", "etcd-server")])
def test_a_missing_program_gets_its_install_command(user, target, package):
    user.env["PATH"] = user.env["PATH"].partition(":")[0]
    done = user("run", "--target", target)
    assert done.status == 2 and f"apt install {package}" in done.err


def test_a_round_that_is_only_long_is_no_hang(user):
    # Each of the dozens of starts is quick enough, but together they take longer than the round may.
    slow = LOG_STORE.replace("def connect(self):", "def connect(self):\n        __import__('time').sleep(0.3)")
    user.write("mine.py", slow)
    done = user("run", "--target=mine.py", "--scenarios=explore:2", "--timeout=2")
    assert done.status == 3 and "the round needs more than 4 s. Raise --timeout." in done.out

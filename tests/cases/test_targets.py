"""The general scripts work on the bundled targets, and on a user's own."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[2] / "docs/targets.md").read_text()
LMDB = re.search(r"```python target\n(.*?)```", MANUAL, re.DOTALL)[1]


real_stores = pytest.mark.needs("redis-server", "etcd", "psql")


@real_stores
@pytest.mark.parametrize("target", ["sqlite", "redis", "etcd", "postgres", "rocksdb"])
def test_a_real_store_survives_its_phases(user, target):
    phases = user("list", "phases", "--target", target).out.split()
    faults = ["kill", "power-loss"] if target == "postgres" else ["kill", "enospc", "power-loss"]
    done = user("run", "--target", target, "--faults", ",".join(faults), "--phases", ",".join(phases), "--states=1")
    assert len(done.report["trials"]) == len(faults) * len(phases)
    assert all(trial["fired"] for trial in done.report["trials"])
    assert list(done.findings) == (["enospc@sync-directory"] if target == "redis" else [])


# The store with its safe settings passes at these phases, as the test above shows. Without a phase, the
# power is cut everywhere, and only a lost write counts.
UNSAFE_SETTINGS = {
    "sqlite": {"synchronous-normal": None, "synchronous-off": "write-database"},
    "redis": {"appendfsync-no": "create-next-log", "appendfsync-everysec": None},
    "etcd": {"unsafe-no-fsync": "sync-copy"},
    "postgres": {
        "fsync-off": "write-control",
        "synchronous-commit-off": "write-commit-log",
        "full-page-writes-off": "write-table",
        "unlogged-table": "write-commit-log",
    },
    "rocksdb": {"sync-false": "create-next-log", "disable-wal": "write-table"},
}


@real_stores
@pytest.mark.parametrize(
    ("target", "mutant"), [(each, name) for each in UNSAFE_SETTINGS for name in UNSAFE_SETTINGS[each]]
)
def test_each_unsafe_setting_is_caught(user, target, mutant):
    assert user("list", "mutants", "--target", target).out.split() == list(UNSAFE_SETTINGS[target])
    phase = UNSAFE_SETTINGS[target][mutant]
    narrowing = ["--phases", phase] if phase else []
    done = user("run", "--target", target, "--mutant", mutant, "--faults=power-loss", "--states=1", *narrowing)
    assert done.status == 1 and (phase or "acknowledged write lost" in done.out)


@real_stores
@pytest.mark.parametrize("target", ["etcd", "postgres", "rocksdb"])
def test_a_real_store_passes_a_round(user, target):
    done = user("run", "--target", target, "--scenarios", "explore:5")
    assert done.status == 0 and not done.report.get("watched"), done.out


def test_sqlite_takes_back_what_a_recovery_has_found(user):
    finding = user("run", "--target", "sqlite", "--scenarios", "explore:3").findings["explore:3"]
    assert finding["kind"] == "recovery-undone" and finding["fix"].startswith("fsync store.db-wal")


def test_the_target_in_the_docs_runs_and_its_finding_needs_only_the_report(user, other_user):
    target = user.write("mine.py", LMDB)
    assert "Phase('write-data-mdb', 'write', 'data.mdb')" in user("trace", "--target", "mine.py").out
    done = user("run", "--target", "mine.py", "--phases", "sync-pages")
    assert done.status == 0 and "n/a  unlink-wal: the target does not declare `wal`" in done.out
    done = user("run", "--target", "mine.py", "--mutant", "no-sync", "--faults", "power-loss", "--states", "1")
    target.unlink()
    words = ("repro", "--from", str(user.home / "report.json"), next(iter(done.findings)))
    assert other_user(*words).status == 2 and other_user(*words, "--yes").status == 1


@pytest.mark.parametrize(
    ("source", "status", "message"),
    [
        ("x = (", 2, "SyntaxError"),
        ("import nothing_such", 2, "line 1: ModuleNotFoundError"),
        ("", 2, "one subclass of chaoskit.Target"),
        (LMDB.replace("def read_all", "def read_everything"), 2, "must define read_all"),
        (LMDB.replace('"fdatasync"', '"fdatasink"'), 2, "Did you mean 'fdatasync'"),
        (LMDB.replace("transaction.put", "transaction.putt"), 3, "putt"),
        (
            LMDB.replace("transaction.put(key.encode(), value.encode())", "transaction.put(b'k', b'v')"),
            3,
            "never written",
        ),
        (LMDB + "\n    def read_all(self):\n        return {'key': 1}\n", 3, "keys and values as str"),
    ],
    ids=["syntax", "import", "no-class", "no-method", "bad-phase", "write-raises", "loses-writes", "not-text"],
)
def test_a_wrong_target_is_told_what_is_wrong(user, source, status, message):
    user.write("mine.py", source)
    done = user("run", "--target", "mine.py", "--faults", "kill")
    assert done.status == status and message in done.out + done.err


def test_the_history_of_the_stress_is_judged_again(user):
    user.write("mine.py", LMDB.replace("transaction.put", "key == 'w0-1' or transaction.put"))
    assert user("run", "--scenarios", "stress", "--target", "mine.py").status == 1
    judged = user("judge", "report.json")
    assert judged.status == 1 and "lost 1," in judged.out


def test_a_lock_pattern_that_matches_nothing_is_no_pass(user):
    user.write("mine.py", LMDB.replace('"lock.mdb"', '"lokc.mdb"'))
    done = user("run", "--target", "mine.py", "--faults", "stale-lock,pause")
    assert done.status == 3 and "stale-lock applied at no phase" in done.out


# This store keeps a log, and folds it into its file whenever it is opened. SAVE says how the file is replaced.
FOLDING = """
import json, os

from chaoskit import Phase, Target


class Folding(Target):
    phases = [Phase("append", "write", "log")]

    def connect(self):
        os.chdir(self.directory)
        self.log = open("log", "ab+", 0)
        self.log.seek(0)
        self.entries = json.load(open("file")) if os.path.exists("file") else {}
        self.entries |= [json.loads(line) for line in self.log if line.endswith(b"\\n")]
        with open(SAVE, "w") as file:
            json.dump(self.entries, file)
            file.flush()
            os.fsync(file.fileno())
        os.rename(SAVE, "file")
        os.fsync(os.open(".", os.O_RDONLY))
        self.log.truncate(0)

    def write(self, key, value):
        self.log.write(json.dumps([key, value]).encode() + b"\\n")
        os.fsync(self.log.fileno())
        self.entries[key] = value

    def read_all(self):
        return self.entries
"""


def test_a_second_fault_strikes_the_recovery_of_a_users_target(user):
    words = ("run", "--target", "mine.py", "--faults", "kill", "--phases", "append", "--depth", "2")
    user.write("mine.py", FOLDING.replace("SAVE", "'t'"))
    assert user(*words).status == 0
    user.write("mine.py", FOLDING.replace("SAVE", "'file'"))
    done = user(*words)
    assert {trial["id"]: trial["verdict"] for trial in done.report["trials"]} == {
        "kill@append": "pass",
        "kill@append then kill@write:file#1": "violation",
    }
    assert user("repro", *done.findings).status == 1


@pytest.mark.needs("redis-server")
def test_damage_to_a_servers_files_is_refused_or_found(user):
    done = user("run", "--target", "redis", "--faults", "corrupt:flip")
    results = {
        (trial["damaged"]["path"].rpartition(".")[2], trial["damaged"]["result"]) for trial in done.report["trials"]
    }
    assert ("aof", "served") in results and {result for file, result in results if file == "rdb"} == {"detected"}
    assert user("repro", next(iter(done.findings))).status == 1

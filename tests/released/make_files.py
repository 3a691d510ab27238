"""Has an installed chaoskit write the files in written/, which the tests beside this script open.

    /path/to/venv-with-0.1.0/bin/python tests/released/make_files.py

written/ is byte for byte what chaoskit 0.1.0 (commit 9b83690) wrote for the small project in project/. It stands
for the files that users already have, so never edit it or write it anew to make a test pass. This script is kept to
show where each file came from, and as a start for the files of a later release.

A report holds the directory in which it was made, so the work is done in /tmp/project, which must not exist.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from chaoskit.refstore import Store

HERE = Path(__file__).resolve().parent
WORK = Path("/tmp/project")
OUT = WORK / "written"
RUNS = WORK / ".chaoskit/runs"
CHAOSKIT = str(Path(sys.executable).with_name("chaoskit"))


def chaoskit(arguments, status):
    done = subprocess.run([CHAOSKIT, *shlex.split(arguments)])
    assert done.returncode == status, arguments


def write_checks():
    unsynced = "--copy note --faults kill,enospc,power-loss -- sh unsynced.sh"
    chaoskit(f"check --json written/check.json {unsynced}", 1)
    # The run record is kept under its own name. Its directory, .chaoskit/runs, is one that git ignores.
    shutil.copytree(RUNS, OUT / "runs")
    for shard in (1, 2):
        chaoskit(f"check --shard {shard}/2 --json written/shard-{shard}.json {unsynced}", 1)
    journal = "--copy note --copy journal.sh --observe 'sh journal.sh recover && cat note' -- sh journal.sh save"
    chaoskit(f"check --json written/check-depth-2.json --depth 2 --faults power-loss {journal}", 1)


def write_runs():
    narrowed = "--mutant current-in-place --faults kill,power-loss --phases write-blob,write-current"
    chaoskit(f"run --json written/run.json {narrowed}", 1)
    chaoskit("run --json written/run-own-target.json --target lines.py --faults power-loss --phases append", 1)
    chaoskit("run --json written/stress.json --scenarios stress", 0)


def write_interrupted_journal():
    """Interrupts a run once its journal holds the line for the run and those for two trials."""
    phases = "write-blob,fsync-blob,write-manifest,fsync-manifest,write-current,fsync-current"
    arguments = f"run --mutant swallow-enospc --faults enospc --phases {phases} --jobs 1"
    run = subprocess.Popen([CHAOSKIT, *shlex.split(arguments)])
    while not any(path.read_bytes().count(b"\n") >= 3 for path in RUNS.glob("*.journal")):
        assert run.poll() is None
        time.sleep(0.01)
    run.send_signal(signal.SIGINT)
    assert run.wait() == 130
    [journal] = RUNS.glob("*.journal")
    shutil.copy(journal, OUT / "runs")


def write_refused_signoff():
    """There is no chaoskit.toml yet, so this sign-off is bound to the default gates."""
    chaoskit("signoff written/run.json --out written/refused", 1)


def write_suites_and_accepted_signoff():
    """A sign-off accepts only the reports of a clean commit, so the project is put under git first."""
    shutil.copy(HERE / "project/chaoskit.toml", WORK)
    subprocess.run(["git", "init", "--quiet"], check=True)
    subprocess.run(["git", "add", *os.listdir(HERE / "project")], check=True)
    identity = ["-c", "user.name=user", "-c", "user.email=user@example.org"]
    subprocess.run(["git", *identity, "commit", "--quiet", "--message", "Start"], check=True)
    for profile in ("quick", "tuned", "nightly"):
        chaoskit(f"suite {profile} --out reports/{profile}", 0)
        (OUT / profile).mkdir()
        for report in Path("reports", profile).glob("*.json"):
            shutil.copy(report, OUT / profile)
    chaoskit("signoff written/nightly/safe.json --out written/accepted", 0)


def write_store():
    """The checkpoint and the log after it each hold a put, an overwrite, a deletion and a delivery."""
    with Store(OUT / "store", host="example") as store:
        store.put("colour", "red")
        store.put("colour", "green")
        store.put("deleted before the checkpoint", "x")
        store.delete("deleted before the checkpoint")
        store.put("deleted after the checkpoint", "x")
        store.put("size", "small")
        store.deliver([("first delivery", "parcel", "books")])
        store.checkpoint()
        store.put("size", "large")
        store.delete("deleted after the checkpoint")
        store.deliver([("second delivery", "letter", "gr\N{LATIN SMALL LETTER U WITH DIAERESIS}n")])
        store.put("timer-synced", "yes", sync=False)


def main():
    shutil.copytree(HERE / "project", WORK, ignore=shutil.ignore_patterns("chaoskit.toml"))
    os.chdir(WORK)
    OUT.mkdir()
    write_checks()
    write_runs()
    write_interrupted_journal()
    write_refused_signoff()
    write_suites_and_accepted_signoff()
    write_store()
    shutil.copytree(OUT, HERE / "written")
    shutil.rmtree(WORK)


if __name__ == "__main__":
    main()

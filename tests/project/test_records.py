"""Tests the recorded runs under .chaoskit/: their evidence, resuming them, and merging their shards."""

import gzip
import json
import os
import signal
import subprocess
import sys

import pytest

from chaoskit.core import evidence
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Evidence
from chaoskit.project import records
from chaoskit.project.recorded_sweep import RecordedSweep
from chaoskit.sweep.progress import Progress
from chaoskit.system.ports import free_port

pytestmark = pytest.mark.slow

CARELESS = ("--setup", "echo old > f", "--", "sh", "-c", "echo oops >&2; echo new > f")
SUITE = "[checks.c]\ncommand = ['sh', 'main.sh']\nfaults = ['eio']\n"


def verdicts(report):
    return [(trial["id"], trial["verdict"]) for trial in report["trials"]]


def test_a_run_is_recorded_with_its_costs_and_evidence_and_old_ones_go(user):
    user.write("chaoskit.toml", "keep-runs = 2")
    for _ in range(3):
        done = user("check", *CARELESS)
    user("check", "--", "true")
    assert len(list(user.home.glob(".chaoskit/runs/*"))) == 3
    killed = next(trial for trial in done.report["trials"] if trial["id"] == "kill@write:f#1")
    assert min(killed["usage"].values()) > 0 and done.report["provenance"]["fsync_ms"] > 0
    user("check", *CARELESS)
    shown = user("evidence", "kill@write:f#1").out
    assert "killed before this call" in shown and "== stderr\noops" in shown


def test_evidence_is_bounded_both_ways():
    packed = evidence.pack(b"abcdef", 4)
    assert packed.cut and evidence.unpack(packed) == b"cdef"
    for data in (gzip.compress(bytes(100)), gzip.compress(b"x")[:-9], b"junk"):
        with pytest.raises(ValueError, match="evidence is"):
            evidence.unpack(Evidence(data), 99)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_is_completed_without_repeating_a_trial(user, number):
    # The third trial blocks on this pipe, so the signal comes when exactly two trials have finished.
    stuck = user.temporary / "stuck"
    os.mkfifo(stuck)
    tries = user.temporary / "tries"
    script = f"for f in a b; do true > $f || echo $f >> {tries}; done; true > c || ! [ -p {stuck} ] || cat {stuck}"
    words = ("--faults=eio", "-j1", "--verify", "sh verify.sh", "--", "sh", "-c", script)
    verifier = user.write("verify.sh", "test ! -s a")
    with user.start("check", *words) as running, stuck.open("w"):
        running.send_signal(number)
        running.wait()
    stuck.unlink()
    user("doctor")
    assert "UTC: interrupted" in user("report").out
    aside = user.temporary / "aside"
    verifier.rename(aside)
    user.write("verify.sh", "false")
    assert "has changed" in user("check", "--resume").err
    aside.replace(verifier)
    done = user("check", "--resume")
    assert done.status == 0 and len(done.report["trials"]) == 3 and tries.read_text() == "a\nb\n"
    assert user("check", "--resume").status == 2 and not list(user.home.glob(".chaoskit/runs/*.journal"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("part.sh", "echo 2 > f", "part.sh has changed"),
        ("chaoskit.toml", f"{SUITE}seed = 1", "chaoskit.toml says of c"),
    ],
    ids=["script", "settings"],
)
def test_a_run_is_not_resumed_once_what_it_has_opened_or_its_settings_have_changed(user, name, text, message):
    # The script that is changed is named by no word of the command. The first trial blocks on the pipe.
    stuck = user.temporary / "stuck"
    os.mkfifo(stuck)
    user.write("main.sh", '. "${0%main.sh}part.sh"')
    user.write("part.sh", f"true > f || cat {stuck}")
    user.write("chaoskit.toml", SUITE)
    with user.start("suite") as running, stuck.open("w"):
        running.send_signal(signal.SIGINT)
        running.wait()
    user.write(name, text)
    done = user("check", "--resume")
    assert done.status == 2 and message in done.err


def test_an_abandoned_journal_is_readable_before_its_process_ends(tmp_path, monkeypatch):
    class InterruptsOnceATrialIsKept(Progress):
        def advance(self):
            if any(path.read_bytes().count(b"\n") > 2 for path in tmp_path.glob(".chaoskit/runs/*.journal")):
                raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    command = ["sh", "-c", "echo 1 > a; echo 2 > b; echo 3 > c"]
    sweep = RecordedSweep.new(CheckRequest(command=command, origin=str(tmp_path), faults=["eio"], jobs=1))
    # The exception is kept, so that no garbage collection closes the journal in the sweep's stead.
    with pytest.raises(KeyboardInterrupt) as _kept:
        sweep.run(InterruptsOnceATrialIsKept(), keep_runs=1)
    assert [len(run.trials) for run, _ in records.interrupted()] == [sweep.kept_trials]


@pytest.mark.parametrize(
    "words",
    [
        ("check", *CARELESS),
        ("run", "--faults=kill,power-loss", "--phases=write-blob,fsync-blob,rename-current", "--states=1"),
    ],
)
def test_two_shards_merge_into_the_whole_run_and_a_missing_one_is_noticed(user, words):
    whole = user(*words).report
    for number in "12":
        user(words[0], f"--shard={number}/2", *words[1:])
        (user.home / "report.json").rename(user.home / f"{number}.json")
    merged = user("merge", "1.json", "2.json", "--json", "report.json").report
    assert verdicts(merged) == verdicts(whole) and merged["verdict"] == whole["verdict"]
    lone = user("merge", "1.json")
    assert lone.status and "shard 2/2 is missing" in lone.out


def test_a_socket_worker_sends_its_evidence_back(user, other_user):
    with free_port() as port:
        command = [sys.executable, "-um", "execnet.script.socketserver", f"127.0.0.1:{port}"]
        with subprocess.Popen(
            command, cwd=other_user.home, env=other_user.env, stdout=subprocess.PIPE, text=True
        ) as worker:
            try:
                assert any("Accept" in line for line in worker.stdout), "the worker never began to listen"
                options = ("--mutant=trust-nlink", "--faults=unlink-wal", "--phases=fsync-blob", "--scenarios=health")
                done = user("run", "--tx", f"socket=127.0.0.1:{port}", *options)
            finally:
                worker.kill()
        assert done.report, done.err
        assert verdicts(done.report) == [("unlink-wal@fsync-blob", "violation"), ("load:health", "pass")]
        assert "fsync" in user("evidence", "unlink-wal@fsync-blob").out
        assert user("run", "--tx", f"socket=127.0.0.1:{port}", *options).status == 4


def test_the_writing_of_a_run_record_passes_check(user):
    user("check", "--", "true")
    (user.home / "report.json").rename(user.home / "r.json")
    done = user(
        "check", "--copy", "r.json", "--", "sh", "-c", "chaoskit merge r.json; [ $? = 3 ] && ls .chaoskit/runs/*.json"
    )
    assert done.status == 0 and any("rename:.chaoskit/runs/" in trial["id"] for trial in done.report["trials"])


def test_a_newer_or_damaged_report_is_refused_by_every_reader(user):
    whole = json.dumps(user("check", *CARELESS).report)
    for text, message in ((whole[:200], "cannot read"), (whole.replace('"schema": 1', '"schema": 2'), "Upgrade")):
        user.write("r.json", text)
        for command in ("report", "merge", "signoff", "judge"):
            done = user(command, "r.json")
            assert done.status == 2 and message in done.err

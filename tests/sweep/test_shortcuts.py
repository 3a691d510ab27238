"""Each way of saving time is held against the search without it."""

import sys

import pytest

from chaoskit.core.request import CheckRequest
from chaoskit.project.recorded_sweep import runner_for
from chaoskit.sweep import recoveries, search_run
from chaoskit.sweep.pipeline import sweep
from chaoskit.sweep.progress import Progress
from chaoskit.system import mirror

pytestmark = pytest.mark.slow

MAPPED = (
    "python -ISc \"import mmap, os; m = mmap.mmap(os.open('f', 2), 0); m[0] = 65; print(1, flush=True); m[1] = 66\""
)
PROGRAMS = [
    {"script": "echo new > f"},
    {"script": "echo new > t; mv t f; echo 1 > g; ln g h; mkdir d"},
    {"script": "for n in 1 2; do echo ack $n; echo $n >> f; done", "observe": "cat f", "ack": r"ack (\d)"},
    {"script": MAPPED},
    {"script": "echo > a; mkfifo p; echo new > t; mv t f; rm p", "verify": "test ! -e p"},
]


def report_of(tmp_path, script, setup="echo old > f", **options):
    script = script.replace("python -", f"{sys.executable} -") if sys.executable not in script else script
    with runner_for(CheckRequest(command=["sh", "-c", script], setup=setup, origin=str(tmp_path), **options)) as runner:
        return sweep(runner, Progress())


def verdicts(tmp_path, script, **options):
    report = report_of(tmp_path, script, **options)
    assert report.trials, report.reasons
    return {trial.id: (trial.verdict, trial.finding and trial.finding.kind) for trial in report.trials}


@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
def test_kill_states_from_one_recording_get_the_verdicts_of_real_kills(tmp_path, program):
    derived = verdicts(tmp_path, faults=["kill"], **program)
    assert derived == verdicts(tmp_path, faults=["kill"], real_kills=True, **program)
    assert {verdict for verdict, _ in derived.values()} == {"pass", "violation"}


@pytest.mark.parametrize(
    "vandal", ["echo spoilt | dd of=f conv=notrunc", "truncate -s 1 f", "mv f g; chmod 0 g", MAPPED]
)
def test_a_patched_directory_gets_the_verdicts_of_a_rebuilt_one_whatever_the_checker_alters(
    tmp_path, monkeypatch, vandal
):
    options = {
        "setup": "seq 5000 > f; cp f same",
        "script": "echo X | dd of=f bs=4k seek=1 conv=notrunc; echo Y >> f",
        "observe": f"cksum f same; stat -c %a f; ({vandal}; echo more >> same) >/dev/null 2>&1",
        "faults": ["kill", "eio", "power-loss"],
    }
    patched = verdicts(tmp_path, **options)
    monkeypatch.setattr(mirror, "LARGE_BYTES", 0)
    patched_by_traces = verdicts(tmp_path, **options)
    monkeypatch.setattr(mirror.Mirror, "_intact", lambda self: {})
    assert verdicts(tmp_path, **options) == patched == patched_by_traces
    assert {verdict for verdict, _ in patched.values()} == {"pass", "violation"}


READERS = {
    "read": "dd if=f bs=4k skip=1 count=1 | cksum",
    "two steps": "dd if=f bs=4k count=1 skip=$(head -c1 f | tr -c 1 2) | cksum",
    "mapping": f"{sys.executable} -ISc \"import mmap, os; print(mmap.mmap(os.open('f', 2), 0)[4096:8200:4096])\"",
    "copy": "cp f $TMPDIR/g; tail -c 20000 $TMPDIR/g | cksum",
    "move": "mv f $TMPDIR/g; tail -c 20000 $TMPDIR/g | cksum",
    "size": "stat -c %s f g; dd if=f bs=4k skip=1 count=1 | cksum",
}


@pytest.mark.parametrize("reader", READERS)
def test_pruning_gives_each_point_the_failing_states_of_the_whole_search(tmp_path, monkeypatch, reader):
    def failing_states():
        runs = tmp_path / "runs"
        runs.write_text("")
        script = "for n in 2 0 1 3; do echo X | dd of=f bs=4k seek=$n conv=notrunc; done; echo more >> g"
        observe = f"echo >> {runs}; ({READERS[reader]}) 2>/dev/null"
        report = report_of(
            tmp_path,
            script,
            "seq 5000 > f; : > g",
            observe=observe,
            faults=["power-loss"],
            promise="atomic",
            ignore=[str(runs)],
        )
        states = {trial.id: (trial.states, sum(each.states for each in trial.findings)) for trial in report.trials}
        return states, len(runs.read_text())

    pruned, pruned_runs = failing_states()
    monkeypatch.setattr(recoveries, "_WATCHES_ON_TRUST", 0)
    monkeypatch.setattr(search_run, "_MAX_REMEMBERED_CHANGES", -1)
    whole, whole_runs = failing_states()
    assert pruned == whole and (pruned_runs < whole_runs or reader not in ("read", "size"))


def test_pruning_is_given_up_when_a_checker_reads_unseen(tmp_path, monkeypatch):
    monkeypatch.setattr(recoveries, "digest_in", lambda tree, ranges: b"")
    script = "for n in 0 1 2; do echo X | dd of=f bs=4k seek=$n conv=notrunc; done"
    report = report_of(tmp_path, script, "seq 5000 > f", observe="cksum f", faults=["power-loss"], promise="atomic")
    assert report.verdict == "violation"


def test_a_long_trace_is_sampled_says_so_and_keeps_its_rare_operations(user):
    code = "import os\nfd = os.open('t', 65)\nfor _ in range(51_000): os.write(fd, b'x')\n"
    code += "os.unlink('f'); os.rename('t', 'f')"
    done = user(
        "check", "--setup", "echo old > f", "--faults=kill", "--interposer=preload", "--", "python", "-ISc", code
    )
    assert list(done.findings) == ["kill@rename:f#1"]
    assert done.report["untried"] + len(done.report["trials"]) == 51_000 + 4 and "points untried" in done.out

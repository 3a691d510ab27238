"""Each way of saving time is held against the search without it."""

import pytest

from chaoskit.core.request import CheckRequest
from chaoskit.project.recorded_sweep import runner_for
from chaoskit.sweep.pipeline import sweep
from chaoskit.sweep.progress import Progress
from chaoskit.system import command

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


def verdicts(tmp_path, script, setup="echo old > f", **options):
    with runner_for(CheckRequest(command=["sh", "-c", script], setup=setup, origin=str(tmp_path), **options)) as runner:
        report = sweep(runner, Progress())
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
    rebuilt = verdicts(tmp_path, **options)
    monkeypatch.setattr(command, "LARGE_BYTES", 0)
    assert verdicts(tmp_path, **options) == rebuilt and {verdict for verdict, _ in rebuilt.values()} == {
        "pass",
        "violation",
    }


def test_a_long_trace_is_sampled_says_so_and_keeps_its_rare_operations(user):
    code = "import os\nfd = os.open('t', 65)\nfor _ in range(51_000): os.write(fd, b'x')\n"
    code += "os.unlink('f'); os.rename('t', 'f')"
    done = user(
        "check", "--setup", "echo old > f", "--faults=kill", "--interposer=preload", "--", "python", "-ISc", code
    )
    assert list(done.findings) == ["kill@rename:f#1"]
    assert done.report["untried"] + len(done.report["trials"]) == 51_000 + 4 and "points untried" in done.out

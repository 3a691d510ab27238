"""A case script's `lose_power`, with a shell for a store."""

import sys

import pytest

from chaoskit import Case, Inconclusive, Violation
from chaoskit.core.request import RunRequest
from chaoskit.core.schedule import Schedule
from chaoskit.oracle.protocol import ACCEPTED
from chaoskit.sweep.verdict import conclude
from chaoskit.system.scratch import Scratch
from chaoskit.targets.attempts import attempts_of
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.worker_config import WorkerConfig

UNFOLLOWED_CALL = f"{sys.executable} -ISc 'import ctypes; ctypes.CDLL(None).fallocate(3, 1 << 20, 0, 4096)' 3<>f"


def trial_with(restart_script, recover):
    request = RunRequest(target="sqlite", depth=2)
    with Scratch() as scratch, CaseRun(scratch, [Schedule.parse("power-loss@fsync:.#1")], WorkerConfig(request)) as run:
        case = Case(run)
        program = case.program(["sh", "-c", "echo saved > f; sync f ."], case.new_directory())
        program.start()
        assert program.wait(30) == 0
        case.lose_power(recover, lambda directory: ["sh", "-c", restart_script])
        (attempt,) = attempts_of(run, ACCEPTED)
        return conclude(attempt, request)


def require_saved(directory, promises):
    if (directory / "f").read_text() != "saved\n":
        raise Violation("lost-write", "f is damaged")


def undecided_about_a_repair(directory, promises):
    if (directory / "repair").exists():
        raise Inconclusive("the store gives no answer")


@pytest.mark.parametrize(
    ("restart_script", "recover", "verdict", "reason"),
    [
        (": > repair; rm repair", require_saved, "pass", ""),
        ("echo saved > f", require_saved, "violation", ""),
        (": > repair; rm repair", undecided_about_a_repair, "inconclusive", "gives no answer"),
        (UNFOLLOWED_CALL, require_saved, "inconclusive", "can't follow"),
    ],
)
def test_what_a_crash_of_the_recovery_shows_reaches_the_verdict(restart_script, recover, verdict, reason):
    trial = trial_with(restart_script, recover)
    assert trial.verdict == verdict and reason in trial.reason

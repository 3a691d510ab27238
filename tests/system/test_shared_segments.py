"""The System V shared memory of a killed program is freed, and that of one which has exited by itself is left."""

import subprocess
import sys
from pathlib import Path

import pytest

from chaoskit import Case
from chaoskit.core.request import RunRequest
from chaoskit.core.schedule import CLEAN
from chaoskit.system.scratch import Scratch
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.worker_config import WorkerConfig

MAKES_A_SEGMENT = (
    "import ctypes, sys, time; print('id', ctypes.CDLL(None).shmget(0, 64, 0o600), flush=True); time.sleep(%d)"
)


@pytest.mark.parametrize(("sleep_s", "stays"), [(60, False), (0, True)])
def test_only_a_kill_frees_the_segment(sleep_s, stays):
    with Scratch() as scratch, CaseRun(scratch, [CLEAN], WorkerConfig(RunRequest(target="sqlite"))) as run:
        case = Case(run)
        program = case.program([sys.executable, "-ISc", MAKES_A_SEGMENT % sleep_s], case.new_directory())
        program.start()
        segment = program.wait_for_output(r"id (\d+)\n", 30)[1]
        if stays:
            assert program.wait(30) == 0
    is_there = segment in [row.split()[1] for row in Path("/proc/sysvipc/shm").read_text().splitlines()]
    if is_there:
        subprocess.run(["ipcrm", "-m", segment], check=True)
    assert is_there == stays

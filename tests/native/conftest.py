"""Builds small C programs against the sources in faults/, for the tests in this folder."""

import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def faults():
    return Path(__file__).parents[2] / "faults"


@pytest.fixture
def run_c(compile_c, faults):
    """Runs a program that may include any file of faults/. The sanitizers end it if it misuses memory."""

    def run(source):
        sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        program = compile_c(source, "-D_GNU_SOURCE", f"-I{faults}", *sanitizers)
        return subprocess.run([program], capture_output=True, text=True, timeout=60)

    return run


@pytest.fixture
def printed_by(run_c):
    """Gives the lines that such a program prints. It must succeed."""

    def lines(source):
        done = run_c(source)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return lines

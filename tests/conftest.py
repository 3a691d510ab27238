"""The fixtures that all tests share, and the rule that in CI no test is left out or skipped."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from chaoskit.core.request import CheckRequest
from chaoskit.interpose.interposers import INTERPOSERS
from chaoskit.system.command import CommandSystem
from chaoskit.system.scratch import Scratch

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def can_run(item):
    if item.get_closest_marker("fuse") and not (shutil.which("fusermount") and os.access("/dev/fuse", os.W_OK)):
        return False
    programs = (program for mark in item.iter_markers("needs") for program in mark.args)
    return all(map(shutil.which, programs)) and (os.geteuid() == 0 or not item.get_closest_marker("root"))


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("CI"):
        config.hook.pytest_deselected(items=[item for item in items if not can_run(item)])
        items[:] = filter(can_run, items)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    report: dict | None

    @property
    def findings(self):
        return {trial["id"]: trial["finding"] for trial in self.report["trials"] if trial["verdict"] == "violation"}


def read_at_startup(env):
    """A fork of a running Python can't honour a change to these variables."""
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "LD_", "LC_", "LANG", "TZ"))}


STARTUP_ENVIRONMENT = read_at_startup(os.environ)
MAX_WARM_WORDS_BYTES = 20_000


@pytest.fixture(scope="session")
def warm_command(tmp_path_factory):
    """Gives words that do what `chaoskit` does, and start sooner."""
    script, address = Path(__file__).with_name("warm_start.py"), tmp_path_factory.mktemp("warm") / "socket"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-P", script, "serve", address], **pipes) as server:
        assert server.stdout.readline() == b"ready\n"
        yield [sys.executable, "-IS", script, address]
        server.kill()  # A fork that some test has left may still hold its stdin open.


class User:
    """Someone who stands in an empty directory and types commands."""

    def __init__(self, root, warm_command):
        self._warm_command = warm_command
        self.home, self.temporary = root / "home", root / "tmp"
        self.home.mkdir(parents=True)
        self.temporary.mkdir()
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        # A test looks for whole sentences, so no line is broken. tests/report/test_terminal.py has the real width.
        self.env = os.environ | {"TMPDIR": str(self.temporary), "PATH": path, "COLUMNS": "10000"}

    def write(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(textwrap.dedent(text))
        return self.home / name

    def kept(self, done):
        """Gives the directory that `repro` or `inject` has said it kept."""
        return self.home / re.search(r"kept in (\S+)", done.out)[1]

    def start(self, *words, program=("chaoskit",), **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([*program, *words], cwd=self.home, env=self.env, text=True, **pipes, **options)

    def __call__(self, command, *words, typed=""):
        report = self.home / "report.json"
        if command in ("check", "run"):
            report.unlink(missing_ok=True)
            words = ("--json", report.name, *words)
        is_warm = read_at_startup(self.env) == STARTUP_ENVIRONMENT and len(repr(words)) < MAX_WARM_WORDS_BYTES
        process = self.start(command, *words, program=self._warm_command if is_warm else ["chaoskit"])
        out, err = process.communicate(typed, timeout=300)
        assert "Traceback" not in err, err
        assert not [*self.temporary.glob("chaoskit-*"), *self.temporary.glob("pytest-*")], "a scratch directory is left"
        return Outcome(process.returncode, out, err, json.loads(report.read_text()) if report.exists() else None)


@pytest.fixture
def user(tmp_path, warm_command):
    return User(tmp_path, warm_command)


@pytest.fixture
def other_user(tmp_path, warm_command):
    return User(tmp_path / "elsewhere", warm_command)


@pytest.fixture(params=["syscall", "preload", pytest.param("fuse", marks=pytest.mark.fuse)])
def interposer(request):
    return INTERPOSERS[request.param]


@pytest.fixture
def system(tmp_path, interposer):
    """Makes a CommandSystem of a command, or of Python code, under each interposer in turn."""
    with Scratch() as scratch:

        def make(code, setup=None, **options):
            prelude = "import ctypes, fcntl, mmap, os, sys, threading\n"
            command = [sys.executable, "-ISc", prelude + textwrap.dedent(code)] if isinstance(code, str) else code
            options["interposer"] = interposer.name
            return CommandSystem(CheckRequest(command=command, origin=str(tmp_path), setup=setup, **options), scratch)

        yield make


@pytest.fixture
def compile_c(tmp_path):
    def build(source, *flags):
        (tmp_path / "program.c").write_text(textwrap.dedent(source))
        subprocess.run(["cc", "program.c", "-o", "program", *flags], cwd=tmp_path, check=True)
        return str(tmp_path / "program")

    return build

"""make bench: each speed as a ratio to something measured beside it, in turns, on tmpfs. Arguments pick rows."""

import contextlib
import os
import shlex
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from chaoskit import Check
from chaoskit.core.request import CheckRequest
from chaoskit.core.rule import Rule
from chaoskit.core.run import Start
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.project.recorded_sweep import runner_for
from chaoskit.sweep import pipeline
from chaoskit.sweep.progress import Progress
from chaoskit.system import disk
from chaoskit.system.scratch import Scratch

PYTHON = [sys.executable, "-IS"]
WRITES = """
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) {
    static char block[4096] = "data";
    int fd = open("f", O_CREAT | O_WRONLY, 0600);
    for (long i = 0; i < atol(words[count - 1]); i++)
        if (pwrite(fd, block, sizeof block, i * sizeof block) < 0)
            return 1;
}
"""
COMMITS = """
import sqlite3, sys
database = sqlite3.connect("db", isolation_level=None)
database.execute("pragma synchronous = extra")
database.execute("create table if not exists t(a)")
for number in range(int(sys.argv[1])):
    database.execute("insert into t values (?)", (number,))
    print("ack", number, flush=True)
"""
COUNT = "import sqlite3; print(sqlite3.connect('db').execute('select count(*) from t').fetchall())"
COMPILED_COUNT = """
#include <stdio.h>
int sqlite3_open(const char *, void **);
int sqlite3_exec(void *, const char *, int (*)(void *, int, char **, char **), void *, char **);
static int print(void *unused, int count, char **values, char **names) { return puts(values[0]) < 0; }
int main(void) {
    void *database;
    return sqlite3_open("db", &database) || sqlite3_exec(database, "select count(*) from t", print, 0, 0);
}
"""
CHAOSKIT = str(Path(sys.executable).with_name("chaoskit"))
CALLS = "write,pwrite64,fsync,fdatasync,ftruncate,unlink,unlinkat,openat"
STRACE = ["strace", "-f", "--seccomp-bpf", "-o", "/dev/null", "-e", f"trace={CALLS}"]


def commits(count):
    return [*PYTHON, "-c", COMMITS, str(count)]


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def bare(command):
    def measure():
        with tempfile.TemporaryDirectory() as directory:
            return timed(lambda: subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL, check=True))

    return measure


def interposed(command, interposer, records=True):
    """From the start of the program to its exit. The rule is matched against each write, and never fires."""

    def measure():
        with Scratch() as scratch:
            (directory := scratch.root / "data").mkdir()
            volume = Start(directory, *disk.load(directory))
            options = RecordingOptions(interposer, records=records)
            with Recording(scratch, command, volume, os.environ, options) as recording:
                processes = recording.processes
                processes.arm(Rule.parse("enospc@write:other*"))
                took_s = timed(lambda: (processes.start(), processes.wait(lambda: processes.status is not None, 60)))
                assert processes.status == 0
                return took_s

    return measure


def sweep(fault, count, **options):
    request = {"command": commits(count), "setup": shlex.join(commits(0)), "origin": os.getcwd(), "faults": [fault]}
    with runner_for(CheckRequest(**request, **options)) as runner:
        report = pipeline.sweep(runner, Progress())
    assert report.verdict == "pass", report
    return report


def states_in(report):
    return sum(trial.states.checked for trial in report.trials)


def strace_loop():
    """Kills at each call that the sweep has a point for."""
    loop = f"""
        {shlex.join(commits(0))}; mv db start
        for call in pwrite64 fdatasync unlink; do
            n=0; status=1
            while [ $status != 0 ]; do
                n=$((n + 1)); rm -f db db-journal; cp start db
                strace -f -o /dev/null -e trace=$call --inject=$call:signal=KILL:when=$n {shlex.join(commits(5))}
                status=$?
                {OBSERVE}
            done
        done 2>/dev/null"""
    return bare(["sh", "-c", loop])()


OBSERVE = shlex.join([*PYTHON, "-c", COUNT])
OBSERVED = {"observe": OBSERVE, "ack": "ack"}


def cost_of_a_state():
    """The time that 300 more states add."""
    reports = [sweep("power-loss", 5, jobs=1, states=states, block_bytes=512, **OBSERVED) for states in (200, 500)]
    return (reports[1].wall_s - reports[0].wall_s) / (states_in(reports[1]) - states_in(reports[0]))


def bare_checker(count=1):
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(commits(5), cwd=directory, stdout=subprocess.DEVNULL, check=True)
        run = lambda: subprocess.run(OBSERVE, shell=True, cwd=directory, stdout=subprocess.DEVNULL, check=True)  # noqa: E731
        return sum(timed(run) for _ in range(count))


def with_functions():
    def program(count):
        return lambda directory: exec(COMMITS.replace("sys.argv[1]", str(count)), {})

    def count(directory):
        return sqlite3.connect("db").execute("select count(*) from t").fetchall()

    return timed(Check(program(5), setup=program(0), observe=count, ack="ack", faults=["power-loss"]).run)


def one_bare_run(checker):
    """The mean of 300 runs one after another, with no shell, on the database of five commits."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        subprocess.run(commits(5), stdout=subprocess.DEVNULL, check=True)
        quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
        run = lambda: os.waitpid(os.posix_spawn(checker, [checker], os.environ, file_actions=quiet), 0)  # noqa: E731
        return sum(timed(run) for _ in range(300)) / 300


def rows(writes, checker):
    """Each with its target, and what is measured against what."""
    options = ["--faults=power-loss", "--setup", shlex.join(commits(0)), "--observe", checker, "--ack", "ack"]
    whole_check = bare([CHAOSKIT, "check", *options, "--", *commits(5)])
    yield "whole check of 5 commits / compiled checker", "<= 700", whole_check, lambda: one_bare_run(checker)
    whole_trace = bare([CHAOSKIT, "trace", "--", writes, "50000"])
    yield "whole trace of 50,000 writes / strace", "<= 1", whole_trace, bare([*STRACE, writes, "50000"])
    for name, work in (("10,000 writes", [writes, "10000"]), ("500 commits", commits(500))):
        strace = [*STRACE, *work]
        fiu = ["fiu-run", "-x", "-f", "", "-c", "enable_random name=posix/io/rw/*,probability=0", *work]
        yield f"syscall, recording, {name} / strace", "<= 0.5", interposed(work, "syscall"), bare(strace)
        yield f"preload, armed, {name} / native", "<= 1.1", interposed(work, "preload", False), bare(work)
        yield f"preload, armed, {name} / fiu-run", "<= 1", interposed(work, "preload", False), bare(fiu)
        yield f"preload, recording, {name} / native", "<= 1.5", interposed(work, "preload"), bare(work)
    yield "strace loop / kill sweep", ">= 5", strace_loop, lambda: timed(lambda: sweep("kill", 5, jobs=2, **OBSERVED))
    yield "power-loss state / bare checker", "<= 1.15", cost_of_a_state, lambda: bare_checker(100) / 100
    interpreters = lambda: bare_checker(states_in(sweep("power-loss", 5, jobs=2, **OBSERVED)))  # noqa: E731
    yield "an interpreter for each state / Python API", ">= 10", interpreters, with_functions
    with_jobs = lambda jobs: lambda: timed(lambda: sweep("eio", 10, jobs=jobs, **OBSERVED))  # noqa: E731
    yield "1 job / 2 jobs", ">= 1.7", with_jobs(1), with_jobs(2)
    yield "chaoskit --help / python -c pass", "<= 5", bare([CHAOSKIT, "--help"]), bare([sys.executable, "-c", "pass"])


def main(words):
    os.environ["TMPDIR"], tempfile.tempdir = "/dev/shm", None
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chdir(home)
        subprocess.run(["cc", "-O2", "-xc", "-", "-o", "writes"], input=WRITES, text=True, check=True)
        build = ["cc", "-O2", "-xc", "-", "-o", "count", "-l:libsqlite3.so.0"]
        subprocess.run(build, input=COMPILED_COUNT, text=True, check=True)
        print(f"{'':52}{'ratio':>7}  {'target':8}{'':8}{'range':12}median times")
        for name, target, ours, theirs in rows(f"{home}/writes", f"{home}/count"):
            if not words or any(word in name for word in words):
                started, pairs = time.monotonic(), []
                while len(pairs) < 3 or (len(pairs) < 31 and time.monotonic() - started < 3):
                    pairs.append((ours(), theirs()))
                ratios = sorted(first / second for first, second in pairs)
                ratio, (sign, bound) = statistics.median(ratios), target.split()
                word = "met" if (ratio <= float(bound) if sign == "<=" else ratio >= float(bound)) else "MISSED"
                times = " / ".join(f"{statistics.median(side) * 1000:.0f}" for side in zip(*pairs, strict=True))
                print(f"{name:52}{ratio:7.2f}  {target:8}{word:8}{f'{ratios[0]:.2f}-{ratios[-1]:.2f}':12}{times} ms")


if __name__ == "__main__":
    main(sys.argv[1:])

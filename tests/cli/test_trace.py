"""`chaoskit trace` lists a program's operations."""

import re
import sys

import pytest


def test_trace_shows_the_points(user):
    user.write("f.txt", "b\na\n")
    done = user("trace", "--copy", "f.txt", "--", "sort", "-o", "f.txt", "f.txt")
    assert re.search(r"2 +write +f.txt 4 bytes at 0 +write:f.txt#1\n", done.out)


MANY_WRITES = """
import os, tempfile
log = os.open("log", os.O_WRONLY)
fd, name = tempfile.mkstemp(prefix="part-", dir=".")
for _ in range(3000):
    os.write(fd, b"new"), os.write(log, b"entry")
os.rename(name, "f")
"""


@pytest.mark.parametrize("interposer", ["syscall", "preload"])
def test_a_long_trace_is_listed_whole_with_ids_that_hold(user, interposer):
    program = ["--setup", ": > log", "--interposer", interposer, "--", sys.executable, "-IS", "-c", MANY_WRITES]
    lines = user("trace", *program).out.splitlines()
    assert len(lines) == 6003
    assert lines[-4].endswith(" write:part-*#3000")
    assert re.fullmatch(r"6001 +write +log 5 bytes at 14995 +write:log#3000", lines[-3])


def test_a_long_program_that_changes_nothing_is_told_so(user):
    code = "import os; fd = os.open('f', 0); [os.fsync(fd) for _ in range(6000)]"
    done = user("trace", "--setup", ": > f", "--", sys.executable, "-IS", "-c", code)
    assert done.status == 3 and "changed nothing" in done.err

"""`chaoskit repro` tries one point again, and keeps what it leaves."""

import re
import shutil
from pathlib import Path

import psutil
import pytest

SORT = ("--copy", "f.txt", "--", "sort", "-o", "f.txt", "f.txt")
POINT = "kill@write:f.txt#1"


def test_repro_fails_again_and_keeps_the_damage(user):
    user.write("f.txt", "b\na\n")
    user("check", *SORT)
    done = user("repro", POINT)
    assert done.status == 1 and (user.kept(done) / "f.txt").read_text() == ""
    assert user("repro", "kill@truncate:f.txt#1").status == 0
    assert user("repro", "kill@write:f.txt#9").status == 3


def test_a_report_is_enough_elsewhere_and_is_not_run_unasked(user, other_user):
    user.write("f.txt", "b\na\n")
    user("check", *SORT)
    shutil.copy(user.home / "report.json", other_user.home / "theirs.json")
    shutil.rmtree(user.home)
    refused = other_user("repro", "--from", "theirs.json", POINT)
    assert refused.status == 2 and "sort -o f.txt f.txt" in refused.out
    assert other_user("repro", "--from", "theirs.json", "--yes", POINT).status == 1


def test_a_failure_that_does_not_recur_is_inconclusive(user):
    user.write("save.sh", "echo 2 > f")
    user("check", "--setup", "echo 1 > f", "--", "sh", "save.sh")
    user.write("save.sh", "echo 2 >> f")
    done = user("repro", "kill@write:f#1")
    assert done.status == 3 and "does not recur" in done.out


def test_hold_stops_at_the_point(user):
    user.write("f.txt", "b\na\n")
    user("check", *SORT)
    with user.start("repro", "--hold", POINT) as held:
        said = "".join(held.stdout.readline() for _ in range(4))
        assert psutil.Process(int(re.search(r"pid: +(\d+)", said)[1])).name() == "sort"
        assert Path(re.search(r"directory: +(\S+)", said)[1], "f.txt").read_text() == ""
        held.communicate("\n", timeout=60)
    assert held.returncode == 1


def test_hold_works_on_the_bundled_cases(user):
    done = user("repro", "--hold", "kill@rename-current", typed="\n")
    assert done.status == 0 and "pid:" in done.out and (user.kept(done) / "CURRENT.tmp").exists()


@pytest.mark.needs("gdb")
def test_gdb_opens_at_the_point_and_continues_into_the_fault(user, compile_c):
    source = """
        #include <fcntl.h>
        #include <unistd.h>
        static int save_it(void) { return write(open("f", O_WRONLY | O_TRUNC), "new", 3); }
        int main(void) { return save_it() < 0; }
    """
    assert user("check", "--setup", "echo old > f", "--faults", "eio", "--", compile_c(source, "-g")).status == 1
    done = user("repro", "eio@write:f#1", "--gdb", typed="continue\n")
    assert done.status == 1 and "save_it () at program.c" in done.out and "exited with code 01" in done.out


@pytest.mark.parametrize(
    "words",
    [
        ["--", "python", "-Sm", "save"],
        ["--", "python", "-S", "{home}/save.py"],
        ["--copy", "save.py", "--", "python", "-S", "save.py"],
    ],
    ids=["module", "absolute path", "copy"],
)
def test_a_report_runs_the_code_where_the_user_stands(user, other_user, words):
    buggy, fixed = "open('f', 'w').write('new')", "open('f', 'a').write('new')"
    user.write("save.py", buggy)
    user("check", "--setup", "echo old > f", "--faults=kill", *(word.format(home=user.home) for word in words))
    shutil.copy(user.home / "report.json", other_user.home / "r.json")
    for theirs, ours, status in ((fixed, buggy, 1), (buggy, fixed, 3)):
        user.write("save.py", theirs)
        other_user.write("save.py", ours)
        done = other_user("repro", "--from", "r.json", "--yes", "kill@write:f#1")
        assert done.status == status, done.out
        assert status == 3 or "again:  chaoskit repro --from r.json --yes 'kill@write:f#1'" in done.out


def test_it_is_said_if_the_code_of_the_other_checkout_has_run(user, other_user):
    user.write("save.sh", "echo 2 > f")
    for each in (user, other_user):
        each.env["SCRIPT"] = str(user.home / "save.sh")
    user("check", "--setup", "echo 1 > f", "--faults=kill", "--", "sh", "-c", '. "$SCRIPT"')
    words = ("repro", "--from", str(user.home / "report.json"), "--yes", "kill@write:f#1")
    assert f"this is of the code in {user.home}" in other_user(*words).out
    other_user.write("save.sh", "echo 2 >> f")
    assert "and not this checkout's" in other_user(*words).out

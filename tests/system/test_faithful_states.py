"""A state has all that a program may go by: times, modes, attributes and links. Each call counts as in the kernel."""

import os
import subprocess
import sys

import pytest

from chaoskit.system import copies
from tests.sweep.test_shortcuts import report_of

pytestmark = pytest.mark.slow

RARER_CALLS = r"""
    #define _GNU_SOURCE
    #include <fcntl.h>
    #include <linux/openat2.h>
    #include <stdio.h>
    #include <sys/mman.h>
    #include <sys/syscall.h>
    #include <sys/uio.h>
    #include <unistd.h>
    int main(void) {
        int fd = open("f", O_RDWR), appending = open("f", O_RDWR | O_APPEND);
        pwritev2(appending, &(struct iovec){"N", 1}, 1, 0, 0x20 /* RWF_NOAPPEND */);
        madvise(mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 4096), 4096, MADV_REMOVE);
        char *mapped = mmap(0, 4096, PROT_READ, MAP_SHARED, open("g", O_RDWR), 0);
        if (syscall(SYS_pkey_mprotect, mapped, 4096, PROT_READ | PROT_WRITE, -1) == 0) *mapped = 'N';
        struct open_how how = {O_CREAT | O_WRONLY, 0644, RESOLVE_IN_ROOT};
        syscall(SYS_openat2, open(".", O_PATH), "/h", &how, sizeof how);
        fallocate(fd, FALLOC_FL_INSERT_RANGE, 4096, 4096);
        fallocate(fd, FALLOC_FL_COLLAPSE_RANGE, 8192, 8192);
        fallocate(fd, 0x80 /* FALLOC_FL_WRITE_ZEROES */, 8192, 4096);
        return fsync(fd);
    }
"""
MSYNC = r"""
    #include <fcntl.h>
    #include <stdlib.h>
    #include <sys/mman.h>
    int main(int count, char **words) {
        return msync(mmap(0, 4, PROT_READ, MAP_SHARED, open("t", atoi(words[1])), 0), 4, MS_SYNC);
    }
"""
PUBLISH = "mv $TMPDIR/t f && sync ."


def test_rarer_calls_are_replayed(tmp_path, compile_c):
    report = report_of(tmp_path, compile_c(RARER_CALLS), "seq 9000 > f; echo old > g", faults=["kill"])
    assert report.trials and not report.reasons


@pytest.mark.parametrize("option", ["--collapse-range", "--insert-range"])
@pytest.mark.parametrize(("fault", "verdict"), [("kill", "pass"), ("power-loss", "inconclusive")])
def test_a_power_cut_after_a_moved_tail_is_not_judged(tmp_path, option, fault, verdict):
    script = f"fallocate {option} --length 4096 f"
    report = report_of(tmp_path, script, "seq 9000 > f", observe="cksum f", faults=[fault])
    assert report.verdict == verdict
    assert any("inserts or removes a range" in trial.reason for trial in report.trials) == (fault == "power-loss")


@pytest.mark.parametrize(
    ("script", "verify", "faults", "verdict"),
    [
        (
            "cp -p src t && sync t && mv t f",
            "! cmp -s src f || test $(stat -c %Y f) = 5",
            ["kill", "power-loss"],
            "pass",
        ),
        ("touch -r src f; cp -p src t; mv t f", "cmp -s src f || test $(stat -c %Y f) != 5", ["kill"], "violation"),
        # The new time reaches the disk through the journal, long before the data does.
        ("echo NEW 1<> f", "grep -q NEW f || test $(stat -c %Y f) = 1", ["power-loss"], "violation"),
        ("echo NEW 1<> f; sync -d f", '[ -z "$CHAOSKIT_EXIT" ] || test f -nt src', ["power-loss"], "violation"),
        ("echo NEW 1<> f; sync f", '[ -z "$CHAOSKIT_EXIT" ] || test f -nt src', ["power-loss"], "pass"),
        ("sed -i s/o/n/ f", "test -x f && test -s f", ["kill"], "pass"),
    ],
)
def test_states_carry_times_and_modes(tmp_path, script, verify, faults, verdict):
    setup = "echo old > f; chmod 755 f; touch -d @1 f; echo source > src; touch -d @5 src"
    assert report_of(tmp_path, script, setup, verify=f"cat f > /dev/null; {verify}", faults=faults).verdict == verdict


def test_a_lost_time_is_named_and_reproduced(user):
    words = ("--setup", "echo old > f; touch -d @1 f", "--verify", "grep -q old f || test $(stat -c %Y f) != 1")
    done = user("check", "--faults=power-loss", *words, "--", "sh", "-c", "echo NEW 1<> f")
    assert "modification time is not on disk" in done.out
    again = user("repro", next(iter(done.findings)))
    assert again.status == 1 and (user.kept(again) / "f").stat().st_mtime == 1


def test_states_carry_extended_attributes(tmp_path):
    script = "python -ISc \"import os; open('t', 'w'); os.{}; os.{}\""
    steps = ["setxattr('t', 'user.sum', b'1')", "rename('t', 'g')"]
    verify = f"cat g; test ! -e g || {sys.executable} -ISc \"import os; os.getxattr('g', 'user.sum')\""
    assert report_of(tmp_path, script.format(*steps), verify=verify, faults=["kill"]).verdict == "pass"
    late = script.format(steps[1], steps[0].replace("'t'", "'g'"))
    assert report_of(tmp_path, late, verify=verify, faults=["kill"]).verdict == "violation"


@pytest.mark.parametrize("paths", [["data"], ["data/a", "data/b"]])
def test_a_copy_keeps_hard_links_and_times_also_from_a_report(tmp_path, paths):
    subprocess.run(
        "mkdir data; echo 1 > data/a; ln data/a data/b; touch -d @7 data/a", shell=True, cwd=tmp_path, check=True
    )
    described = [copies.describe(path, tmp_path) for path in paths]
    for name in ("first", "again"):
        (tmp_path / name).mkdir()
        described = copies.bring_in(described, tmp_path / name, tmp_path / "scratch")
        assert os.path.samefile(tmp_path / name / "data/a", tmp_path / name / "data/b")
        assert (tmp_path / name / "data/a").stat().st_mtime == 7


def test_a_store_has_its_place_before_a_later_write(tmp_path):
    code = (
        "import mmap, os; m = mmap.mmap(os.open('count', 2), 0); m[0] = 49; os.write(os.open('log', os.O_WRONLY), b'x')"
    )
    verify = "test $(cat count) -le $(wc -c < log)"
    report = report_of(tmp_path, f'python -ISc "{code}"', "printf 0 > count; : > log", verify=verify, faults=["kill"])
    assert report.verdict == "violation"


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        (f"echo new > $TMPDIR/t && {PUBLISH}", "violation"),
        (f"echo new | dd oflag=sync of=$TMPDIR/t && {PUBLISH}", "pass"),
        (f"echo new > $TMPDIR/t && sync $TMPDIR/t && touch $TMPDIR/t && {PUBLISH}", "pass"),
        (f"echo new > $TMPDIR/t && sync $TMPDIR/t && echo more >> $TMPDIR/t && {PUBLISH}", "violation"),
        (f"echo new > $TMPDIR/t && sync -f $TMPDIR && {PUBLISH}", "pass"),
        (f"cd $TMPDIR; for n in t $(seq 300); do echo new > $n; done; sync t *; cd $CHAOSKIT_DIR; {PUBLISH}", "pass"),
    ],
)
def test_each_way_of_syncing_counts_as_in_the_kernel(tmp_path, script, verdict):
    assert report_of(tmp_path, script, faults=["power-loss"]).verdict == verdict


def test_msync_secures_nothing_through_a_read_only_descriptor(tmp_path, compile_c):
    script = f"echo new > t && {compile_c(MSYNC)} {{}} && mv t f && sync ."
    assert report_of(tmp_path, script.format(os.O_RDWR), faults=["power-loss"]).verdict == "pass"
    assert report_of(tmp_path, script.format(os.O_RDONLY), faults=["power-loss"]).verdict == "violation"


def test_the_scratch_directory_may_be_on_overlayfs(user):
    script = """
        mkdir lower upper merged && mount -t tmpfs none upper && mkdir upper/files upper/work &&
        mount -t overlay none -o lowerdir=lower,upperdir=upper/files,workdir=upper/work,xino=off merged &&
        TMPDIR=$PWD/merged chaoskit check --setup 'echo old > f' -- sh -c 'echo new > t && sync t && mv t f && sync .'
    """
    assert subprocess.run(["unshare", "-rm", "sh", "-c", script], cwd=user.home, env=user.env).returncode == 0

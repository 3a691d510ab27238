"""Conformance: under each interposer, a program really meets the fault that a rule names."""

import errno
import fcntl
import re
import textwrap

import psutil
import pytest

from chaoskit import Inconclusive, Program
from chaoskit.core.pattern import matches
from chaoskit.core.rule import Rule
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.interpose.interposers import INTERPOSERS

# This writes three times, and prints what each write returned, or its errno as a negative number.
WRITER = """
    fd = os.open('f', os.O_CREAT | os.O_WRONLY)
    for _ in range(3):
        try:
            print(os.write(fd, b'x' * 6000), flush=True)
        except OSError as error:
            print(-error.errno, flush=True)
"""


def run_under(under_test, *rules):
    """Runs the system under the rules. Returns the run, and the numbers that the program has printed."""
    run = under_test.run(Schedule.of(*map(Rule.parse, rules)))
    return run, [int(word) for word in run.history.output.split()]


@pytest.mark.parametrize(
    ("rule", "results", "size"),
    [
        ("enospc@write:f#2", [6000, -errno.ENOSPC, 6000], 12000),
        ("errno=EDQUOT@write:f#2+", [6000, -errno.EDQUOT, -errno.EDQUOT], 6000),
        ("eio@write:f#1-2", [-errno.EIO, -errno.EIO, 6000], 6000),
        ("delay=5ms@write:f", [6000] * 3, 18000),
        ("eio@write:*", [-errno.EIO] * 3, 0),
        ("short-write@write:f#1", [3000, 6000, 6000], 15000),
        # The second write fills the block that the first has begun, and the third needs a new one.
        ("disk-full@write:f#2", [6000, 2192, -errno.ENOSPC], 8192),
        ("kill@write:f#2", [6000], 6000),
        ("kill:after@write:f#2", [6000], 12000),
    ],
)
def test_the_program_really_gets_the_fault(system, rule, results, size):
    under_test = system(WRITER)
    run, printed = run_under(under_test, rule)
    assert not run.unfired and printed == results
    assert (under_test.workspace.directory / "f").stat().st_size == run.trace.final.files()["f"].size == size


def test_a_full_disk_still_takes_an_overwrite(system):
    code = """
        try: os.mkdir('d')
        except OSError: print(os.write(os.open('f', os.O_WRONLY), b'ab'))
    """
    assert run_under(system(code, "echo old > f"), "disk-full@mkdir:d#1")[1] == [2]


@pytest.mark.parametrize("interposer", [INTERPOSERS["syscall"], INTERPOSERS["preload"]])
def test_a_store_into_a_hole_ends_the_program_on_a_full_disk(system):
    code = "m = mmap.mmap(os.open('f', os.O_RDWR), 0); m[9000] = 1; m.flush(); print(1)"
    run, printed = run_under(system(code, "truncate -s 64K f"), "disk-full@store:f#1")
    assert not run.unfired and not printed


def test_a_kill_takes_the_whole_process_tree(system):
    run, (sleeper,) = run_under(system(["sh", "-c", "setsid sleep 100 & echo $!; echo > f"]), "kill@create:f#1")
    assert run.history.exit_status is None and not psutil.pid_exists(sleeper)


@pytest.mark.parametrize("pattern", ["a/*", "*", "**", "a/?.x", "**.x", "a*x", "a/%62.x", "?/b*x*", "a/b"])
def test_c_and_python_agree_on_a_pattern(system, pattern):
    run, _ = run_under(system(["touch", "a/b.x"], "mkdir a"), f"eio@create:{pattern}")
    has_fired = not run.unfired
    assert has_fired == matches(pattern, "a/b.x")


@pytest.fixture
def running(system, request):
    """Starts Python code under rules, and waits until the first of them has fired."""

    def start(code, *rules):
        under_test = system(code)
        recording = under_test.prepare(CLEAN)
        request.addfinalizer(recording.__exit__)
        program = Program(recording, ())
        armed = [program.arm(rule) for rule in rules]
        program.start()
        assert armed[0].wait(30)
        return program, recording.start.root, armed

    return start


def test_rules_are_armed_and_disarmed_while_the_program_runs(running):
    program, directory, (first, third) = running(WRITER, "pause@write:f#1", "pause@write:f#3")
    assert (directory / "f").stat().st_size == 0 and first.pid == program.pid
    failing = program.arm("eio@write:f")
    dropped = program.arm("kill@write:f")
    dropped.disarm()
    program.release()
    assert third.wait(30) and failing.fired and not dropped.fired
    program.release()
    assert program.wait(30) == 0
    assert program.wait_for_output(r"6000\s+-5\s+-5", 30)


def test_a_rule_that_is_disarmed_in_its_pause_does_not_make_the_next_one_count_as_fired(running):
    program, _, (pause,) = running(WRITER, "pause@write:f#1")
    pause.disarm()
    unreached = program.arm("eio@write:other")
    program.release()
    assert program.wait(30) == 0
    assert not unreached.fired


def test_other_threads_write_while_one_is_paused(running):
    code = """
        held = threading.Thread(target=lambda: open('held', 'wb', 0).write(b'x')); held.start()
        while not os.path.exists('go'): pass
        open('other', 'w'); os.mkdir('done')
    """
    _, directory, (_, done) = running(code, "pause@write:held#1", "pause@mkdir:done#1")
    (directory / "go").touch()
    assert done.wait(30)
    assert (directory / "other").exists() and not (directory / "held").read_bytes()


@pytest.mark.parametrize(("nfs", "links"), [(False, 0), (True, 1)])
def test_an_unlinked_log_has_the_link_count_of_its_variant(running, nfs, links):
    code = "f = open('wal', 'w'); os.mkdir('d'); sys.exit(10 + os.fstat(f.fileno()).st_nlink)"
    program, directory, _ = running(code, "pause@mkdir:d#1")
    assert program.unlink_open("wal", nfs=nfs) == ["wal"]
    program.release()
    assert program.wait(30) == 10 + links
    assert [path.name[:4] for path in directory.iterdir() if path.is_file()] == [".nfs"] * links


@pytest.mark.parametrize(
    ("locking_code", "try_to_lock"),
    [
        ("fcntl.flock(f, fcntl.LOCK_EX)", fcntl.flock),
        ("fcntl.lockf(f, fcntl.LOCK_EX, 10, 5)", fcntl.lockf),
        # A `struct flock` of zeros asks for a read lock on the whole file.
        ("fcntl.fcntl(f, fcntl.F_OFD_SETLK, bytes(32))", fcntl.lockf),
    ],
)
def test_a_stale_lock_is_really_held(running, locking_code, try_to_lock):
    program, directory, _ = running(f"f = open('lock', 'w+'); {locking_code}; os.mkdir('d')", "pause@mkdir:d#1")
    assert program.kill_keeping_locks() == ["lock"]
    assert not psutil.pid_exists(program.pid)
    with open(directory / "lock", "r+") as file, pytest.raises(BlockingIOError):
        try_to_lock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_tampering_with_what_is_not_there_is_inconclusive(running):
    program, _, _ = running("os.mkdir('d')", "pause@mkdir:d#1")
    for tamper in (program.kill_keeping_locks, lambda: program.unlink_open("wal")):
        with pytest.raises(Inconclusive):
            tamper()
    assert psutil.pid_exists(program.pid)


def test_a_delay_holds_the_call_for_at_least_its_time(system):
    code = "import time; t = time.monotonic_ns(); os.mkdir('d'); print((time.monotonic_ns() - t) // 10**6)"
    assert run_under(system(code), "delay=0.1s@mkdir:d")[1][0] >= 100


def test_a_chance_depends_on_the_seed_and_not_on_other_files(user, interposer):
    def struck(seed, names):
        """Appends 100 times to each file, and lists which of the appends to `a` have failed."""
        script = f"for n in $(seq 100); do for f in {names}; do echo >> $f || echo $f$n; done; done"
        out = user(
            "inject", "--interposer", interposer.name, "--seed", seed, "eio@write:*#25%", "--", "sh", "-c", script
        ).out
        return re.findall(r"^a[0-9]+$", out, re.MULTILINE)

    first = struck("1", "a")
    assert 10 < len(first) < 40
    assert struck("1", "b a") == first
    assert struck("2", "a") != first


@pytest.mark.parametrize(
    ("script", "status"),
    [("echo new > f", 1), ("echo new > t && mv t f", 1), ("echo new > t && sync t && mv t f && sync .", 0)],
)
def test_the_verdicts_are_those_of_the_default(user, interposer, script, status):
    def verdicts(name):
        done = user("check", "--interposer", name, "--setup", "echo old > f", "--", "sh", "-c", script)
        assert done.status == status
        return {trial["id"]: trial["verdict"] for trial in done.report["trials"]}

    assert verdicts(interposer.name) == verdicts("syscall")


def test_a_soak_strikes_a_descriptor_that_has_come_to_mean_another_file(user, interposer):
    code = """
        import os
        spared, struck = (os.open(name, os.O_CREAT | os.O_WRONLY) for name in ("a", "b.log"))
        for change in ("0", "os.rename('a', 'a.log')", "os.rename('a.log', 'a')", "os.dup2(struck, spared)"):
            eval(change)
            try: print(os.write(spared, b"x"))
            except OSError: print("struck")
    """
    command = ("python", "-c", textwrap.dedent(code))
    done = user("inject", "--soak", "--interposer", interposer.name, "eio@write:*.log", "--", *command)
    assert done.out.split()[:4] == ["1", "struck", "1", "struck"]

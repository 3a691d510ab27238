"""Each of these ends with a true verdict or a clear error. `user` asserts that no scratch directory is left."""

import base64
import io
import json
import os
import platform
import subprocess
import tarfile

import psutil
import pytest

pytestmark = pytest.mark.slow

MARK = "CHAOSKIT_TEST_PROCESS_TREE"
SAVE = "open('t', 'w').write('new'); os.rename('t', 'f')"
DAMAGE = "open('f', 'w').write('new')"
ODD_PROGRAMS = {
    "reads stdin": "sys.stdin.read(); WORK",
    "daemonises": "WORK; os.fork() or (os.setsid(), time.sleep(600))",
    "stops itself": "p = os.getpid()\n"
    "while not (c := os.fork() if p == os.getpid() else 0): os.kill(p, 18); time.sleep(.01)\n"
    "os.kill(p, 19); WORK; os.kill(c, 9)",
    "200 threads": "[threading.Thread(target=time.sleep, args=[.1]).start() for _ in range(200)]; WORK",
    "execs from a thread": "words = [sys.executable, '-c', \"WORK\"]\n"
    "threading.Thread(target=os.execv, args=(words[0], words)).start()",
    "signals at 1 kHz": "signal.signal(14, lambda *_: None); signal.setitimer(0, .001, .001)\n"
    "[os.close(os.open('/dev/null', 65)) for _ in range(500)]; WORK; signal.setitimer(0, 0)",
    "asks for io_uring": "assert ctypes.CDLL(None).syscall(425, 1, 0) < 0; WORK",
}


@pytest.fixture(autouse=True)
def no_process_is_left(user):
    user.env[MARK] = str(user.home)
    yield
    assert not [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(MARK) == str(user.home)]


def check(user, code, *options):
    prelude = "import ctypes, os, signal, sys, threading, time\n"
    return user("check", "--setup", "echo old > f", *options, "--", "python", "-ISc", prelude + code)


@pytest.mark.parametrize("interposer", ["syscall", "preload"])
@pytest.mark.parametrize("habit", ODD_PROGRAMS)
def test_an_odd_program_gets_its_true_verdict(user, habit, interposer):
    done = check(user, ODD_PROGRAMS[habit].replace("WORK", DAMAGE), "--faults=kill", "--interposer", interposer)
    assert list(done.findings) == ["kill@write:f#1"] and len(done.report["trials"]) == 3, done.out


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        ("time.sleep(600)", ["--timeout=0.5"], "does not end"),
        ("os.kill(os.getpid(), 19)", ["--timeout=0.5"], "does not end"),
        ("while True: os.write(1, bytes(1 << 16))", [], "larger than the limit of 128 MiB"),
        ("while True: os.write(2, bytes(1 << 16))", [], "larger than the limit of 128 MiB"),
        (SAVE, ["--verify", "yes"], "larger than the limit of 128 MiB"),
        (SAVE, ["--verify", "sleep 600", "--timeout=0.5"], "--verify does not end"),
        ("os.fork(); held = b'x' * (60 << 20); time.sleep(600)", ["--max-memory=100M"], "100 MiB of --max-memory"),
    ],
    ids=range(7),
)
def test_a_runaway_is_stopped_and_is_no_pass(user, code, options, message):
    done = check(user, code, *options)
    assert done.status == 3 and message in done.out


def test_a_trial_over_the_memory_limit_is_inconclusive(user):
    code = f"try: {SAVE}\nexcept OSError: held = b'x' * (200 << 20); time.sleep(600)"
    done = check(user, code, "--faults=eio", "--max-memory=100M")
    assert done.status == 3 and "eio@create:t#1 and 1 more: it used more than the 100 MiB" in done.out


if platform.machine() == "x86_64":  # most aarch64 servers run no 32-bit code

    def test_a_32_bit_program_is_inconclusive(user, compile_c):
        source = r"""void _start(void) {
            __asm__ volatile("int $0x80" :: "a"(8), "b"("f"), "c"(0600));
            __asm__ volatile("int $0x80" :: "a"(1), "b"(0));
        }"""
        done = user("check", "--", compile_c(source, "-m32", "-nostdlib", "-static", "-fno-pie"))
        assert done.status == 3 and "32-bit" in done.out


@pytest.mark.parametrize(
    "name", [b"a b\n@#:%*?", b"\xff\xfe", b"/".join([b"d" * 200] * 15)], ids=["signs", "bytes", "long"]
)
def test_an_odd_name_has_an_id_that_reproduces(user, name):
    code = f"os.makedirs(os.path.dirname({name!r}) or '.', exist_ok=True); open({name!r}, 'w').write('x')"
    done = check(user, code, "--faults=kill", "--html=r.html", "--junit=r.xml", "--markdown=r.md")
    (id,) = done.findings
    assert user("repro", "--from", "report.json", "--yes", id).status == 1


def test_a_path_past_the_limit_is_inconclusive(user):
    done = check(user, "[os.mkdir('d' * 200) or os.chdir('d' * 200) for _ in range(25)]; open('f', 'w')")
    assert done.status == 3 and "PATH_MAX" in done.out


def test_a_symlink_that_leads_out_is_never_followed(user, other_user):
    precious = other_user.write("precious/f", "mine")
    precious.parent.chmod(0o555)
    code = f"os.symlink('{precious.parent}', 'd'); os.unlink('d'); os.mkdir('d'); open('d/f', 'w').write('x')"
    done = check(user, code + f"; os.symlink('{precious}', 'out')", "--model=posix")
    assert done.status == 1 and user("repro", next(iter(done.findings))).status == 1
    assert precious.read_text() == "mine" and precious.parent.stat().st_mode & 0o777 == 0o555


@pytest.mark.parametrize(
    "members", [[("../escaped", None)], [("l", "SYM"), ("l/escaped", None)], [("l", "HARD")]], ids=range(3)
)
def test_no_path_in_a_report_reaches_outside(user, other_user, members):
    precious, packed = other_user.write("precious", "mine"), io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, link in members:
            member = tarfile.TarInfo(name)
            if link:
                member.type, member.linkname = (
                    (tarfile.SYMTYPE, str(precious.parent)) if link == "SYM" else (tarfile.LNKTYPE, str(precious))
                )
            archive.addfile(member)
    report = check(user, DAMAGE, "--faults=kill").report
    report["request"]["copies"] = [
        {"source": "x", "name": "x", "archive": base64.b64encode(packed.getvalue()).decode()}
    ]
    user.write("forged.json", json.dumps(report))
    done = user("repro", "--from", "forged.json", "--yes", "kill@write:f#1")
    assert done.status == 2 and "outside the scratch directory" in done.err
    assert os.listdir(other_user.home) == ["precious"] and precious.stat().st_nlink == 1


def test_two_runs_at_once_are_both_recorded(user):
    both = [user.start("check", "--setup", "echo old > f", "--", "sh", "-c", "echo new > f") for _ in range(2)]
    assert [("warning" in running.communicate()[0], running.returncode) for running in both] == [(False, 1)] * 2
    assert [path.suffix for path in user.home.glob(".chaoskit/runs/*")] == [".json"] * 2


@pytest.mark.root
@pytest.mark.parametrize("size", ["16k", "200k", "600k"])
def test_a_full_scratch_disk_gives_no_verdict(user, size):
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "scratch", user.temporary], check=True)
    try:
        done = check(user, "open('t', 'w').write('x' * 300_000); os.rename('t', 'f')", "--faults=kill,eio")
    finally:
        subprocess.run(["umount", user.temporary], check=True)
    assert done.status == 4 and "scratch disk" in done.err

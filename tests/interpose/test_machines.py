"""Machines that allow less than this one: a container's seccomp profile, Yama, limits, and a user who is not root."""

import os
import platform
import signal
import subprocess
import sys

import psutil
import pytest

from chaoskit import Program
from chaoskit.core.schedule import CLEAN
from chaoskit.sweep.record import record

SAVE = ("--setup", "echo old > f", "--", "sh", "-c", "echo new > t && sync t && mv t f && sync .")
PIDFD_GETFD = 438
NO_SUCH_CALL = 1000
PROCESS_VM_READV, SIGNALFD4 = {"x86_64": (310, 289), "aarch64": (270, 74)}[platform.machine()]
# Like a container's profile, this refuses every number that it does not know, and the one that it is given.
SANDBOX = """
import ctypes, os, struct, sys
refused, errno = map(int, sys.argv[1:3])
LOAD, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x15, 0x35, 0x06
steps = [(LOAD, 0, 0, 0), (IF_EQUAL, 1, 0, refused), (IF_AT_LEAST, 0, 1, 1000), (RETURN, 0, 0, 0x50000 + errno)]
steps.append((RETURN, 0, 0, 0x7FFF0000))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in steps))
libc = ctypes.CDLL(None)
assert libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0
os.execvp(sys.argv[3], sys.argv[3:])
"""
# Root loses its right to read any file.
AS_A_MERE_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


def refusing(number, errno=1):
    return [sys.executable, "-c", SANDBOX, str(number), str(errno)]


def run(user, *command, **options):
    done = subprocess.run(command, cwd=user.home, env=user.env, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("refused", [PIDFD_GETFD, NO_SUCH_CALL], ids=["by default", "with SYS_PTRACE"])
def test_in_a_container_inject_gives_each_call_its_own_result(user, refused):
    code = """if True:
        import chaoskit, os
        fd = os.open("f", os.O_WRONLY | os.O_CREAT)
        with chaoskit.inject("enospc@write:f#2", "."):
            for text in (b"a", b"bb", b"ccc"):
                try:
                    print(os.write(fd, text))
                except OSError as error:
                    print(error.errno)
    """
    assert run(user, *refusing(refused), "python", "-c", code) == (0, "1\n28\n3\n")
    assert (user.home / "f").read_text() == "accc"


def test_doctor_tries_what_a_container_refuses(user):
    status, said = run(user, *refusing(PIDFD_GETFD), "chaoskit", "doctor")
    assert status == 0 and "off   descriptors" in said and "ok    own process" in said
    status, said = run(user, *refusing(PROCESS_VM_READV), "chaoskit", "doctor")
    assert status == 4 and "FAIL  syscall interposer" in said and "off   preload interposer" in said


@pytest.mark.parametrize("errno", [1, 38], ids=["EPERM", "ENOSYS"])
def test_where_no_call_can_be_read_the_machine_is_blamed_and_no_file_is_changed(user, errno):
    command = ("chaoskit", "check", "--", "sh", "-c", f"echo x > {user.home}/precious")
    status, said = run(user, *refusing(PROCESS_VM_READV, errno), *command)
    assert status == 3 and "refuses process_vm_readv" in said and "DUMPABLE" not in said
    assert not (user.home / "precious").exists()


def test_a_call_that_the_supervisor_is_refused_is_named(user):
    status, said = run(user, *refusing(SIGNALFD4), "chaoskit", "check", *SAVE)
    assert status == 4 and "cannot watch for signals: Operation not permitted" in said and "disk" not in said


def test_an_ignored_sigchld_changes_nothing(user):
    def ignore():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    assert run(user, "chaoskit", "check", *SAVE, preexec_fn=ignore)[0] == 0
    code = "import chaoskit; chaoskit.Check(['ln', '-s', 'a', 'f'], faults='kill').run()"
    assert run(user, "python", "-c", code, preexec_fn=ignore) == (0, "")


@pytest.mark.parametrize(
    ("limit", "script"), [("--fsize=100000", "echo new > f"), ("--fsize=30000000", "truncate -s 1G f")]
)
def test_a_limit_on_the_size_of_files_is_named(user, limit, script):
    status, said = run(user, "prlimit", limit, "chaoskit", "check", "--", "sh", "-c", script)
    assert status in (3, 4) and "`ulimit -f` is too low" in said and "--copy" not in said and "full" not in said


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo new > f; chmod 0 f", "f can't be read"),
        ("umask 577; cp f g; chmod 644 g", "a copy into a file that can't be read"),
        ("echo new > f; kill -SEGV $$", "dies of SIGSEGV without any fault"),
        ("no-such-command", "can't find or run a command"),
        ("echo new > f; chattr +A f", "That may be because the program was refused chattr's flags"),
    ],
)
@pytest.mark.needs("chattr")
def test_an_inconclusive_run_names_its_real_cause(user, script, reason):
    status, said = run(user, *AS_A_MERE_USER, "chaoskit", "check", "--setup", "echo old > f", "--", "sh", "-c", script)
    assert status == 3 and reason in said and "--copy" not in said and "already running" not in said, said


def test_a_slow_checker_is_told_to_raise_the_timeout(user):
    done = user("check", "--timeout", "2s", "--observe", "sleep 1000", *SAVE)
    assert done.status == 3 and "raise --timeout" in done.out.lower()


def test_whoever_reads_a_programs_memory_is_its_ancestor_as_yama_requires(system, interposer):
    """The shell ends, so that its child is left to whoever takes in orphans."""
    with system(["sh", "-c", "sleep 1000 & echo $!"]).prepare(CLEAN) as recording:
        program = Program(recording, ())
        program.start()
        assert program.wait(60) == 0
        ancestors = [each.cmdline()[0].rpartition("/")[2] for each in psutil.Process(int(program.stdout)).parents()[:2]]
    readers = ["chaoskit-supervisor", *([] if interposer.name == "syscall" else ["chaoskit-guard"])]
    assert ancestors[: len(readers)] == readers


@pytest.mark.parametrize("interposer", ["syscall"], indirect=True)
def test_a_writer_that_is_killed_at_any_instant_leaves_a_true_trace(system, compile_c):
    """Each write has as many bytes as the number of its descriptor, which aarch64 keeps where the result goes."""
    source = """
        #include <fcntl.h>
        #include <signal.h>
        #include <sys/uio.h>
        #include <sys/wait.h>
        #include <unistd.h>

        int main(void) {
            static char bytes[64] = "0123456789";
            int fd = open("log", O_WRONLY | O_CREAT | O_APPEND, 0644);
            for (int round = 0; round < 400; round++) {
                pid_t writer = fork();
                while (writer == 0)
                    writev(fd, &(struct iovec){bytes, fd}, 1);
                usleep(500 + 7 * round);
                kill(writer, SIGKILL);
                waitpid(writer, NULL, 0);
            }
            return write(fd, "end", 3) != 3;
        }
    """
    assert record(system([compile_c(source)])).trace.final.files()["log"].size > 3

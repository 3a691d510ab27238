"""Conformance: short reads, errors at close, signals, and disks that stay full, read-only or apart."""

import errno
import signal

import pytest

from chaoskit.core.rule import Rule
from chaoskit.core.schedule import Schedule
from chaoskit.interpose.interposers import INTERPOSERS

sees_own_calls = pytest.mark.parametrize("interposer", [INTERPOSERS["syscall"], INTERPOSERS["preload"]])
# `show` prints what a call has returned, or its errno as a negative number.
SHOW = """
def show(call, *arguments):
    try:
        print(call(*arguments) or 0, flush=True)
    except OSError as error:
        print(-error.errno, flush=True)
"""


@pytest.fixture
def run_under(system):
    """Gives the numbers that the code has printed, and the files that it has left. The trace must rebuild those."""

    def run(rule, code, setup=None):
        under_test = system(SHOW + "\n".join(line.removeprefix(" " * 8) for line in code.splitlines()), setup)
        done = under_test.run(Schedule.of(Rule.parse(rule)))
        assert not done.unfired, done.errors
        files = {path.name: path.read_bytes() for path in under_test.workspace.directory.iterdir()}
        assert files == {path: file.read() for path, file in done.trace.final.files().items()}
        return [int(word) for word in done.history.output.split()], files

    return run


@sees_own_calls
@pytest.mark.parametrize(
    "read", ["len(os.read(fd, 900))", "len(os.pread(fd, 900, 0))", "os.readv(fd, [bytearray(10), bytearray(890)])"]
)
def test_a_short_read_gives_half_of_what_is_there(run_under, read):
    code = f"fd = os.open('f', os.O_RDONLY); print({read}, len(os.read(fd, 900)))"
    assert run_under("short-read@read:f#1", code, "head -c 100 /dev/zero > f")[0] == [
        50,
        100 if "pread" in read else 50,
    ]


def test_a_failed_close_loses_only_what_was_unsynced_and_fails_the_next_sync_once(run_under):
    code = """
        fd = os.open('f', os.O_WRONLY)
        os.write(fd, b'AB'); os.fsync(fd); os.write(fd, b'CDEFGH')
        show(os.close, fd)
        show(os.fstat, fd)
        fd = os.open('f', os.O_RDONLY)
        show(os.fsync, fd); show(os.fsync, fd)
    """
    printed, files = run_under("close-error@close:f#1", code, "printf wxyz > f")
    assert printed == [-errno.EIO, -errno.EBADF, -errno.EIO, 0] and files == {"f": b"AByz"}


def test_the_close_of_a_file_with_nothing_unsynced_is_no_point(run_under):
    code = """
        for is_synced in (True, False):
            fd = os.open('f', os.O_WRONLY | os.O_APPEND)
            os.write(fd, b'x')
            is_synced and os.fsync(fd)
            show(os.close, fd)
    """
    assert run_under("close-error@close:f#1", code, ": > f") == ([0, -errno.EIO], {"f": b"x"})


def test_a_read_only_disk_refuses_every_change_and_still_reads(run_under):
    code = """
        fd = os.open('f', os.O_WRONLY)
        show(os.mkdir, 'd')
        for call in (os.write, fd, b'x'), (os.unlink, 'f'), (os.chmod, 'f', 0), (os.open, 'f', os.O_RDWR):
            show(*call)
        print(len(open('f').read()), os.statvfs('.').f_flag & os.ST_RDONLY, os.statvfs('/proc').f_flag & os.ST_RDONLY)
    """
    printed, files = run_under("read-only@mkdir:d#1", code, "echo old > f")
    assert printed[:6] == [*[-errno.EROFS] * 5, 4] and files == {"f": b"old\n"}


def test_only_a_full_disk_has_no_free_blocks(run_under):
    code = """
        fd = os.open('.', os.O_RDONLY)
        def free(): print(min(1, os.statvfs('.').f_bavail), min(1, os.fstatvfs(fd).f_bfree), flush=True)
        free(); show(os.mkdir, 'd'); free()
        print(min(1, os.statvfs('/dev/shm').f_bavail))
    """
    assert run_under("disk-full@mkdir:d#1", code)[0] == [1, 1, -errno.ENOSPC, 0, 0, 1]


@pytest.mark.parametrize(("fault", "number"), [("interrupt", signal.SIGINT), ("interrupt:term", signal.SIGTERM)])
def test_an_interrupt_reaches_the_whole_group_once_the_call_is_made(run_under, fault, number):
    code = """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [2, 15])
        if os.fork():
            os.write(os.open('f', os.O_CREAT | os.O_WRONLY), b'x')
            os.wait()
        print(int(signal.sigwait([2, 15])), flush=True)
    """
    assert run_under(f"{fault}@write:f#1", code) == ([number, number], {"f": b"x"})


@sees_own_calls
def test_only_a_move_in_from_outside_crosses_devices(run_under):
    code = """
        staged = os.environ['TMPDIR'] + '/t'
        open(staged, 'w').close()
        show(os.rename, staged, 'g'); show(os.link, staged, 'h'); show(os.rename, 'f', 'i')
    """
    assert run_under("cross-device@rename:g#1", code, ": > f") == ([-errno.EXDEV, -errno.EXDEV, 0], {"i": b""})

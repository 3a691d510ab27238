"""`chaoskit mount`, used as a person would: programs work in the mount, and rules are armed from another shell."""

import errno
import fcntl
import mmap
import os
import signal
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing, contextmanager

import lmdb
import psutil
import pytest

from chaoskit.interpose.fuse.mounts import mounts
from chaoskit.interpose.kernel import Process

pytestmark = pytest.mark.fuse


def tell(user, command, *words):
    with user.start(command, "the mount", *words) as told:
        return "".join(told.communicate()), told.returncode


@contextmanager
def waiting_for_end_of(processes):
    handles = [Process(process.pid) for process in processes]
    yield
    for handle in handles:
        handle.wait(30)


def fails_with(number, work, *arguments):
    with pytest.raises(OSError) as raised:
        work(*arguments)
    assert raised.value.errno == number


def test_rules_are_armed_listed_and_cleared_from_another_shell(user, mounted):
    _, real, mountpoint = mounted()
    with open(mountpoint / "a.log", "wb", buffering=0) as log:
        assert tell(user, "arm", "enospc@write:*.log#2-3", "eio@fsync:**")[1] == 0
        log.write(b"1")
        fails_with(errno.ENOSPC, log.write, b"2")
        assert tell(user, "armed") == ("enospc@write:*.log#2-3  fired 1\neio@fsync:**  fired 0\n", 0)
        assert tell(user, "clear", "enospc@write:*.log#2-3") == ("eio@fsync:**  fired 0\n", 0)
        log.write(b"3")
        fails_with(errno.EIO, os.fsync, log.fileno())
        assert tell(user, "clear") == ("No rule is armed.\n", 0)
        os.fsync(log.fileno())
    assert (real / "a.log").read_bytes() == b"13"
    assert tell(user, "arm", "kill@write:f")[1] == tell(user, "clear", "eio@write:f")[1] == 2


def test_the_control_socket_is_the_owners_alone(user, mounted):
    mounted()
    (control,) = user.temporary.glob("*/control")
    assert [stat.S_IMODE(path.stat().st_mode) for path in (control, control.parent)] == [0o600, 0o700]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_it_unmounts_on_every_way_out(mounted, number):
    server, _, mountpoint = mounted()
    descendants = psutil.Process(server.pid).children(recursive=True)
    busy = os.open(mountpoint, os.O_PATH)
    with waiting_for_end_of(descendants):
        server.send_signal(number)
    assert mountpoint not in mounts()
    os.close(busy)


def test_it_outlives_a_hangup_under_nohup(user, mounted):
    server, _, mountpoint = mounted(on_hangup=signal.SIG_IGN)
    server.send_signal(signal.SIGHUP)
    assert tell(user, "armed") == ("No rule is armed.\n", 0)
    assert mountpoint in mounts()


def test_doctor_clears_a_dead_mount(user, mounted):
    server, _, mountpoint = mounted()
    descendants = psutil.Process(server.pid).children(recursive=True)
    # fusermount would unmount as soon as the daemon dies, so it is stopped and killed first.
    descendants.sort(key=lambda process: process.name() != "fusermount")
    for process in (server, *descendants):
        process.send_signal(signal.SIGSTOP)
    with waiting_for_end_of(descendants):
        for process in (*descendants, server):
            process.kill()
    server.wait()
    assert user("doctor").status == 0 and mountpoint not in mounts()


@pytest.mark.parametrize("options", [(), ("--nfs",)])
def test_sqlite_in_wal_mode_lmdb_and_shared_mappings_run_on_it(mounted, options):
    _, real, mountpoint = mounted(*options)
    with closing(sqlite3.connect(mountpoint / "db", isolation_level=None)) as database:
        database.executescript("pragma journal_mode=wal; create table t(a); insert into t values (1)")
        other = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript('insert into t values (2)')"
        subprocess.run([sys.executable, "-c", other, mountpoint / "db"], check=True)
        assert database.execute("select sum(a) from t").fetchone() == (3,)
    for place, value in ((mountpoint, None), (real, b"v")):
        with lmdb.open(str(place), writemap=True) as store, store.begin(write=True) as transaction:
            assert transaction.replace(b"k", b"v") == value
    (mountpoint / "map").write_bytes(bytes(10))
    with open(mountpoint / "map", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[3] = 7
        mapping.flush()
        assert (real / "map").read_bytes()[3] == 7


def test_on_nfs_an_open_file_that_is_unlinked_keeps_a_name(mounted):
    _, _, mountpoint = mounted("--nfs")
    with open(mountpoint / "wal", "w") as file:
        (mountpoint / "wal").unlink()
        (nfs_file,) = mountpoint.iterdir()
        assert nfs_file.name.startswith(".nfs") and os.fstat(file.fileno()).st_nlink == 1
        fails_with(errno.EBUSY, nfs_file.unlink)


def test_on_nfs_a_file_that_another_host_removes_is_stale(mounted):
    _, real, mountpoint = mounted("--nfs")
    with open(mountpoint / "f", "wb", buffering=0) as file:
        (real / "f").unlink()
        fails_with(errno.ESTALE, os.fstat, file.fileno())
        fails_with(errno.ESTALE, os.fsync, file.fileno())


@pytest.mark.parametrize("ending", [os.fsync, os.close])
def test_on_nfs_a_write_error_comes_late(user, mounted, ending):
    _, _, mountpoint = mounted("--nfs")
    tell(user, "arm", "enospc@write:f")
    fd = os.open(mountpoint / "f", os.O_CREAT | os.O_WRONLY)
    assert os.write(fd, b"x") == 1
    fails_with(errno.ENOSPC, ending, fd)
    if ending is os.fsync:
        os.close(fd)


@pytest.mark.parametrize("lock", [fcntl.flock, fcntl.lockf])
@pytest.mark.parametrize("lease", ["0.01", "600"])
def test_on_nfs_a_dead_holders_lock_is_kept_for_the_lease(mounted, lock, lease):
    _, _, mountpoint = mounted("--nfs", "--lease", lease)
    holder = f"import fcntl, os, sys; f = open(sys.argv[1], 'w'); fcntl.{lock.__name__}(f, fcntl.LOCK_EX)"
    # A holder that exits by itself frees the lock at once, so the next one can take it before it is killed.
    subprocess.run([sys.executable, "-c", f"{holder}; os._exit(0)", mountpoint / "lock"], check=True)
    subprocess.run([sys.executable, "-c", f"{holder}; os.kill(os.getpid(), 9)", mountpoint / "lock"], timeout=30)
    taker = [sys.executable, "-c", holder, mountpoint / "lock"]
    if lease == "600":
        with pytest.raises(subprocess.TimeoutExpired):
            subprocess.run(taker, timeout=1)
    else:
        subprocess.run(taker, timeout=30, check=True)


@pytest.mark.needs("redis-server")
def test_redis_gets_enospc_when_it_is_armed_and_recovers_when_it_is_cleared(user, mounted):
    _, _, mountpoint = mounted()
    options = ["--port", "0", "--unixsocket", user.temporary / "r", "--dir", mountpoint, "--save", ""]

    def ask(*words):
        return subprocess.run(["redis-cli", "-s", options[3], *words], capture_output=True, text=True).stdout.strip()

    with subprocess.Popen(["redis-server", *options], stdout=subprocess.PIPE, text=True) as redis:
        try:
            next(line for line in redis.stdout if "ready to accept" in line.lower())
            tell(user, "arm", "enospc@write:**")
            assert ask("set", "k", "v") == "OK" and ask("save") == "ERR"
            assert next(line for line in redis.stdout if "error" in line).endswith("No space left on device\n")
            tell(user, "clear")
            assert ask("save") == "OK" and (mountpoint / "dump.rdb").exists()
        finally:
            redis.kill()


def test_a_sibling_whose_name_begins_like_the_directory_is_not_redirected(user):
    script = 'echo "$1" | grep -q "mount-0/f$" && ! echo "$2" | grep -q "mount-0" && echo new > "$1"'
    done = user("trace", "--interposer", "fuse", "--", "sh", "-c", script, "sh", "{dir}/f", "{dir}0/f")
    assert done.status == 0 and "write:f#1" in done.out


def test_without_fuse_it_says_what_to_install(user):
    user.env["PATH"] = os.path.dirname(sys.executable)
    done = user("check", "--interposer", "fuse", "--", "/bin/sh", "-c", "echo > f")
    assert done.status == 4 and "apt install fuse3 libfuse2" in done.err
    assert user("doctor").status == 0


def test_an_ofd_lock_ends_with_its_holder(mounted):
    _, _, mountpoint = mounted()
    lock = "struct.pack('hhqqi', fcntl.F_WRLCK, 0, 0, 0, 0)"
    take = f"import fcntl, os, struct, sys; fcntl.fcntl(os.open(sys.argv[1], 0o102), fcntl.F_OFD_SETLKW, {lock})"
    assert subprocess.run([sys.executable, "-c", f"{take}; os.kill(os.getpid(), 9)", mountpoint / "f"]).returncode == -9
    subprocess.run([sys.executable, "-c", take, mountpoint / "f"], timeout=30, check=True)


@pytest.mark.parametrize("options", [(), ("--nfs",)])
def test_only_on_nfs_does_flock_meet_a_range_lock_and_need_a_writable_file(mounted, options):
    _, real, mountpoint = mounted(*options)
    other = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    with open(mountpoint / "f", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert subprocess.run([sys.executable, "-c", other, file.name], capture_output=True).returncode == len(options)
        with open(real / "f") as on_another_host:
            fails_with(errno.EAGAIN, fcntl.flock, on_another_host, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if options:
        with open(mountpoint / "f") as file:
            fails_with(errno.EBADF, fcntl.flock, file, fcntl.LOCK_EX)

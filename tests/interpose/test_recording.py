"""Conformance: each interposer records the same, except where it declares a limit.

`record` refuses a trace whose replay differs from the real directory, so each route is held to that.
"""

import errno
import platform
from dataclasses import dataclass
from pathlib import Path

import pytest
from msgspec.structs import replace

from chaoskit import Inconclusive
from chaoskit.core.errors import ChangeStopped
from chaoskit.core.op import CHANGES, SYNCS, Flag, Kind
from chaoskit.core.schedule import CLEAN
from chaoskit.interpose.interposers import ABILITIES, INTERPOSERS
from chaoskit.sweep.record import record
from chaoskit.system.command import CommandSystem
from chaoskit.system.scratch import Scratch

SYS_WRITE = {"x86_64": 1, "aarch64": 64}[platform.machine()]
SYS_IO_URING_SETUP = 425
SETUP = "printf 0123456789 > old; mkdir sub; ln -s old alias"
# A route is one way for a program to change its directory, as Python code or as a command.
ROUTES = {
    "dup": "fd = os.open('f', os.O_CREAT | os.O_WRONLY); os.dup2(fd, 1); os.close(fd); os.write(1, b'x')",
    "append": "fd = os.open('old', os.O_APPEND | os.O_WRONLY); os.write(fd, b'a'); os.pwrite(fd, b'b', 0)",
    "writev": "fd = os.open('old', os.O_WRONLY); os.writev(fd, [b'a', b'', b'bc']); os.pwritev(fd, [b'd'], 20)",
    "inherited": "os.system('(echo a; /bin/echo b) > f')",
    "tmpfile": """
        fd = os.open('.', os.O_TMPFILE | os.O_WRONLY); os.write(fd, b'x')
        os.link(f'/proc/self/fd/{fd}', 'f', src_dir_fd=fd, follow_symlinks=True)""",
    "copy_file_range": """
        offsets = (ctypes.byref(ctypes.c_long(offset)) for offset in (2, 5))
        source, target = os.open('old', 0), os.open('f', os.O_CREAT | os.O_WRONLY)
        ctypes.CDLL(None).copy_file_range(source, next(offsets), target, next(offsets), ctypes.c_long(1 << 30), 0)""",
    "sendfile": "os.sendfile(os.open('f', os.O_CREAT | os.O_WRONLY), os.open('old', 0), 1, 100)",
    "splice": "r, w = os.pipe(); os.write(w, b'abc'); os.splice(r, os.open('old', os.O_WRONLY), 100)",
    "fallocate": "os.posix_fallocate(os.open('old', os.O_WRONLY), 0, 10000)",
    "punch": "ctypes.CDLL(None).fallocate(os.open('old', os.O_WRONLY), 3, ctypes.c_long(2), ctypes.c_long(3))",
    "truncate": "os.truncate('alias', 3); os.truncate('old', 9000)",
    "hard link": "os.link('old', 'sub/new'); os.unlink('old'); open('sub/new', 'a').write('x')",
    "symlink": "os.symlink('sub', 'door'); open('door/f', 'w').write('x'); open('alias', 'a').write('y')",
    "at calls": """
        d = os.open('sub', 0); os.mkdir('in', dir_fd=d); os.rename('old', 'in/f', dst_dir_fd=d)
        os.chdir('sub/in'); open('../../g', 'w').write('x')""",
    "renamed while open": "f = open('sub/f', 'w'); os.rename('sub', 'bus'); f.write('x'); f.close()",
    "unlinked while open": "f = open('old', 'w'); os.unlink('old'); open('old', 'w'); f.write('x'); f.close()",
    "exchange": "assert not ctypes.CDLL(None).renameat2(-100, b'old', -100, b'sub', 2)",
    "moved in": ["sh", "-c", "t=$(mktemp); echo x > $t; mv $t old; echo y >> old"],
    "directory moved in": """
        t = os.environ['TMPDIR'] + '/t'; os.makedirs(t + '/a'); open(t + '/a/f', 'w').write('x'); os.rename(t, 'in')""",
    "moved out": "os.rename('old', os.environ['TMPDIR'] + '/t')",
    "mapping": "m = mmap.mmap(os.open('old', os.O_RDWR), 0); m[2:4] = b'xy'",
    "large write": "open('f', 'wb').write(os.urandom(3 << 20))",
    "odd names": r"open(b'a b\n@#:%*\xff', 'w').write('x')",
    "fifo": "os.mkfifo('pipe'); open('f', 'w').write('x')",
    "exec from a thread": "threading.Thread(target=os.execlp, args=('sh', 'sh', '-c', 'echo x > f')).start()",
    "racing appends": """
        fd = os.open('f', os.O_CREAT | os.O_APPEND | os.O_WRONLY)
        for n in range(4):
            threading.Thread(target=lambda n=n: [os.write(fd, bytes([n]) * (n + 1)) for _ in range(500)]).start()""",
    "syncfs": "open('f', 'w').write('x'); ctypes.CDLL(None).syncfs(os.open('.', 0))",
    "syncs": "fd = os.open('old', os.O_RDWR); os.write(fd, b'x'); os.fdatasync(fd); os.fsync(os.open('.', 0))",
    "synchronous write": "os.write(os.open('old', os.O_RDWR | os.O_DSYNC), b'x'); os.chmod('old', 0o600)",
    "replaced while open": "f = open('old'); open('t', 'w').write('x'); os.rename('t', 'old'); os.fstat(f.fileno())",
    "empty environment": "import subprocess; subprocess.run(['/bin/sh', '-c', '/bin/echo x > f'], env={})",
    "syscall function": f"fd = os.open('old', os.O_WRONLY); ctypes.CDLL(None).syscall({SYS_WRITE}, fd, b'x', 1)",
}
# An interposer that lacks the ability which a route needs must make the run inconclusive.
NEEDED_ABILITIES = {
    "tmpfile": "rare-calls",
    "exchange": "rare-calls",
    "moved in": "moves",
    "directory moved in": "moves",
    "moved out": "moves",
    "mapping": "mappings",
    "syncfs": "sync-all",
}
ROUTES_THAT_VARY = ("large write", "racing appends")
STDIO = """
    #include <fcntl.h>
    #include <stdio.h>
    #include <stdlib.h>
    int main(int count, char **words) {
        char name[] = "tXXXXXX";
        FILE *file = fdopen(mkstemp(name), "w");
        fputs("x", file);
        fclose(file);
        rename(name, "f");
        fprintf(freopen("old", "a", stderr), "%d", open(words[0], count - 1) > 0);
        remove("alias");
        return fputs("y", fopen("g", "wx")) < 0;
    }
"""


@dataclass
class Mutation:
    """The part of a change or a sync on which all interposers must agree."""

    kind: Kind
    node: int
    name: str
    offset: int
    data: bytes
    is_synced: bool

    def is_continued_by(self, other):
        is_same_call = (self.kind, self.node, self.name) == (other.kind, other.node, other.name)
        return is_same_call and bool(other.data) and other.offset == self.offset + len(self.data)


def mutations(trace):
    """Joins the pieces of a write, and leaves out the names of open files, since FUSE keeps neither as they were."""
    found = []
    for op in trace.ops:
        if op.error or op.kind not in CHANGES | SYNCS:
            continue
        name = op.path if op.parent and op.kind is not Kind.CREATE else ""
        mutation = Mutation(op.kind, op.node, name, op.offset, op.data, bool(op.flags & Flag.SYNCED))
        if found and found[-1].is_continued_by(mutation):
            found[-1].data += mutation.data
        else:
            found.append(mutation)
    return found


def as_the_default_records(under_test):
    """Runs the same command again under the default interposer, and returns its mutations."""
    with Scratch() as scratch:
        return mutations(record(CommandSystem(replace(under_test.request, interposer="syscall"), scratch)).trace)


@pytest.mark.parametrize("route", ROUTES)
def test_the_trace_rebuilds_what_the_program_left(system, interposer, route):
    under_test = system(ROUTES[route], SETUP)
    if NEEDED_ABILITIES.get(route) in interposer.limits:
        with pytest.raises(Inconclusive):
            record(under_test)
        return
    trace = record(under_test).trace
    assert trace.final.differences(trace.initial)
    if route not in ROUTES_THAT_VARY:
        assert mutations(trace) == as_the_default_records(under_test)


@pytest.mark.parametrize("flags", [["-O0"], ["-O2", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"], ["-static"]])
def test_stdio_and_temporary_files_are_seen(system, interposer, compile_c, flags):
    under_test = system([compile_c(STDIO, *flags)], SETUP)
    if "-static" in flags and "raw-calls" in interposer.limits:
        with pytest.raises(Inconclusive, match="use --interposer syscall"):
            record(under_test)
    else:
        assert mutations(record(under_test).trace) == as_the_default_records(under_test)


def test_a_hidden_call_that_leaves_no_mark_is_still_noticed(system, interposer):
    # A function that is looked up in libc itself bypasses any preloaded library.
    code = "fd = os.open('f', os.O_CREAT | os.O_WRONLY); ctypes.CDLL('libc.so.6').fsync(fd)"
    if "raw-calls" in interposer.limits:
        with pytest.raises(Inconclusive, match="use --interposer syscall"):
            record(system(code))
    else:
        assert Kind.FSYNC in [op.kind for op in record(system(code)).trace.ops]


def test_the_users_own_preload_is_kept(system, compile_c, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", compile_c("int getppid(void) { return 424242; }", "-shared", "-fPIC"))
    assert record(system("open('f', 'w').write(str(os.getppid()))")).trace.final.files()["f"].read() == b"424242"


def test_a_sanitized_program_runs_where_that_is_declared(system, interposer, compile_c):
    # On aarch64 the leak checker takes seconds at the exit, and under an emulator many times that.
    under_test = system([compile_c(STDIO, "-fsanitize=address")], SETUP, timeout_s=300)
    status = under_test.run(CLEAN).history.exit_status
    if interposer.name == "syscall":
        assert status != 0  # The leak checker needs ptrace, and a process can have only one tracer.
    else:
        assert status == 0


def test_a_change_to_the_users_own_files_is_stopped(system, tmp_path):
    with pytest.raises(ChangeStopped, match="mine"):
        record(system(f"open('f', 'w'); open('{tmp_path}/mine', 'w')"))
    assert not (tmp_path / "mine").exists()


def test_the_table_in_the_docs_says_what_each_declares():
    rows = [
        " | ".join([f"| {text}", *(each.limits.get(name, "yes") for each in INTERPOSERS.values())]) + " |"
        for name, text in ABILITIES.items()
    ]
    header = f"| | {' | '.join(f'`{name}`' for name in INTERPOSERS)} |\n|---|---|---|---|\n"
    assert header + "\n".join(rows) + "\n\n" in (Path(__file__).parents[2] / "docs/interposers.md").read_text()


def test_output_is_in_order_with_the_operations(system):
    code = "fd = os.open('f', os.O_CREAT | os.O_WRONLY | os.O_DSYNC); os.write(1, b'a'); os.write(fd, b'x'); print('b')"
    ops = record(system(code)).trace.ops
    assert [op.kind for op in ops] == [Kind.CREATE, Kind.PRINT, Kind.WRITE, Kind.PRINT, Kind.EXIT]
    assert ops[2].flags & Flag.SYNCED


def test_a_change_that_is_not_seen_is_inconclusive(system, monkeypatch):
    unseen = system("open('f', 'w').write('x')")
    fill = unseen.workspace.fill

    def fill_and_add_a_file(tree):
        volume = fill(tree)
        (volume.root / "h").touch()
        return volume

    monkeypatch.setattr(unseen.workspace, "fill", fill_and_add_a_file)
    with pytest.raises(Inconclusive, match="does not rebuild h"):
        record(unseen)


def test_io_uring_is_followed_or_else_refused_with_a_caveat(system, interposer):
    code = f"""
        ctypes.CDLL(None, use_errno=True).syscall({SYS_IO_URING_SETUP}, 1, ctypes.create_string_buffer(120))
        open('f', 'w').write(str(ctypes.get_errno()))
    """
    trace = record(system(code)).trace
    is_refused = "asynchronous" in interposer.limits
    assert trace.final.files()["f"].read() == b"%d" % (errno.ENOSYS if is_refused else 0)
    assert any("io_uring" in caveat for caveat in trace.notes(Kind.CAVEAT)) == is_refused


@pytest.mark.parametrize("interposer", [INTERPOSERS["syscall"], INTERPOSERS["preload"]])
def test_a_store_into_the_last_block_is_seen_although_an_append_follows(system):
    code = "fd = os.open('f', os.O_RDWR | os.O_APPEND); mmap.mmap(fd, 0)[0] = 88; os.write(fd, b'!')"
    ops = record(system(code, "printf abc > f")).trace.ops
    assert [(str(op.kind), op.data) for op in ops if op.changes] == [("store", b"Xbc"), ("write", b"!")]

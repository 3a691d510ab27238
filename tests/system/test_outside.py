"""Nothing outside the scratch directory is changed or unseen: it is stopped, watched in a private copy, or ignored."""

import mmap
import os
import shlex
import subprocess
import sys

import pytest

from chaoskit import Check, Inconclusive, Violation
from chaoskit.core.errors import ChangeStopped, UsageError
from chaoskit.core.ignoring import is_ignored, patterns_for
from chaoskit.core.request import CheckRequest
from chaoskit.core.schedule import CLEAN
from chaoskit.system import disk
from chaoskit.system.command import CommandSystem
from chaoskit.system.scratch import Scratch
from tests.sweep.test_shortcuts import report_of

SAFE_SAVE = "echo new > t && sync t && mv t f && sync ."
CHANGES = [
    "open('f', 'w')",
    "open('f', 'a')",
    "os.open('f', os.O_RDONLY | os.O_TRUNC)",
    "open('new', 'x')",
    "open('link', 'r+')",
    "open(f'/proc/self/fd/{os.open(\"f\", os.O_PATH)}', 'w')",
    "os.open('f', os.O_RDWR, dir_fd=os.open('.', os.O_PATH))",
    "os.dup2(os.open('f', os.O_RDONLY), 0); open('/dev/stdin', 'w')",
    "os.symlink('/proc/self/cwd', inside + '/l'); open(inside + '/l/f', 'w')",
    "os.symlink(os.getcwd(), inside + '/l'); os.utime(inside + '/l/', (1, 1), follow_symlinks=False)",
    "os.truncate('f', 0)",
    "os.unlink('f')",
    "os.rmdir('d')",
    "os.mkdir('new')",
    "os.symlink('f', 'new')",
    "os.link('f', 'new')",
    "os.rename('f', 'new')",
    "os.rename('f', inside + '/f')",
    "open(inside + '/t', 'w'); os.rename(inside + '/t', 'f')",
    "os.chmod('f', 0o600)",
    "os.chmod(os.open('f', os.O_RDONLY), 0o600)",
    "os.utime('f', (1, 1))",
    "os.utime(os.open('f', os.O_RDONLY))",
    "os.setxattr('f', 'user.a', b'b')",
    "os.mkfifo('new')",
    "import socket; socket.socket(socket.AF_UNIX).bind('new')",
]


@pytest.fixture
def real(tmp_path):
    """Gives a directory of the user's. The test fails if it has changed by the end."""
    directory = tmp_path / "real"
    (directory / "d").mkdir(parents=True)
    (directory / "f").write_text("old\n")
    (directory / "link").symlink_to("f")
    before = disk.load(directory)[0]
    yield directory
    after = disk.scan(directory)[0]
    assert after.digest() == before.digest() and sorted(os.listdir(directory)) == ["d", "f", "link"]
    assert all(after.attributes_of(node) == before.attributes_of(node) for _, node in before.walk())


def python(change, real):
    return [sys.executable, "-ISc", f"import os; inside = os.getcwd(); os.chdir('{real}'); {change}"]


def test_each_kind_of_change_is_stopped_before_it_takes_effect(system, real):
    for change in CHANGES:
        with pytest.raises(ChangeStopped, match="real"):
            system(python(change, real)).run(CLEAN)


def test_a_helper_is_stopped_too(tmp_path, real):
    with Scratch() as scratch:
        for change in CHANGES:
            request = CheckRequest(command=["true"], origin=str(tmp_path), setup=shlex.join(python(change, real)))
            with pytest.raises(ChangeStopped, match="real"):
                CommandSystem(request, scratch).run(CLEAN)


def test_a_link_to_a_real_file_can_not_be_made(system, real):
    run = system(python("os.link('f', inside + '/f')", real)).run(CLEAN)
    assert b"cross-device" in run.errors


@pytest.mark.parametrize(("script", "verdict"), [(SAFE_SAVE, "pass"), ("echo new > f", "violation")])
@pytest.mark.parametrize("interposer_name", ["syscall", "preload"])
def test_a_place_that_is_changed_is_watched_and_judged(tmp_path, real, script, verdict, interposer_name):
    report = report_of(tmp_path, f"cd {real} && {script}", jobs=2, interposer=interposer_name)
    assert (report.verdict, report.watched) == (verdict, [str(real)])


def test_a_change_on_an_error_path_or_in_a_checker_is_caught_late(tmp_path, real):
    report = report_of(tmp_path, f"{SAFE_SAVE} || {{ : > {real}/f; exit 1; }}", faults=["eio"], jobs=2)
    assert report.verdict == "violation" and any(
        f"{real}/f is empty" in each.detail for trial in report.trials for each in trial.findings
    )
    report = report_of(tmp_path, SAFE_SAVE, verify=f"test ! -e t || rm {real}/f; grep -qx -e old -e new f")
    assert (report.verdict, report.watched) == ("pass", [str(real)])


def test_a_function_sees_the_private_copy(real):
    def save(directory):
        (real / "f").write_text("new\n")

    with pytest.raises(Violation, match="as its own disk"):
        Check(save, verify=lambda directory: bool((real / "f").read_text()), faults=["kill"]).run()


def test_a_function_can_not_write_through_what_was_open_before(real):
    with (real / "f").open("r+b", buffering=0) as file, mmap.mmap(file.fileno(), 0) as mapping:

        def save(directory):
            mapping[0] = ord("X")
            file.write(b"BAD")

        with pytest.raises(Inconclusive, match="Bad file descriptor"):
            Check(save).run()


def test_a_thread_is_stopped_after_the_first_has_ended(system, real, compile_c):
    source = """
        #include <fcntl.h>
        #include <pthread.h>
        #include <unistd.h>
        static void *empty(void *path) { usleep(50000); _exit(open(path, O_WRONLY | O_TRUNC) < 0); }
        int main(int count, char **words) {
            pthread_create(&(pthread_t){0}, 0, empty, words[1]);
            pthread_exit(0);
        }
    """
    with pytest.raises(ChangeStopped, match="real"):
        system([compile_c(source, "-pthread"), str(real / "f")]).run(CLEAN)


def test_no_real_directory_can_be_mounted_inside(tmp_path, real):
    report = report_of(tmp_path, f"mkdir m; unshare -rm sh -c 'mount --bind {real} m; echo new > m/f'", faults=["kill"])
    assert any("refused a mount" in warning for warning in report.warnings)


def test_a_cut_link_and_a_refused_rename_are_mentioned(tmp_path, real):
    (tmp_path / "other").mkdir()
    os.link(real / "f", tmp_path / "other/f")
    report = report_of(tmp_path, f"echo new > {tmp_path}/other/f; mv f {tmp_path}/other/g", faults=["kill"])
    assert all(any(word in warning for warning in report.warnings) for word in ("hard link", "EXDEV"))


def test_only_what_is_touched_is_copied_and_the_rest_can_be_read(user):
    home = user.home / "person"
    user.write("person/big/kept", "kept\n")
    user.write("person/.rc", "old\n")
    for number in range(3):
        with (home / f"film-{number}").open("wb") as film:
            film.truncate(100 << 30)
    user.env["HOME"] = str(home)
    done = user(
        "inject", "eio@fsync:**#1", "--", "sh", "-c", "cat ~/big/kept > ~/.rc; stat -c %s ~/film-1 > size; sync ~/.rc"
    )
    assert done.status == 0 and "Starting again" in done.err and (home / ".rc").read_text() == "old\n"
    (copy,) = disk.home_of_copies(user.kept(done)).iterdir()
    assert (copy / ".rc").read_text() == "kept\n" and (user.kept(done) / "size").read_text() == f"{100 << 30}\n"
    assert (copy / "film-1").stat().st_size == 0 and not list((copy / "big").iterdir())


def test_places_with_a_rename_between_them_are_joined(tmp_path):
    for name in ("spool/new", "spool/cur"):
        (tmp_path / name).mkdir(parents=True)
    move = "python -ISc \"import os; os.rename('new/m', 'cur/m')\""
    script = f"cd {tmp_path}/spool && echo 1 > new/m && sync new/m && {move} && sync cur"
    report = report_of(tmp_path, script, faults=["kill", "power-loss"])
    assert (report.verdict, report.watched) == ("pass", [f"{tmp_path}/spool"])


def test_a_directory_that_is_renamed_has_its_large_files_in_every_state(tmp_path):
    (tmp_path / "top/a").mkdir(parents=True)
    (tmp_path / "top/a/large").write_bytes(b"x" * (2 << 20))
    verify = f"test $(cat {tmp_path}/top/?/large | wc -c) = {2 << 20}"
    report = report_of(tmp_path, f"cd {tmp_path}/top && mv a b && sync .", verify=verify, faults=["power-loss"])
    assert report.verdict == "pass" and (tmp_path / "top/a/large").exists()


@pytest.mark.parametrize(("sync", "verdict"), [("sync -f f", "violation"), ("sync -f $W", "pass"), ("sync", "pass")])
def test_each_watched_directory_is_a_disk_of_its_own(tmp_path, real, sync, verdict):
    script = f"W={real}; echo new > $W/t && sync $W/t && mv $W/t $W/f && touch f && {sync}"
    assert report_of(tmp_path, script, watch=[str(real)], faults=["power-loss"]).verdict == verdict


def test_a_finding_in_a_watched_directory_is_reproduced(user, real):
    done = user("check", "--faults=power-loss", "--", "sh", "-c", f"cd {real}; echo new > t; mv t f; sync .")
    assert f"watched: {real}," in done.out
    again = user("repro", next(iter(done.findings)))
    assert again.status == 1 and next(disk.home_of_copies(user.kept(again)).glob("*/f")).read_text() != "new\n"


def test_without_namespaces_the_change_is_stopped_and_the_run_is_inconclusive(user, real):
    deny = 'echo 0 > /proc/sys/user/max_mnt_namespaces && exec chaoskit check "$@"'

    def check(*words):
        command = ["unshare", "--map-root-user", "sh", "-c", deny, "sh", *words]
        return subprocess.run(command, cwd=user.home, env=user.env, capture_output=True, text=True)

    stopped = check("--", "sh", "-c", f"{SAFE_SAVE} || {{ : > {real}/f; exit 1; }}")
    assert stopped.returncode == 3 and f"{real}/f" in stopped.stdout and "--home" in stopped.stdout
    assert check("--home", "--", "sh", "-c", f"cd $XDG_CONFIG_HOME && {SAFE_SAVE}").returncode == 0
    serial = check("-j2", "--faults=eio", "--setup", "pwd > where", "--", "sh", "-c", SAFE_SAVE)
    assert serial.returncode == 0 and "one at a time" in serial.stdout


def test_ignored_files_are_no_points_are_not_judged_and_are_listed(tmp_path):
    script = f"date >> logs/a; echo x >> {tmp_path}/outer.log; {SAFE_SAVE}"
    report = report_of(tmp_path, script, setup="mkdir logs", ignore=["logs", "*.log"])
    assert report.verdict == "pass" and not [trial for trial in report.trials if "log" in trial.id]
    assert report.ignored == ["logs/a", f"{tmp_path}/outer.log"] and (tmp_path / "outer.log").exists()


@pytest.mark.parametrize(
    ("glob", "named", "others"),
    [
        ("*.log", ["a.log", "d/a.log", "/var/a.log", "a.log/f"], ["a.logs", "/var/a.log/f"]),
        ("./cache/", ["cache", "cache/a/b"], ["d/cache", "/cache"]),
        ("{dir}/d/**/100%", ["d/100%", "d/e/f/100%"], ["100%"]),
        ("/var/log", ["/var/log/a"], ["var/log/a", "/var/logs"]),
    ],
)
def test_what_a_glob_names(glob, named, others):
    assert [path for path in (*named, *others) if is_ignored(path, patterns_for([glob]))] == named


@pytest.mark.parametrize("glob", ["", "/", "../x", "*.[ab]", "x" * 9000])
def test_a_glob_that_would_not_do_what_it_says_is_refused(glob):
    with pytest.raises(UsageError, match="--ignore"):
        patterns_for([glob])


def test_a_temporary_file_goes_through_and_one_that_stays_is_mentioned(tmp_path, tmp_path_factory):
    left = tmp_path_factory.mktemp("shared") / "left"
    report = report_of(tmp_path, f"t=$(mktemp -p /tmp); rm $t; echo > {left}; {SAFE_SAVE}", faults=["kill"])
    assert (report.verdict, report.watched) == ("pass", []) and [each for each in report.warnings if str(left) in each]


def test_dir_is_filled_in_helpers_however_it_is_quoted(user):
    user.env["TMPDIR"] = str(user.temporary / "it's a $dir")
    os.mkdir(user.env["TMPDIR"])
    verify = """dir=f; cd / && test -s {dir}/${dir} && test -s "{dir}/f" && test -s '{dir}/f'"""
    assert user("check", "--setup", "echo old > {dir}/f", "--verify", verify, "--", "sh", "-c", SAFE_SAVE).status == 0


@pytest.mark.root
@pytest.mark.parametrize("interposer_name", ["syscall", "preload"])
def test_the_program_and_its_helpers_run_as_the_user(tmp_path, interposer_name):
    is_nobody = 'test "$(id -un) $USER" = "nobody nobody" && test -O f -a -O . -a -w "$TMPDIR"'
    options = {
        "setup": f"echo old > f; {is_nobody}",
        "verify": f"{is_nobody} && test -s f",
        "user": "nobody",
        "jobs": 2,
    }
    assert report_of(tmp_path, f"{is_nobody} && {SAFE_SAVE}", interposer=interposer_name, **options).verdict == "pass"


def test_a_target_has_private_copies_of_its_further_directories(user, real):
    user.write(
        "target.py",
        f"""
        import os
        from chaoskit import Target

        class Split(Target):
            directories = ["{real}"]
            mutants = {{"wrong-disk": "It syncs the other disk."}}

            def connect(self):
                open("{user.home}/undeclared", "w").close()

            def write(self, key, value):
                with open("{real}/t", "w") as file:
                    file.write(value)
                    file.flush()
                    os.fsync(file)
                os.rename("{real}/t", f"{real}/d/{{key}}")
                os.fsync(os.open(self.directory if self.mutant else "{real}/d", os.O_RDONLY))

            def read_all(self):
                return {{key: open(f"{real}/d/{{key}}").read() for key in os.listdir("{real}/d")}}
        """,
    )
    words = ("--target", "target.py", "--faults", "power-loss", "--states=1", "-j1")
    done = user("run", *words)
    assert done.status == 0 and done.report["watched"] == [str(user.home), str(real)]
    assert user("run", *words, "--mutant", "wrong-disk").status == 1 and not (user.home / "undeclared").exists()


def test_the_shared_memory_of_a_killed_program_is_freed(tmp_path):
    memory = f"/dev/shm/chaoskit-test-{os.getpid()}"
    report = report_of(tmp_path, f"echo > {memory}; {SAFE_SAVE}", faults=["kill"], real_kills=True)
    assert report.verdict == "pass" and not os.path.exists(memory)

"""`check` and `run` take a store through the same stages, so they must agree on it."""

import os
import subprocess

import pytest

pytestmark = pytest.mark.slow

# `write` takes the name of a mistake to make, or an empty one.
STORE = """
    import ctypes, os, sys

    def write(directory, key, value, mistake):
        fd = os.open(f"{directory}/tmp", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        try:
            os.write(fd, value.encode())
            if mistake != "no-sync":
                os.fsync(fd)
        except OSError:
            if mistake == "call-that-is-not-followed":
                unknown_mode = 1 << 20
                ctypes.CDLL(None).fallocate(fd, unknown_mode, ctypes.c_int64(0), ctypes.c_int64(4096))
            if mistake == "unseen-change":
                with open(os.environ["UNSEEN_REQUESTS"], "w") as requests:
                    print(os.path.abspath(directory), file=requests)
                open(os.environ["UNSEEN_ANSWERS"]).read()
            if mistake != "error-ignored":
                raise
        finally:
            os.close(fd)
        os.rename(f"{directory}/tmp", f"{directory}/k-{key}")
        os.fsync(os.open(directory, os.O_RDONLY))

    if __name__ == "__main__":
        write(".", "a", "x" * 5000, sys.argv[1])
"""
TARGET = """
    import os, store
    from chaoskit import Target

    class Files(Target):
        def connect(self):
            pass

        def write(self, key, value):
            store.write(self.directory, key, value, os.environ["MISTAKE"])

        def read_all(self):
            return {path.name[2:]: path.read_text() for path in self.directory.glob("k-*")}
"""
# This runs outside chaoskit's process tree, and makes a file in each directory that it is told of.
OUTSIDER = 'while :; do read directory < "$UNSEEN_REQUESTS"; : > "$directory/unseen"; : > "$UNSEEN_ANSWERS"; done'


@pytest.fixture
def outsider(user):
    for name in ("UNSEEN_REQUESTS", "UNSEEN_ANSWERS"):
        user.env[name] = str(user.temporary / name)
        os.mkfifo(user.env[name])
    with subprocess.Popen(["sh", "-c", OUTSIDER], env=user.env) as process:
        yield
        process.kill()


@pytest.mark.parametrize(
    ("mistake", "fault", "verdict", "said"),
    [
        ("", "kill,eio,power-loss,fsync-loss", "pass", "PASS"),
        ("no-sync", "power-loss", "violation", "fix:    fsync tmp after"),
        ("error-ignored", "fsync-loss", "violation", "failed-sync-trusted"),
        ("call-that-is-not-followed", "fsync-loss", "inconclusive", "can't follow an fallocate"),
        ("unseen-change", "fsync-loss", "inconclusive", "does not rebuild unseen"),
    ],
)
def test_one_store_gets_one_verdict_from_check_and_from_run(user, outsider, mistake, fault, verdict, said):
    user.write("store.py", STORE)
    user.write("target.py", TARGET)
    user.env |= {"MISTAKE": mistake, "PYTHONDONTWRITEBYTECODE": "1"}
    options = ("--faults", fault, "--states=1", "-j1")
    checked = user("check", *options, "--", "python", "-S", "store.py", mistake)
    ran = user("run", *options, "--target", "target.py")

    def verdicts_at_the_first_write(report):
        """`run` makes further writes, and tries no kill after the last operation of this one."""
        trials = (trial for trial in report["trials"] if trial["id"].endswith(":tmp#1"))
        return {trial["id"]: trial["verdict"] for trial in trials if trial["fault"] != "power-loss"}

    assert checked.report["verdict"] == ran.report["verdict"] == verdict
    assert said in checked.out and said in ran.out
    assert verdicts_at_the_first_write(checked.report) == verdicts_at_the_first_write(ran.report)

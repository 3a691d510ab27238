"""The pytest plugin, in a suite of a user's."""

import re
import subprocess
import sys

MODULE = """
    import tempfile, os, pytest, chaoskit

    def save(directory):
        os.unlink(tempfile.mkstemp(dir=directory)[1])
        (directory / "f").write_text("new")

    saving = chaoskit.Check(save, setup="echo old > f", faults=["kill", "power-loss"])
    idle = chaoskit.Check(["true"])

    @pytest.mark.fault_points(saving)
    def test_save(point):
        saving.run(point)

    @pytest.mark.fault_points(idle)
    def test_idle(point):
        idle.run(point)
"""


def pytest_says(user, *words):
    done = subprocess.run(["pytest", "-q", *words], cwd=user.home, env=user.env, capture_output=True, text=True)
    assert not list(user.temporary.glob("chaoskit-*"))
    return done.stdout, set(re.findall(r"^FAILED test_it.py::(\S+)", done.stdout, re.MULTILINE))


def test_each_point_is_a_test_with_a_stable_id(user):
    user.write("test_it.py", MODULE)
    out, failed = pytest_says(user, "-n2")
    assert {"test_save[kill@write:f#1]", "test_save[power-loss@write:f#1]", "test_idle[all]"} < failed
    assert "VIOLATION  neither the old state nor the new" in out and "changed nothing" in out
    assert " passed" in out
    again, failed_again = pytest_says(user, "--lf")
    assert failed_again == failed and " passed" not in again.splitlines()[-1]
    assert pytest_says(user, "-k", "kill and write")[1] == {"test_save[kill@write:f#1]"}


def test_the_plugin_imports_nothing_until_it_is_used():
    code = (
        "import pytest, sys; known = set(sys.modules); import chaoskit.plugin; print(sorted(set(sys.modules) - known))"
    )
    assert subprocess.check_output([sys.executable, "-Pc", code], text=True) == "['chaoskit', 'chaoskit.plugin']\n"


def test_the_fake_disk_works_without_the_native_parts(user):
    user.write("conftest.py", "from chaoskit.interpose import native_files\nnative_files.native_file = None")
    user.write(
        "test_it.py",
        """
        import chaoskit
        def test_it(fake_disk):
            fake_disk.run(chaoskit.Check(lambda directory: (directory / "f").write_text("x")))
        """,
    )
    assert "partial-file" in pytest_says(user)[0]


def test_the_fake_disk_reaches_no_real_file(user):
    real = user.write("real", "real data")
    user.write(
        "test_it.py",
        f"""
        import ctypes, io, os
        import chaoskit, pytest
        from os import pwritev

        opened = [os.open("real", os.O_RDWR) for _ in range(20)]

        def test_descriptors(fake_disk, tmp_path):
            for _ in range(30):
                fd = os.open(tmp_path / "f", os.O_RDWR | os.O_CREAT)
                assert ctypes.CDLL(None).write(fd, b"FAKE", 4) == -1
            pwritev(fd, [b"a", b"b"], 0)
            os.copy_file_range(fd, fd, 2, 0, 2)
            os.posix_fallocate(fd, 0, 5)
            assert (tmp_path / "f").read_bytes() == b"abab\\0"
            os.closerange(3, 200)
            with pytest.raises(OSError):
                os.dup2(os.open(tmp_path / "f", os.O_RDWR), opened[0])

        def test_paths(fake_disk):
            with pytest.raises(chaoskit.Inconclusive, match="real file"):
                fake_disk.run(chaoskit.Check(lambda directory: io.FileIO("{real}", "w")))

        def test_times(fake_disk):
            def save(directory):
                os.utime(directory / "f", (5, 5))
                (directory / "t").write_text("new")
                os.replace(directory / "t", directory / "f")

            def verify(directory):
                return (directory / "f").read_text() == "new" or (directory / "f").stat().st_mtime != 5

            check = chaoskit.Check(save, setup=lambda d: (d / "f").write_text("old"), verify=verify, faults=["kill"])
            with pytest.raises(chaoskit.Violation):
                fake_disk.run(check)
        """,
    )
    said = pytest_says(user)[0]
    assert "3 passed" in said and real.read_text() == "real data", said

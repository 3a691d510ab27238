"""The pytest plugin, in a suite of a user's."""

import re
import subprocess
import sys

import pytest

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


def test_every_worker_collects_the_same_points_of_a_program_that_never_does_the_same_twice(user):
    user.write(
        "test_it.py",
        """
        import os, pytest, chaoskit

        # Each worker's program makes another number of writes, as one with threads may by chance.
        count = 1 + int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
        saving = chaoskit.Check(["sh", "-c", "echo x >> f;" * count], setup=": > f", faults="kill")

        @pytest.mark.fault_points(saving)
        def test_it(point):
            assert point.startswith("kill")
        """,
    )
    out, _ = pytest_says(user, "-n2")
    assert re.search(r"^[23] passed", out, re.MULTILINE), out
    assert not list(user.temporary.glob("pytest-chaoskit-*"))


@pytest.mark.parametrize("options", [[], ["--branch", "--source=."]])
def test_coverage_counts_the_handlers_that_only_a_trial_reaches(user, options):
    handlers = "".join(
        f"def {name}(directory):\n"
        "    try:\n"
        "        (directory / 'f').symlink_to('x')\n"
        "    except FileExistsError:\n"
        "        print('never reached')\n"
        "    except OSError:\n"
        "        raise SystemExit(1)\n"
        for name in ("on_real_disk", "on_fake_disk")
    )
    user.write("app.py", handlers)
    user.write(
        "test_it.py",
        """
        import app, chaoskit
        def test_real():
            chaoskit.Check(app.on_real_disk, faults="enospc").run()
        def test_fake(fake_disk):
            fake_disk.run(chaoskit.Check(app.on_fake_disk, faults="enospc"))
        """,
    )
    script = f"coverage run {' '.join(options)} -m pytest -q && coverage report -m --include app.py"
    done = subprocess.run(["sh", "-c", script], cwd=user.home, env=user.env, capture_output=True, text=True)
    assert re.search(r"^app.py .*%  +5, 12$", done.stdout, re.MULTILINE), done.stdout + done.stderr


def test_checks_run_under_hypothesis_with_its_default_settings_and_any_two_values(user):
    user.write(
        "test_it.py",
        """
        import os, time, chaoskit
        from hypothesis import example, given, strategies

        def checking(old, new, *, is_safe):
            def save(directory):
                if new == "unchanged":
                    return
                (directory / ("t" if is_safe else "f")).write_text(new)
                if is_safe:
                    os.replace(directory / "t", directory / "f")
            return {"program": save, "setup": lambda directory: (directory / "f").write_text(old), "faults": "kill"}

        values = strategies.sampled_from([("a", "a"), ("", ""), ("a", "b"), ("a", "unchanged")])

        @given(values)
        def test_real(pair):
            time.sleep(0.25)
            chaoskit.Check(**checking(*pair, is_safe=True)).run()

        @given(pair=values)
        def test_fake(fake_disk, pair):
            observe = lambda directory: (directory / "f").read_text()
            fake_disk.run(chaoskit.Check(**checking(*pair, is_safe=True), observe=observe))

        @given(value=strategies.just("a"))
        def test_unsafe(fake_disk, value):
            fake_disk.run(chaoskit.Check(**checking(value, value, is_safe=False)))

        @given(value=strategies.just("unchanged"))
        def test_idle(fake_disk, value):
            fake_disk.run(chaoskit.Check(**checking(value, value, is_safe=True)))
        """,
    )
    out, failed = pytest_says(user, "-W", "error::UserWarning", "-W", "ignore::pytest.PytestAssertRewriteWarning")
    assert failed == {"test_unsafe", "test_idle"} and "2 passed" in out, out
    assert "overwrite-in-place" in out and "Unsatisfiable" in out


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

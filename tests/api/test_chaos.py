"""`pytest --chaos`, on tests that know nothing of chaoskit."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

APP = """
    import asyncio, contextlib, json, os, sqlite3, subprocess, threading

    def sync(path):
        os.fsync(os.open(path, os.O_RDONLY))

    def save(path, text, syncs_file=True, syncs_directory=True, removes_first=False):
        with open(f"{path}.t", "w") as file:
            file.write(text)
        if syncs_file:
            sync(f"{path}.t")
        if removes_first and path.exists():
            path.unlink()
        os.replace(f"{path}.t", path)
        if syncs_directory:
            sync(path.parent)

    def save_twice(path, **how):
        save(path, "one", **how)
        save(path, "two", **how)

    def overwrite(path, text):
        path.write_text(text)

    @contextlib.contextmanager
    def replacing(path):
        yield f"{path}.t"
        os.replace(f"{path}.t", path)

    @contextlib.contextmanager
    def removing_first(path):
        path.unlink()
        with open(f"{path}.t", "w") as file:
            yield file
        sync(f"{path}.t")
        os.replace(f"{path}.t", path)

    def remove_and_save(path, pause=lambda: None):
        path.unlink()
        pause()
        save(path, "new")

    async def remove_and_save_slowly(path):
        path.unlink()
        await asyncio.sleep(0)
        save(path, "new")

    async def save_slowly(path, text):
        await asyncio.sleep(0)
        save(path, text)

    def archive(path):
        path.rename(path.with_name("archived"))

    def migrate(directory):
        (directory / "note").unlink()
        save(directory / "note.json", "new")

    def append(directory, record):
        with open(directory / "log", "a") as file:
            file.write(json.dumps(record) + "\\n")
        sync(directory / "log")

    def records(directory):
        text = (directory / "log").read_text() if (directory / "log").exists() else ""
        return [json.loads(line) for line in text.split("\\n")[:-1]]

    def load_or_nothing(directory):
        try:
            return json.loads((directory / "note").read_text())
        except (OSError, ValueError):
            return {}

    def save_pair(directory, text):
        save(directory / "a", text)
        save(directory / "b", text)

    def pair(directory):
        return (directory / "a").read_text(), (directory / "b").read_text()

    def commit_twice(path, synchronous):
        connection = sqlite3.connect(path, isolation_level=None)
        connection.execute(f"pragma synchronous={synchronous}")
        connection.execute("create table t (a)")
        connection.execute("insert into t values (zeroblob(9000))")
        connection.close()
"""
# The comment after each test's name is its outcome, and a text that is printed with it.
SUITE = """
    import asyncio, builtins, os, shutil, subprocess, threading, time
    from concurrent.futures import ThreadPoolExecutor
    import app, chaoskit, pytest

    @pytest.fixture
    def note(tmp_path):
        (tmp_path / "note").write_text("old")
        yield tmp_path / "note"
        shutil.rmtree(tmp_path)

    @pytest.fixture
    def saved_at_the_end(tmp_path):
        yield
        app.save(tmp_path / "note", "last", syncs_file=False)

    @pytest.fixture
    def saved_first(tmp_path):
        app.save(tmp_path / "note", "first", syncs_file=False)

    def test_safe(tmp_path):  # pass
        app.save(tmp_path / "note", "one")
        app.save(tmp_path / "note", "two")

    def test_an_older_version_will_do(tmp_path):  # pass
        app.save_twice(tmp_path / "note", syncs_directory=False)

    def test_unsynced(tmp_path):  # fail: where:  app.py:8 in save, from app.py:19 in save_twice
        app.save_twice(tmp_path / "note", syncs_file=False)

    def test_removed_first(tmp_path):  # fail: removed-before-replaced
        app.save_twice(tmp_path / "note", removes_first=True)

    def test_deleted_on_purpose(tmp_path):  # pass
        app.save(tmp_path / "note", "one")
        (tmp_path / "note").unlink()
        app.save(tmp_path / "note", "two")

    def test_input_and_clearing_are_not_judged(note):  # pass
        note.write_text("older")
        app.save(note, "new")

    def test_clearing_hides_nothing(note):  # fail: overwrite-in-place
        app.overwrite(note, "new")

    def test_a_fixture_saves_at_its_start(saved_first):  # fail: rename-before-sync
        pass

    def test_a_fixture_saves_at_its_end(saved_at_the_end):  # fail: rename-before-sync
        pass

    def test_what_is_renamed_is_no_input(tmp_path):  # fail: rename-before-sync
        with app.replacing(tmp_path / "note") as temporary, open(temporary, "w") as file:
            file.write("new")

    def test_itself_overwrites(tmp_path):  # fail: overwrite-in-place
        for text in ("one", "two"):
            (tmp_path / "note").write_text(text)

    def test_itself_removes_first(tmp_path):  # fail: removed-before-replaced
        (tmp_path / "note").write_text("one")
        with open(tmp_path / "t", "w") as file:
            file.write("two")
            file.flush()
            os.fsync(file.fileno())
        os.remove(tmp_path / "note")
        os.rename(tmp_path / "t", tmp_path / "note")

    def test_a_child_process(note):  # fail: rename-before-sync
        subprocess.run("echo new > t && mv t note", shell=True, cwd=note.parent, check=True)

    def test_a_thread(note):  # fail: overwrite-in-place
        thread = threading.Thread(target=app.overwrite, args=(note, "new"))
        thread.start()
        thread.join()

    def test_a_polled_thread(note):  # fail: removed-before-replaced
        removed, polled = threading.Event(), threading.Event()
        thread = threading.Thread(target=app.remove_and_save, args=(note, lambda: (removed.set(), polled.wait())))
        thread.start()
        removed.wait()
        polled.set()
        thread.join()

    def test_an_idle_thread(tmp_path):  # pass
        with ThreadPoolExecutor() as pool:
            pool.submit(int).result()
            (tmp_path / "note").write_text("old")
            app.save(tmp_path / "note", "new")
            (tmp_path / "note").unlink()
            app.save(tmp_path / "note", "again")

    async def test_an_await_is_one_statement(note):  # fail: removed-before-replaced
        await app.remove_and_save_slowly(note)

    @pytest.mark.chaos(observe=app.load_or_nothing)
    async def test_each_await_is_a_statement(tmp_path):  # pass
        for text in ("[1]", "[2]", "[3]"):
            await app.save_slowly(tmp_path / "note", text)

    def test_the_body_of_a_with(note):  # fail: removed-before-replaced
        with app.removing_first(note) as file:
            file.write("new")

    def test_a_later_deletion_excuses_nothing(note):  # fail: removed-before-replaced
        app.remove_and_save(note)
        note.unlink()
        app.save(note, "last")

    def test_moved_input(note):  # pass
        note.write_text("input")
        app.archive(note)

    def test_given_up(note):  # pass
        app.migrate(note.parent)

    def test_open_is_still_patched(monkeypatch, tmp_path):  # pass
        app.save(tmp_path / "note", "new")
        monkeypatch.setattr(builtins, "open", None)
        monkeypatch.setattr(os, "scandir", None)

    @pytest.mark.parametrize("case", [1], ids=["one"])
    def test_a_parameter_is_no_disk(note, case):  # fail: overwrite-in-place
        app.overwrite(note, "new")

    def test_another_disk(tmp_path, fs):  # skip: it has a disk of its own
        pass

    @pytest.mark.chaos("network")
    def test_a_strange_argument(note):  # fail: or give keywords
        pass

    def test_sqlite(tmp_path):  # pass
        app.commit_twice(tmp_path / "db", "full")

    def test_sqlite_unsynced(tmp_path):  # fail: db is
        app.commit_twice(tmp_path / "db", "off")

    def test_only_input(note):  # skip: it writes only its input
        assert note.read_text() == "old"

    def test_nothing_written(tmp_path):  # skip: it writes nothing in tmp_path
        pass

    def test_no_tmp_path():  # skip: it does not use tmp_path
        pass

    def test_uses_chaoskit(tmp_path):  # skip: it uses chaoskit itself
        with chaoskit.inject("enospc@write:*", tmp_path), pytest.raises(OSError):
            app.save(tmp_path / "note", "one")
        chaoskit.Check(lambda directory: app.save(directory / "note", "one"), faults="kill").run()

    def test_its_own_failure_stands(tmp_path):  # fail: assert False
        app.save(tmp_path / "note", "one")
        assert False

    @pytest.mark.chaos(False)
    def test_opted_out(note):  # pass
        app.overwrite(note, "new")

    @pytest.mark.chaos
    def test_opted_in_for_nothing(tmp_path):  # fail: the test is marked `chaos`, but it writes nothing
        pass

    @pytest.mark.chaos(ignore="*.log")
    def test_ignored(note):  # pass
        app.overwrite(note.with_name("a.log"), "text")
        app.save(note, "new")

    @pytest.mark.chaos(None, observe=app.pair)
    def test_only_keywords(tmp_path):  # fail: files-change-together
        app.save_pair(tmp_path, "one")
        app.save_pair(tmp_path, "two")

    @pytest.mark.chaos(observ=print)
    def test_misspelt(tmp_path):  # fail: Did you mean 'observe'
        pass

    def test_a_log_by_its_bytes(tmp_path):  # fail: torn-append
        for number in range(3):
            app.append(tmp_path, number)

    @pytest.mark.chaos(observe=app.records)
    def test_a_log_by_its_records(tmp_path):  # pass
        for number in range(3):
            app.append(tmp_path, number)

    @pytest.mark.chaos(observe=app.pair)
    def test_two_files_out_of_step(tmp_path):  # fail: files-change-together
        app.save_pair(tmp_path, "one")
        app.save_pair(tmp_path, "two")

    @pytest.mark.chaos(observe=app.load_or_nothing)
    def test_damage_taken_for_a_fresh_start(tmp_path):  # fail: fsync note.t after 2 and before 3
        app.save(tmp_path / "note", "[1]", syncs_file=False)

    @pytest.mark.chaos(observe=app.load_or_nothing)
    def test_observed_and_older(tmp_path):  # pass
        app.save(tmp_path / "note", "[1]", syncs_directory=False)
        app.save(tmp_path / "note", "[2]", syncs_directory=False)

    @pytest.mark.chaos(observe=lambda directory: len(os.listdir(directory)))
    def test_blind(note):  # fail: the whole tmp_path, where the test has left note.
        app.overwrite(note, "new")

    @pytest.mark.chaos(observe=lambda directory: open((directory / "path").read_text()).read())
    def test_reads_the_original(tmp_path):  # fail: reads the test's own tmp_path
        (tmp_path / "path").write_text(str(tmp_path / "note"))
        app.overwrite(tmp_path / "note", "new")
"""
# This stands in for a plugin that runs async tests.
CONFTEST = """
    import asyncio, inspect

    def pytest_pyfunc_call(pyfuncitem):
        if inspect.iscoroutinefunction(pyfuncitem.obj):
            asyncio.run(pyfuncitem.obj(*map(pyfuncitem.funcargs.get, inspect.signature(pyfuncitem.obj).parameters)))
            return True
"""
EXPECTED = re.findall(r"def (test_\w+).*:  # (\w+)(?:: (.*))?", SUITE)


def pytest_in(user, *words):
    user.write("app.py", APP)
    user.write("conftest.py", CONFTEST)
    user.write("test_it.py", SUITE)
    command = [sys.executable, "-m", "pytest", "-q", *words]
    done = subprocess.run(command, cwd=user.home, env=user.env, capture_output=True, text=True)
    assert not list(user.temporary.glob("chaoskit-*"))
    return done.returncode, done.stdout


def failed_in(out):
    return set(re.findall(r"^FAILED test_it.py::(\w+)", out, re.MULTILINE))


def test_each_test_gets_its_verdict_and_the_failed_ones_run_again(user):
    status, out = pytest_in(user, "--chaos", "-n2", "--junit-xml=junit.xml")
    cases = ElementTree.parse(user.home / "junit.xml").iter("testcase")
    results = {case.get("name").removesuffix("[one]"): list(case) for case in cases}
    for name, outcome, text in EXPECTED:
        problems = results[name]
        said = "".join(f"{each.get('message')}{each.text}" for each in problems)
        found = "pass" if not problems else "skip" if problems[0].tag == "skipped" else "fail"
        assert found == outcome and text in said, f"{name}: {said}"
    failing = {name for name, outcome, _ in EXPECTED if outcome == "fail"}
    assert status == 1 and failed_in(out) == failing
    assert f"{len(failing)} failed, 14 passed, 5 skipped" in out
    assert "test_given_up: not judged, since the test does not keep it: note." in out
    assert "not crash-tested, since it writes nothing in tmp_path (1):\n  test_it.py::test_nothing_written\n" in out
    assert "test_ignored: what the test itself writes to note is taken for its input. ignored: a.log." in out

    _, out = pytest_in(user, "--chaos", "--lf", "-k", "safe or unsynced and not sqlite")
    assert failed_in(out) == {"test_unsynced"} and "1 failed, 1 passed" not in out
    assert "again:  pytest --chaos test_it.py::test_unsynced\n" in out


@pytest.mark.parametrize(("chosen", "status"), [("nothing_written or opted_out", 5), ("nothing_written or safe", 0)])
def test_a_run_passes_only_if_some_test_was_crash_tested(user, chosen, status):
    assert pytest_in(user, "--chaos", "-k", chosen)[0] == status


def test_without_the_option_only_a_marked_test_is_crash_tested(user):
    _, out = pytest_in(user, "-k", "test_unsynced or out_of_step or only_keywords")
    assert failed_in(out) == {"test_two_files_out_of_step"} and "1 failed, 2 passed" in out


def test_a_test_that_fails_by_itself_leaves_no_pass(user):
    assert "INCONCLUSIVE: 1 passed, 0 failed, 1 inconclusive" in pytest_in(user, "--chaos", "-k", "safe or stands")[1]


def test_a_projects_own_marker_of_that_name_turns_nothing_on(user):
    user.write("pytest.ini", "[pytest]\nmarkers = chaos: needs the cluster")
    assert pytest_in(user, "-k", "opted_in_for_nothing or strange_argument")[0] == 0


def test_a_dataclass_in_the_tests_module_is_no_package(user):
    code = """
        import dataclasses

        @dataclasses.dataclass
        class Note:
            text: str

            def save(self, path):
                path.write_text(self.text)

        def test_note(tmp_path):
            Note("one").save(tmp_path / "note")
    """
    user.write("test_note.py", code)
    assert "partial-file" in pytest_in(user, "--chaos", "test_note.py")[1]

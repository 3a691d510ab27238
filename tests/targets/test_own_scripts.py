"""A user's case scripts run beside the bundled ones, and under plain pytest. One that shows nothing is no pass."""

import re
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

MANUAL = (Path(__file__).parents[2] / "docs/cases.md").read_text()
SCRIPT = re.search(r"```python script\n(.*?)```", MANUAL, re.DOTALL)[1]
UNSAFE = SCRIPT.replace("sync new; ", "")
OTHERS = """
import pytest
from chaoskit.refstore.client import Client

def started(case, rule=None):
    program = case.program(["sh", "-c", "echo > f"], case.new_directory())
    rule and program.arm(rule)
    program.start()
    return program.wait(30)

def test_rule_never_fires(case): started(case, "eio@write:g")
def test_injects_nothing(case): started(case)
def test_asserts(case): assert started(case, "eio@write:f") == 0
def test_is_broken(case): case.no_such_method()
def test_skips(case): pytest.skip("not today")
def test_recovers_async(case):
    async def recover(directory, promises): assert False
    started(case)
    case.lose_power(recover)
def test_recover_returns_false(case): started(case); case.lose_power(lambda directory, promises: False)
def test_without_the_fixture(): raise SystemExit

@pytest.mark.faults("short-write")
def test_at_each_phase(case):
    directory = case.new_store()
    store = case.target(directory, case.free_port())
    program = case.program(store.command(), directory)
    program.start()
    program.wait_for_output("listening", 30)
    store.connect()
    program.arm(f"{case.fault}@{case.point}")
    if case.point != "write-current":
        store.checkpoint()
"""


def verdicts(done):
    return {trial["id"]: trial["verdict"] for trial in done.report["trials"]}


def test_the_script_in_the_manual_passes_and_fails_without_its_sync(user, other_user):
    script = user.write("chaos/test_save.py", SCRIPT)
    done = user("run", "--cases", "chaos", "--faults", "kill", "--phases", "write-blob")
    assert verdicts(done) == {"kill@write-blob": "pass", "case:test_save": "pass"}
    script.write_text(UNSAFE)
    done = user("run", "--cases", "chaos", "--scenarios", "cases")
    assert done.status == 1 and "test_save.py:" in done.out and "fix:    fsync new" in done.out
    script.unlink()
    words = ("repro", "--from", str(user.home / "report.json"), "case:test_save")
    refused = other_user(*words)
    assert refused.status == 2 and "def test_save" in refused.out and other_user(*words, "--yes").status == 1


def test_a_project_names_its_scripts(user):
    user.write("test_save.py", UNSAFE)
    user.write("chaoskit.toml", '[targets.mine]\ntarget = "sqlite"\ncases = ["test_save.py"]\nscenarios = ["cases"]')
    done = user("suite", "quick")
    assert done.status == 1 and "case:test_save" in done.out


def test_each_way_that_a_script_can_end_has_its_verdict(user):
    user.write("others.py", OTHERS)
    done = user("run", "--cases", "others.py", "--scenarios", "cases")
    assert verdicts(done) == {
        "case:test_rule_never_fires": "inconclusive",
        "case:test_injects_nothing": "inconclusive",
        "case:test_asserts": "violation",
        "case:test_recovers_async": "inconclusive",
        "case:test_recover_returns_false": "violation",
        "case:test_is_broken": "inconclusive",
        "case:test_at_each_phase[short-write@write-blob]": "pass",
        "case:test_at_each_phase[short-write@write-manifest]": "pass",
        "case:test_at_each_phase[short-write@write-current]": "inconclusive",
    }
    assert "others.py:14" in done.out and "not today" in done.report["not_applicable"]["case:test_skips"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def test_x(case:", "SyntaxError"),
        ("def test_x(): pass", "has no test that takes the fixture"),
        ("def test_x(case, nothing_such): pass", "nothing_such"),
        (
            "import pytest\n@pytest.fixture\ndef late(case): yield; case.lose_power(print)\ndef test_x(late): pass",
            "teardown",
        ),
        ("async def test_x(case): pass", "plain function"),
        ("import pytest\n@pytest.mark.faults('kil')\ndef test_x(case): pass", "Did you mean 'kill'"),
    ],
)
def test_a_wrong_script_is_told_what_is_wrong(user, source, message):
    user.write("mine.py", source)
    done = user("run", "--cases", "mine.py", "--scenarios", "cases")
    assert done.status == 2 and message in done.err


def test_plain_pytest_has_the_fixture_too(user):
    user.write("test_safe.py", SCRIPT)
    user.write("test_unsafe.py", UNSAFE)
    user.write("test_others.py", OTHERS.replace("def test_without", "def without"))
    command = ["pytest", "-q", "-rA", "--strict-markers", "-p", "no:cacheprovider"]
    out = subprocess.run(command, cwd=user.home, env=user.env, capture_output=True, text=True).stdout
    assert set(re.findall(r"^PASSED \S+::(\S+)", out, re.MULTILINE)) == {
        "test_save",
        "test_injects_nothing",
        "test_at_each_phase[short-write@write-blob]",
        "test_at_each_phase[short-write@write-manifest]",
    }
    assert "FAILED test_unsafe.py::test_save" in out and "fix:    fsync new" in out and "7 failed" in out

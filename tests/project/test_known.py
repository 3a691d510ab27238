"""Tests the baseline of accepted findings, and what is said of waivers."""

import json
from xml.etree import ElementTree

import pytest

CHECK = """
[checks.save]
setup = "echo old > f; echo old > g"
command = ["sh", "-e", "save.sh"]
faults = ["power-loss"]
per-file = true
"""
UNSYNCED = "echo new > t; sync t; mv t f"
BASELINE = "chaoskit-baseline.json"


@pytest.fixture
def suite_with(user):
    def run(script, *words, more=""):
        user.write("chaoskit.toml", CHECK + more)
        user.write("save.sh", script)
        return user("suite", *words)

    return run


def waiver(trial_id):
    return f"[[waivers]]\nid = '{trial_id}'\nreason = 'later'\nexpires = 2999-01-01\n"


def entries_in(user):
    return json.loads((user.home / BASELINE).read_text())["findings"]


def test_an_accepted_finding_survives_unrelated_edits_and_hides_nothing_new(user, suite_with):
    assert suite_with(UNSYNCED, "--accept", "It is a cache.").status == 0
    assert [(each["cause"], each["file"]) for each in entries_in(user)] == [("directory-not-synced", "f")]
    moved = suite_with(": > u; rm u; { echo a; echo b; } > other; sync other; mv other f")
    assert moved.status == 0 and "ACCEPTED  " in moved.out and "It is a cache." in moved.out
    for new_bug in ("echo new > t; mv t f", "echo 1 | tee t u; sync t u; mv u g; mv t f", "echo new > f; sync f"):
        done = suite_with(new_bug)
        assert done.status == 1 and done.out.count("VIOLATION  ") == 2, done.out  # One is the suite's own line.


def test_an_accepted_file_does_not_cover_its_numbered_sibling(user):
    user.write("chaoskit.toml", CHECK.replace("> f", "> part-1").replace("> g", "> part-2"))
    user.write("save.sh", "echo 1 > part-1; sync part-1")
    assert user("suite", "--accept", "r").status == 0
    user.write("save.sh", "echo 1 > part-1; sync part-1; echo 1 > part-2; sync part-2")
    assert user("suite").status == 1


def test_a_worse_state_of_an_accepted_cause_is_new(suite_with):
    assert suite_with("echo 1 > t; mv t new; sync new .", "--accept", "r").status == 0
    assert suite_with("echo 1 > t; mv t new; sync .").status == 1


def test_a_fixed_finding_is_reported_and_leaves_the_baseline_when_asked(user, suite_with):
    suite_with(UNSYNCED, "--accept", "first")
    suite_with(f"echo 2 > t; mv t g; {UNSYNCED}", "--accept", "second")
    assert {(each["cause"], each["reason"]) for each in entries_in(user) if each["file"] == "f"} == {
        ("directory-not-synced", "first")
    }
    untried = suite_with(f"{UNSYNCED}; sync .", "--accept", "r", more="[profiles.quick]\nfaults = ['kill']")
    assert "not seen: directory-not-synced in f" in untried.out and entries_in(user)
    fixed = suite_with(f"{UNSYNCED}; sync .")
    assert fixed.status == 0 and "fixed: directory-not-synced in f" in fixed.out and entries_in(user)
    suite_with(f"{UNSYNCED}; sync .", "--accept", "r")
    assert entries_in(user) == []


def test_a_run_that_could_not_find_it_does_not_call_it_fixed(user, suite_with):
    script, profiles = f"{UNSYNCED}; sync f", "[profiles.nightly]\nmodel = 'posix'"
    suite_with(script, "nightly", "--accept", "r", more=profiles)
    assert "not seen: " in suite_with(script, "--accept", "r", more=profiles).out and entries_in(user)


def test_accepting_does_not_turn_an_inconclusive_run_into_a_pass(user, suite_with):
    assert suite_with("true", "--accept", "r").status == 3 and not (user.home / BASELINE).exists()
    assert suite_with(UNSYNCED, "--accept", " ").status == 2


@pytest.mark.parametrize(
    ("how", "words", "more"), [("accepted", ["--accept", "later"], ""), ("waived", [], waiver("*"))]
)
def test_each_format_shows_what_is_known_and_agrees_with_the_exit_status(user, suite_with, how, words, more):
    assert suite_with(UNSYNCED, "--out", "out", *words, more=more).status == 0
    junit = ElementTree.parse(user.home / "out/save.xml").getroot()[0]
    assert (junit.get("failures"), junit.get("errors")) == ("0", "0")
    assert how in next(junit.iter("skipped")).get("message")
    for page in ("out/save.md", "out/save.html"):
        text = (user.home / page).read_text()
        assert "PASS: " in text and f"1 finding {how}" in text and "later" in text and "FAIL" not in text
    assert user("merge", "out/save.json").status == 0


def test_a_waiver_that_is_unused_misspelt_or_broad_is_pointed_out(suite_with):
    waivers = "".join(map(waiver, ["power-loss@rename:f#1", "power-loss@create:t#1", "power-loss@renam:f#1"]))
    done = suite_with("echo new > t; mv t f", more=waivers)
    assert done.status == 0
    assert "rename:f#1 covers several causes (directory-not-synced, rename-before-sync)" in done.out
    assert "create:t#1 is unused: no trial that it names has failed" in done.out
    assert "misspelt or out of date. Did you mean power-loss@rename:f#1?" in done.out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2}', "version 2"),
        ("<<<<<<< HEAD\n{", "line 1"),
        ('{"version": 1, "findings": [{"of": "save", "fingerprint": "x"}]}', "findings[0].fingerprint"),
    ],
)
def test_a_baseline_that_cannot_be_read_is_refused_and_kept(user, suite_with, text, message):
    user.write(BASELINE, text)
    done = suite_with(UNSYNCED, "--accept", "r")
    assert done.status == 2 and message in done.err and (user.home / BASELINE).read_text() == text


def test_only_the_runs_of_the_suite_count_as_nights(user, suite_with):
    def status_of_the_night():
        return user("report", "--strict", "--days=2").out.splitlines()[-1]

    user("check", "--faults=kill", "--", "sh", "-c", "echo 1 > t; mv t f")
    suite_with(f"{UNSYNCED}; sync .", "quick")
    assert status_of_the_night() == "0 of 2 nights clean; 2 without a run"
    suite_with(f"{UNSYNCED}; sync .", "nightly")
    user("check", "--faults=kill", "--", "sh", "-c", "echo 1 > f")
    assert status_of_the_night() == "1 of 2 nights clean; 1 without a run"

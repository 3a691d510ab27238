"""What a newcomer types: --help, Tab, units, repeated options, and commands below the project's top."""

import os
import re
import subprocess
import textwrap

import pytest

from chaoskit import Check
from chaoskit.cli.main import chaoskit
from chaoskit.core.errors import UsageError
from chaoskit.core.option import SECONDS

SAVE = "echo new > t && sync t && mv t f && sync ."
PROJECT = f"""
    [checks.safe]
    setup = "echo old > f"
    command = ["sh", "-c", "{SAVE}"]
    faults = "kill, power-loss"
    [checks.unsafe]
    copy = "f"
    command = ["sh", "-c", "echo new > f"]
    faults = "kill"
"""


def test_help_lists_every_command_and_option_under_a_topic(user):
    listed = re.findall(r"^  ([a-z]+)  ", user("--help").out, re.MULTILINE)
    assert sorted(listed) == sorted(chaoskit.commands) and len(listed) == 18
    for command in ("check", "run"):
        topics, _, others = user(command, "--help").out.partition("Other options:")
        assert "Faults:\n  --faults" in topics and re.findall(r"--[\w-]+", others) == ["--help"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("si", ["signoff"]),
        ("check --obs", ["--observe"]),
        ("check --faults kill,pow", ["kill,power-loss"]),
        ("check --model b", ["btrfs"]),
        ("suite uns", ["unsafe"]),
        ("repro --of uns", ["unsafe"]),
    ],
)
def test_bash_completes(user, typed, offered):
    user.write("chaoskit.toml", PROJECT)
    script = f"""eval "$(_CHAOSKIT_COMPLETE=bash_source chaoskit)"
        COMP_WORDS=(chaoskit {typed}) COMP_CWORD={len(typed.split())}
        _chaoskit_completion chaoskit; echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], cwd=user.home, env=user.env, text=True).split() == offered


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("2m", 120), ("1.5H", 5400), ("1h30m", 5400), ("2 minutes", 120), ("50ms", 0.05)]
)
def test_a_duration_takes_units(text, seconds):
    assert SECONDS.convert(text) == seconds


@pytest.mark.parametrize("text", ["", "m", "1m30", "2 fortnights", "1,5h"])
def test_an_ambiguous_duration_is_refused(text):
    with pytest.raises(UsageError, match="such as 90s"):
        SECONDS.convert(text)


def test_every_setup_and_verify_runs(user):
    setups = ("--setup", "mkdir d; cd d # a comment", "--setup", "test -d d && echo old > f")
    verifiers = ("--verify", "grep -q . f", "--verify", "true")
    assert user("check", *setups, *verifiers, "--faults=kill", "--", "sh", "-c", "echo new > f").status == 1
    assert user("check", "--setup", "false", "--setup", "echo old > f", "--", "sh", "-c", SAVE).status == 2


def test_another_repeated_text_is_not_dropped_in_silence(user):
    done = user(
        "check", "--observe", "false", "--observe", "cat f", "--setup", ": > f", "--faults=kill", "sh", "-c", SAVE
    )
    assert done.status == 0 and "--observe is given 2 times, and only the last counts" in done.err


def test_a_string_stands_for_a_list():
    report = Check(["sh", "-c", SAVE], setup="echo old > f", faults="kill,eio", ignore="*.log").run()
    assert (report.request.faults, report.request.ignore) == (["kill", "eio"], ["*.log"])


def test_a_project_is_found_from_below_and_one_check_can_run_alone(user):
    user.write("chaoskit.toml", PROJECT)
    user.write("f", "old")
    top, user.home = user.home, user.write("deep/down/.keep", "").parent
    done = user("suite", "safe", "--out", "reports")
    assert done.status == 0 and "unsafe" not in done.out and (user.home / "reports/safe.json").exists()
    done = user("suite", "nightly", "unsafe")
    assert done.status == 1 and (top / ".chaoskit").exists() and not (user.home / ".chaoskit").exists()
    assert user("repro", "--of", "unsafe", "kill@write:f#1").status == 1
    assert "Did you mean 'safe'" in user("suite", "saef").err


def test_a_suites_runs_are_found_without_their_names(user):
    last = """[checks.last]\ncommand = ["mkdir", "d"]\nfaults = "kill"\n"""
    user.write("chaoskit.toml", textwrap.dedent(PROJECT) + last)
    user.write("f", "old")
    user("suite")
    assert user("repro", "kill@write:f#1").status == 1
    refused = user("signoff").out
    assert "has no report" not in refused and "Run the nightly profile" in refused.partition("Refusals:")[2]
    assert refused.splitlines()[-1].startswith("REFUSED by") and "since the check has no `again`" in refused
    user.home = user.write("tests/.keep", "").parent
    user("check", "--faults=kill", "mkdir", "d")
    assert "it is unchanged" in user("signoff", "--verify").out


def test_the_lines_that_repro_prints_lead_to_the_same_findings(user):
    user("check", "--setup", "echo old > f", "--faults=power-loss", "--", "sh", "-c", "echo new > t; mv t f")
    done = user("repro", "--finding", "2", "power-loss@rename:f#1")
    assert set(re.findall(r"again: +(.*)", done.out)) == {"chaoskit repro --finding 2 'power-loss@rename:f#1'"}


def test_a_slip_in_the_command_gets_its_own_advice(user):
    assert "put `env` before it" in user("check", "--", "A={dir}", "true").err
    assert "put `env` before it" in user("check", "--", "A=1", "true").err
    user.write("rows", "1")
    user.home = user.write("tests/.keep", "").parent
    assert "The copies there are named rows." in user("check", "--copy", "../rows", "--", "cp", "../rows", "f").out


@pytest.mark.root
def test_a_strangers_project_file_above_is_not_run(user):
    os.chown(user.write("chaoskit.toml", PROJECT), 12345, -1)
    user.home = user.write("mine/.keep", "").parent
    assert user("suite").status == 2

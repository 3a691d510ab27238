"""What is printed fits 80 columns, and has colour only on a terminal."""

import os
import pty
import subprocess

import pytest

from chaoskit.report.layout import fitted

NAME = "a-rather-long-name-of-a-directory/and-of-its-file.json"
SAVE = ("--setup", f"mkdir {os.path.dirname(NAME)}; echo 1 > {NAME}", "--", "sh", "-c", f"echo 2 > t; mv t {NAME}")


@pytest.mark.parametrize(
    "commands",
    [
        [("check", *SAVE), ("signoff",), ("report",), ("repro", f"power-loss@rename:{NAME}#1")],
        [("run", "--faults=all", "--phases=rename-current", "--scenarios=second-opener", "--states=1")],
        [("list", "kinds"), ("check", "--help")],
    ],
    ids=["check", "run", "help"],
)
def test_only_a_command_or_a_very_long_word_is_wider_than_80_columns(user, commands):
    del user.env["COLUMNS"]
    for words in commands:
        done = user(*words)
        lines = (done.out + done.err).splitlines()
        wide = [each for each in lines if len(each) > 80 and "  chaoskit " not in each]
        assert all(max(map(len, each.split())) > 70 for each in wide), wide
        if done.report and words[0] in ("check", "run"):
            assert done.out.splitlines()[-1].startswith(f"{done.report['verdict'].upper()}: ")


def test_an_id_with_spaces_and_a_range_are_never_broken():
    trial_id = "eio@fsync:wal#2 then power-loss@rename:CURRENT#1"
    for padding in range(80):
        text = fitted(f"{'x' * padding} {trial_id} fails, so sync after 12 and before 13", 80, [trial_id])
        assert trial_id in text and "after 12 and before 13" in text and max(map(len, text.splitlines())) <= 80


def on_a_terminal(user, **env):
    reading, writing = pty.openpty()
    env = {name: value for name, value in user.env.items() if name != "NO_COLOR"} | {"TERM": "xterm", **env}
    command = ["chaoskit", "check", "--faults=kill", "--", "sh", "-c", "echo 1 > f"]
    subprocess.run(command, cwd=user.home, env=env, stdout=writing, stderr=subprocess.DEVNULL)
    try:
        return os.read(reading, 1 << 16).decode()
    finally:
        os.close(reading)
        os.close(writing)


def test_colour_is_for_a_terminal_that_wants_it(user):
    assert "\x1b[31m\x1b[1mVIOLATION" in on_a_terminal(user)
    assert "\x1b" not in on_a_terminal(user, NO_COLOR="1")
    assert "\x1b" not in user("check", "--faults=kill", "--", "sh", "-c", "echo 1 > f").out

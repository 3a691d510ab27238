"""A checker that can't see, or that has learned a bug as right, earns no pass."""

import json
import sys

import pytest

from tests.sweep.test_shortcuts import report_of

SAFE = "echo new > t && sync t && mv t f && sync ."
RECORDS = """
import os, sys
log = open("log", "a")
for number in range(1, int(sys.argv[1]) + 1):
    log.write(f"{sys.argv[3]}{number}\\n")
    if number % 3 == int(sys.argv[2]):
        log.flush()
        os.fsync(log.fileno())
    print("saved", f"v{number}", flush=True)
log.flush()
os.fsync(log.fileno())
"""
LOG = {"setup": ": > log", "observe": "tr -d '\\0' < log", "ack": "saved", "faults": ["kill"]}


@pytest.mark.parametrize(
    "checker",
    [{"verify": "true"}, {"verify": "grep -q x other"}, {"verify": "grep -q . /etc/passwd"}, {"observe": "cat other"}],
    ids=str,
)
def test_a_checker_that_looks_elsewhere_is_inconclusive(tmp_path, checker):
    report = report_of(tmp_path, "echo new > f", setup="echo old > f; echo x > other", faults=["kill"], **checker)
    assert report.verdict == "inconclusive" and "reads none of the files" in report.reasons[0]


def test_a_checker_that_rejects_only_a_real_crash_state_is_not_blind(tmp_path):
    report = report_of(tmp_path, "touch lock; echo new > f; mv lock done", verify="test ! -e lock", faults=["kill"])
    assert (report.verdict, report.reasons) == ("violation", [])


LOCKF = f"{sys.executable} -ISc \"import fcntl; fcntl.lockf(open('lock', 'a'), fcntl.LOCK_EX)\""


@pytest.mark.parametrize(
    ("script", "verify"),
    [
        ("flock lock touch f", "flock -n lock true"),
        ("flock lock touch f; rm lock", "flock -n lock true"),
        (LOCKF, LOCKF),
        ("mkdir lock || exit; touch f; rmdir lock", "mkdir lock"),
    ],
)
def test_a_checker_that_only_takes_the_lock_is_not_blind(tmp_path, script, verify):
    report = report_of(tmp_path, script, verify=verify, faults=["enospc"])
    assert (report.verdict, report.reasons) == ("pass", []) and report.warnings


def test_every_report_and_the_signoff_say_that_a_checker_rejects_nothing(user):
    outputs = ("--html", "r.html", "--junit", "r.xml", "--markdown", "r.md")
    done = user("check", *outputs, "--setup", "echo old > f", "--verify", "cat f; true", "--", "sh", "-c", SAFE)
    assert done.status == 0
    texts = [(user.home / name).read_text() for name in ("r.html", "r.xml", "r.md", "report.json")]
    for text in (done.out, *texts, user("signoff", "report.json").out):
        assert "accepts the changed files even when they are garbled" in text


@pytest.mark.parametrize(("fill", "verdict"), [("seq 99 > c", "violation"), ("seq 99 > t && mv t c", "pass")])
def test_a_cache_may_show_one_answer(tmp_path, fill, verdict):
    lookup = f"test -e c || {{ {fill}; }}; cksum < c"
    report = report_of(tmp_path, lookup, observe=lookup, faults=["kill"])
    assert report.verdict == verdict and "can't show a lost write" in report.warnings[0]


def test_a_verify_that_ignores_the_acknowledgements_is_warned_of(tmp_path):
    report = report_of(tmp_path, f"{SAFE}; echo ok", verify="grep -qE 'old|new' f", ack="ok", faults=["kill"])
    assert report.verdict == "pass" and "may miss a lost write" in report.warnings[0]


@pytest.mark.parametrize(
    "arguments", ["6 0 v", "7 1 v", "6 0 other", "7 1 other", "5 1 v", "2 0 other"], ids=lambda text: text
)
def test_an_acknowledgement_of_what_is_still_in_a_buffer_is_not_learned_as_right(tmp_path, arguments):
    (tmp_path / "records.py").write_text(RECORDS)
    report = report_of(tmp_path, f"python -IS {tmp_path}/records.py {arguments}", **LOG)
    assert report.verdict == "inconclusive" and "may acknowledge before it writes" in report.reasons[0]


@pytest.mark.parametrize(
    "script",
    [
        "for n in 1 3; do printf 'x\\ny\\n' >> log; sync log; echo saved a$n; echo saved b$n; done",
        "for n in 2 4; do echo v$n > t; sync t; mv t log; sync .; echo saved v$((n - 1)); echo saved v$n; done",
        "for n in 1 1 2; do echo x$n > t; sync t; mv t log; sync .; echo saved; done",
    ],
    ids=["a line for each", "the last one's words", "a rewrite"],
)
def test_an_acknowledgement_that_rightly_shows_nothing_new_passes(tmp_path, script):
    assert report_of(tmp_path, script, **LOG).verdict == "pass"


@pytest.mark.parametrize(
    ("start_up", "line", "ack"),
    [("echo 1 > pid; sync pid .", "saved", "saved"), (":", "saved $n", r"saved (\d)")],
    ids=["start-up syncs something", "the captured text is always there"],
)
def test_acknowledgements_that_are_one_write_ahead_are_not_learned_as_right(tmp_path, start_up, line, ack):
    script = f"{start_up}; for n in 1 2 3; do echo {line}; echo value $n > t && sync t && mv t f && sync .; done"
    report = report_of(tmp_path, script, observe="echo 123; cat f", ack=ack, faults=["kill"])
    assert report.verdict == "inconclusive" and "may acknowledge before it writes" in report.reasons[0]


def test_acknowledgements_that_come_all_at_the_end_raise_no_false_alarm(tmp_path):
    script = "for n in 1 2; do echo v$n >> log; sync log; echo saved; done | sort"
    report = report_of(tmp_path, script, **LOG)
    assert report.verdict == "inconclusive" and any("printed at once" in trial.reason for trial in report.trials)


def test_half_a_record_at_each_acknowledgement_is_not_learned_as_right(tmp_path):
    script = "for part in a 'a\\nb' 'b\\nc'; do printf $part >>log; sync log; echo saved; done; echo c >>log; sync log"
    assert "may acknowledge before it writes" in report_of(tmp_path, script, **LOG).reasons[0]


def test_verify_sees_a_line_when_it_is_printed_and_not_when_a_buffer_is_flushed(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    code = "import os; fd = os.open('f', 1025); os.write(fd, b'k\\n'); print('k'); os.fsync(fd)"
    verify = "grep -q old f && { test ! -s $CHAOSKIT_STDOUT || grep -q k f; }"
    report = report_of(tmp_path, f'exec python -IS -c "{code}"', verify=verify, faults=["power-loss"])
    assert [trial.finding.cause for trial in report.trials if trial.finding] == ["ack-before-sync"]


def test_a_program_that_refuses_a_terminal_gets_a_pipe(tmp_path):
    report = report_of(tmp_path, f"test ! -t 1 && {SAFE}", verify="grep -qE 'old|new' f", faults=["kill"])
    assert report.verdict == "pass"


def test_output_that_comes_all_at_the_end_is_warned_of(tmp_path):
    script = "for n in 1 2; do echo $n >> f; echo ok $n; sync f; done | sort"
    report = report_of(tmp_path, script, verify="grep -q old f", faults=["kill"])
    assert "all output comes at once" in report.warnings[0]


@pytest.mark.parametrize("name", ["settings.py", "package/settings.py"])
def test_a_checker_that_imports_the_users_original_earns_no_pass(user, name):
    user.write(name, "X = 'old'")
    observe = f"python -Sc 'from {name[:-3].replace('/', '.')} import X; print(X)'"
    script = f"echo 'X = 1' > t && rm {name} && mv t {name}"
    done = user("check", "--faults=kill", "--copy", name, "--observe", observe, "--", "sh", "-c", script)
    assert done.status == 3 and "reads your original" in json.dumps(done.report["trials"])

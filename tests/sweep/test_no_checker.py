"""Without a checker, real files get a true verdict: those with clocks in them, several saves, logs and databases."""

import shlex
import sys

import pytest

from chaoskit.core.content import Content
from chaoskit.oracle.likeness import is_like
from tests.sweep.test_shortcuts import report_of

PUBLISH = "sync t && mv t f && sync ."
ERRORS = ["enospc", "short-write"]


def kinds_in(report):
    assert report.verdict != "inconclusive", (report.reasons, [trial.reason for trial in report.trials])
    return {finding.kind for trial in report.trials for finding in trial.findings}


@pytest.mark.parametrize(
    ("script", "faults", "kinds"),
    [
        (f"echo $$ $(date +%s%N) $(cat /proc/sys/kernel/random/uuid) > t && {PUBLISH}", None, set()),
        (f"head -c 5000 /dev/urandom > t && {PUBLISH}", None, set()),
        (f"(seq 500; date +%N) | gzip > t && {PUBLISH}", ["eio", "fsync-loss"], set()),
        ("date +%N > t && mv t f && sync .", ["power-loss"], {"neither-old-nor-new"}),
        (f"{{ date +%N; /bin/echo end; }} > t; {PUBLISH}", ERRORS, {"neither-old-nor-new"}),
        (f"for n in 1 2; do head -c 900 /dev/urandom; done > t; {PUBLISH}", ["enospc"], {"neither-old-nor-new"}),
        # Each write is whole, and a word that no clock explains is wrong.
        (f"s=ok; true > g || s=no; rm -f g; echo $s $(date +%N) > t && {PUBLISH}", ["eio"], {"neither-old-nor-new"}),
        ("n=$(date +%N); echo 1 > t && sync t && mv t backup-$n && sync .", None, set()),
        ("n=$(date +%N); echo 1 > t$n && sync t$n && { mv t$n b$n; sync .; }", ["eio"], {"lost-write"}),
    ],
)
def test_content_and_names_that_differ_in_every_run(tmp_path, script, faults, kinds):
    assert kinds_in(report_of(tmp_path, script, **({"faults": faults} if faults else {}))) == kinds


def test_a_clock_that_moves_only_after_the_clean_runs_is_no_violation(tmp_path):
    runs = tmp_path / "runs"
    script = f"echo >> {runs}; echo time $(($(wc -l < {runs}) / 4)) > t && {PUBLISH}"
    assert kinds_in(report_of(tmp_path, script, faults=["eio"], ignore=[str(runs)])) == set()


def test_a_time_that_is_still_that_of_the_setup_hides_no_bug(tmp_path):
    report = report_of(tmp_path, "date +%s > t && sync t && mv t f", "date +%s > f", faults=["power-loss"])
    assert kinds_in(report) == {"lost-write"}


@pytest.mark.parametrize(
    ("body", "options", "kinds"),
    [
        (f"echo $n $(date +%N) > t && {PUBLISH}", {}, set()),
        ("echo $n > t && sync t && mv t f", {}, {"lost-write"}),
        ("echo $n > f && sync f", {}, {"neither-old-nor-new"}),
        (f"echo $n > t && {PUBLISH} && echo $n > t && sync t && mv t g && sync .", {}, {"neither-old-nor-new"}),
        (f"echo $n > t && {PUBLISH} && echo saved", {"ack": "saved"}, set()),
        ("echo $n > t && sync t && mv t f && echo saved && sync .", {"ack": "saved"}, {"lost-write"}),
        ("echo $n > t && sync t && mv t f$n && sync . && echo saved", {"ack": "saved"}, set()),
    ],
)
def test_a_program_that_saves_several_times(tmp_path, body, options, kinds):
    script = f"for n in 1 2 3; do {body} || exit 1; done"
    report = report_of(tmp_path, script, "echo 0 > f; echo 0 > g", faults=["kill", "enospc", "power-loss"], **options)
    assert kinds_in(report) == kinds
    assert any("saved 3 times" in warning for warning in report.warnings) == (not options)


@pytest.mark.parametrize("start", ["", f"echo 0 > t && {PUBLISH};"])
def test_lines_that_run_ahead_of_their_saves_are_no_pass(tmp_path, start):
    report = report_of(tmp_path, f"{start} for n in 1 2 3; do echo saved; echo $n > t && {PUBLISH}; done", ack="saved")
    assert report.verdict == "inconclusive" and "before it writes" in report.reasons[0]


def test_every_finding_about_a_log_names_ignore(tmp_path):
    report = report_of(tmp_path, f"date >> a.log; echo 1 > t && {PUBLISH} && {{ date >> a.log; true; }}")
    details = [finding.detail for trial in report.trials for finding in trial.findings]
    assert details and all("--ignore a.log" in detail for detail in details)


def sql(text):
    return f"{sys.executable} -ISc " + shlex.quote(
        f"import sqlite3; sqlite3.connect('db', isolation_level=None).executescript({text!r})"
    )


@pytest.mark.parametrize(
    ("statements", "kinds"),
    [
        ("pragma synchronous=extra; insert into t values (random()); insert into t values (randomblob(9))", set()),
        ("pragma journal_mode=wal; pragma synchronous=full; insert into t values (1); delete from t", set()),
        ("pragma synchronous=extra; vacuum", set()),
        ("pragma synchronous=full; insert into t values (1)", {"lost-write"}),
        ("pragma journal_mode=off; insert into t values (1)", {"neither-old-nor-new"}),
    ],
)
def test_an_sqlite_file_is_judged_by_its_rows_after_recovery(tmp_path, statements, kinds):
    setup = sql("create table t(a); create index i on t(a); insert into t values (0)")
    report = report_of(tmp_path, sql(statements), setup, faults=["kill", "power-loss"], states=150)
    assert kinds_in(report) == kinds


def test_a_timestamp_in_a_large_database_hides_no_lost_row(tmp_path):
    setup = sql("create table a(x); insert into a values (hex(zeroblob(600000))); create table t(x); create table u(x)")
    script = f"{sql('insert into t values (1)')}; {sql('insert into u values (random())')}"
    assert kinds_in(report_of(tmp_path, script, setup, faults=["disk-full", "enospc"]))


def test_a_commit_to_two_databases_is_whole(tmp_path):
    attach = "attach 'other' as o; pragma synchronous=extra; pragma o.synchronous=extra;"
    setup = sql(f"{attach} create table t(a); create table o.u(a)")
    inserts = "insert into t values (1); insert into u values (1);"
    assert kinds_in(report_of(tmp_path, sql(f"{attach} begin; {inserts} commit"), setup, faults=["kill"])) == set()
    assert kinds_in(report_of(tmp_path, sql(attach + inserts), setup, faults=["kill"])) == {"neither-old-nor-new"}


def content(data):
    made = Content()
    made.write(0, data)
    return made


HEADER = b"\0\1header" + bytes(range(100))


@pytest.mark.parametrize(
    ("found", "samples", "expected"),
    [
        (b"pid 1000, ok\n", [b"pid 998, ok\n", b"pid 999, ok\n"], True),
        (b"pid 1000, no\n", [b"pid 998, ok\n", b"pid 999, ok\n"], False),
        (b"pid , ok\n", [b"pid 998, ok\n", b"pid 999, ok\n"], False),
        (b"pid 1000, ok\n", [b"pid 999, ok\n", b"pid 999, ok\n"], False),
        (b"at 09:59:59\n", [b"at 09:59:58\n", b"at 10:00:00\n"], True),
        (b"1:1703\n", [b"6:1701\n", b"6:1702\n"], False),
        (b"x -1.5e-07\n", [b"x 0.25\n", b"x 0.75\n"], True),
        (b"c a b d\n", [b"a b c d\n", b"b a c d\n"], True),
        (b"c a a d\n", [b"a b c d\n", b"b a c d\n"], False),
        (b"\7\3" + HEADER, [b"\1\2" + HEADER, b"\2\2" + HEADER], True),
        (b"\7\3" + HEADER[:-1] + b"\0", [b"\1\2" + HEADER, b"\2\2" + HEADER], False),
        (b"\7\3" + HEADER[:-1], [b"\1\2" + HEADER, b"\2\2" + HEADER], False),
        (HEADER + b"xyz" * 9, [HEADER + b"ab" * 13, HEADER + b"cd" * 14], True),
        (HEADER, [HEADER + b"ab" * 13, HEADER + b"cd" * 14], False),
    ],
)
def test_a_file_may_differ_only_where_the_clean_runs_do(found, samples, expected):
    assert is_like(content(found), list(map(content, samples))) == expected


def test_another_point_of_its_class_stands_in_for_one_that_is_not_reached(tmp_path):
    runs = tmp_path / "runs"
    # The clean runs save five times, and all later ones three times.
    count = f"$(($(wc -l < {runs}) > 2 ? 3 : 5))"
    script = f"echo >> {runs}; for n in $(seq {count}); do echo 1 > t && {PUBLISH} || exit 1; done"
    report = report_of(tmp_path, script, faults=["enospc"], ignore=[str(runs)])
    assert report.verdict == "pass" and not report.untried
    assert "write:t#1 stood in" in next(trial.reason for trial in report.trials if trial.id == "enospc@write:t#4")


def test_a_temporary_name_may_have_another_length_than_in_the_clean_runs(tmp_path):
    runs = tmp_path / "runs"
    script = f"echo >> {runs}; t=$(($(wc -l < {runs}) + 6))0; echo 1 > $t && sync $t && mv $t f && sync ."
    report = report_of(tmp_path, script, faults=["enospc"], ignore=[str(runs)])
    assert report.verdict == "pass" and "enospc@write:??#1" in [trial.id for trial in report.trials]

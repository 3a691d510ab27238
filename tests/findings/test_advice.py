"""A cause is named only on evidence, and no advice is given that is done already or that would do harm."""

import re

import pytest

from chaoskit.oracle.observed import contrast
from chaoskit.sweep.explain import numberless

DATABASE = """
    import sqlite3, sys
    db = sqlite3.connect("app.db", isolation_level=None)
    db.execute(f"pragma journal_mode={sys.argv[1]}")
    db.execute("create table if not exists t(v)")
    for _ in range(int(sys.argv[2])):
        db.execute("insert into t values(zeroblob(5000))")
    if sys.argv[2] == "0":
        print(db.execute("select count(*) from t").fetchall(), db.execute("pragma integrity_check").fetchall())
"""


def shell(user, script, *options, setup="echo old > f"):
    return user("check", "--setup", setup, *options, "--", "sh", "-ec", script)


def causes(done):
    return sorted(re.findall(r"cause: +(?:.*\()?([\w-]+)", done.out))


def fixes(done):
    return re.findall(r"fix: +(.*)", done.out)


@pytest.mark.parametrize(
    ("script", "fix"),
    [
        ("echo 1 > t; mv t new; sync .", "fsync t after 2 and before 3"),
        ("echo 1 > t; echo 2 >> t; echo 3 >> t; mv t f; sync .", "fsync t after 4 and before 5"),
        ("echo 1 > t; echo 2 >> t; chmod 600 t; mv t f; sync .", "fsync t after 3 and before 5"),
        ("echo 1 > t; sync t; mv t f; : > u; rm u", "fsync the directory after 4 and before 7"),
        (
            "mkdir t; echo 1 > t/a; echo 2 > t/b; mv t d; sync .",
            "fsync t/a after 3 and before 6; fsync t/b after 5 and before 6",
        ),
    ],
)
def test_the_range_of_a_fix_is_exact(user, script, fix):
    assert fixes(shell(user, script, "--faults=power-loss")) == [fix]


def test_a_sync_is_advised_before_the_first_harm_of_several(user):
    options = ("--faults=power-loss", "--model=posix", "--observe", "cat $(cat now)")
    script = "echo 2 > b; echo b > t; sync b t .; mv t now; rm a"
    assert fixes(shell(user, script, *options, setup="echo 1 > a; echo a > now")) == [
        "fsync the directory after 8 and before 9"
    ]


def test_an_installer_that_builds_in_place_has_one_finding_for_that(user):
    script = "mv pkg old; mkdir pkg; for f in a b; do echo 2 > pkg/$f; done; echo 2 > pkg/t; mv pkg/t pkg/c; sync"
    done = shell(user, script, "--states=100", setup="mkdir pkg; for f in a b c; do echo 1 > pkg/$f; done")
    assert "removed-before-replaced" in causes(done) and len(causes(done)) <= 2, done.out


@pytest.mark.parametrize(("sync", "status"), [("", 1), ("; sync f", 0)])
@pytest.mark.parametrize("block_size", ["8k", "4k"])
def test_an_allowed_overwrite_does_not_hide_a_missing_sync(user, block_size, sync, status):
    verify = 'n=$(tr -d "\\0" < f | wc -c); [ $n = 8192 ] || { [ $n = 0 ] && [ -z "$CHAOSKIT_EXIT" ]; }'
    script = f"yes | dd of=f bs={block_size} count=8192 iflag=fullblock,count_bytes conv=notrunc{sync}"
    options = ("--allow=overwrite-in-place", "--faults=power-loss", "--verify", verify)
    done = shell(user, script, *options, setup="head -c 8192 /dev/zero > f")
    assert (done.status, causes(done)) == (status, ["ack-before-sync"] * status), done.out


def test_an_allowed_cause_does_not_hide_another_in_its_window(user):
    script = "{ mv g aside; mv aside g; echo new; } > f"
    options = ("--allow=overwrite-in-place", "--faults=kill", "--verify", "grep . f && grep . g")
    assert causes(shell(user, script, *options, setup="echo old > f; echo old > g")) == ["removed-before-replaced"]


@pytest.mark.parametrize(
    ("allowed", "verify", "script"),
    [
        ("leftover-file", "grep . f && ! test -e lock", ": > lock; echo 1 > t; {} mv t f; sync f; rm lock; sync ."),
        ("files-change-together", "cmp f g", "echo 1 > u; sync u; echo 1 > t; {} mv t f; sync f; mv u g; sync ."),
        (
            "ack-before-write",
            "grep . f && { ! grep saved $CHAOSKIT_STDOUT || grep v g; }",
            "echo saved; echo 1 > t; {} mv t f; sync f; printf v 1<> g; sync g .",
        ),
        ("attributes-set-late", "grep . f && test -x f", "echo 1 > t; {} mv t f; sync f; chmod +x f; sync f ."),
    ],
)
def test_an_allowed_window_does_not_hide_a_sync_that_is_missing_inside_it(user, allowed, verify, script):
    options = ("--allow", allowed, "--faults=power-loss", "--verify", verify)
    setup = "echo old > f; chmod +x f; echo old > g"
    assert shell(user, script.format("sync t;"), *options, setup=setup).status == 0
    assert causes(shell(user, script.format(""), *options, setup=setup)) == ["rename-before-sync"]
    assert user("repro", "power-loss@rename:f#1").status == 1


def test_an_allowed_split_commit_does_not_hide_an_overwrite_between_its_parts(user):
    options = ("--allow=split-commit", "--faults=kill", "--verify", "grep . f && [ $(wc -l < log) != 1 ]")
    done = shell(user, "echo 1 >> log; sync log; echo 2 > f; echo 2 >> log", *options, setup="echo 1 > f; : > log")
    assert causes(done) == ["overwrite-in-place"]


def test_a_sync_that_is_made_and_fails_is_not_advised(user):
    done = shell(user, "printf n 1<> f; echo more >> f; sync f || true", "--faults=eio,power-loss")
    assert "failed-sync-trusted" in causes(done) and not fixes(done), done.out


def test_a_program_that_stops_at_a_failed_sync_is_not_told_that_it_goes_on(user):
    script = "echo saved new; echo new > t && sync t && mv t f && sync ."
    done = shell(user, script, "--ack", r"saved (\w+)", "--observe", "cat f", setup="echo old > f")
    assert causes(done) == ["ack-before-write"], done.out


def test_a_program_that_repeats_a_failed_write_and_gives_up_has_not_ignored_the_error(user):
    script = "for n in 1 2; do echo $n >> f || { echo $n >> f; exit 1; }; sync f; done"
    done = shell(user, script, "--faults=enospc", "--observe", "cat f")
    assert done.status == 1 and "error-ignored" not in causes(done), done.out


def test_a_log_and_its_snapshot_are_not_sent_to_a_new_directory(user):
    options = ("--faults=kill", "--verify", "test $(cat f a.log | wc -l) = 2")
    done = shell(user, "cat f a.log > t; mv t f; : > a.log", *options, setup="echo 1 > f; echo 2 > a.log")
    assert "number the log's records" in done.out and "new directory" not in done.out


def test_a_long_output_is_shown_where_it_differs_from_the_nearest_good_one():
    start = b"x" * 50
    assert contrast(start + b"y" * 80 + b"1", [start, start + b"y" * 80 + b"2"]).endswith('y2" or another state')


def test_a_fix_names_no_file_whose_loss_has_another_cause(user):
    options = ("--faults=power-loss", "--verify", "grep . f && grep . g")
    done = shell(user, "echo 1 > g; echo 1 > t; mv t f; sync f g .", *options, setup="echo 0 > f; echo 0 > g")
    assert fixes(done) == ["fsync t after 4 and before 5"]


def test_an_overwrite_shows_under_each_name_of_a_file(user):
    assert causes(shell(user, "echo new > f", "--faults=kill", setup="echo old > f; ln f g")) == ["overwrite-in-place"]


def test_a_file_that_recovery_does_not_read_is_not_blamed(user):
    done = shell(user, ": > g; : > f; echo 1 > f; echo 1 > g", "--faults=kill", "--verify", "grep . f")
    assert {name for finding in done.findings.values() for name in finding["files"]} == {"f"}


def test_without_evidence_the_cause_is_unknown(user):
    done = shell(user, "chmod +x f; chmod -x f", "--faults=kill", "--verify", "! test -x f")
    assert causes(done) == ["unknown"] and "hint:" not in done.out and "the state is wrong from here on" in done.out


@pytest.mark.parametrize(
    ("journal", "commits", "cause"), [("off", 1, "overwrite-in-place"), ("wal", 2, "split-commit")]
)
def test_a_database_gets_no_advice_to_rename_or_to_remove(user, journal, commits, cause):
    user.write("db.py", DATABASE)
    run = f"python -IS db.py {journal}"
    done = shell(user, f"{run} {commits}", "--faults=kill", "--observe", f"{run} 0", setup=f"{run} 1")
    assert causes(done) == [cause] and not re.search("rename|remove|fix:", done.out), done.out


@pytest.mark.parametrize(
    ("setup", "script"),
    [
        ("echo 1234 > f", "printf a 1<> f; printf bc 1<> f"),
        (":", "echo 1 > LOG; echo x > data; echo 2 >> LOG; rm data"),
        (":", "echo 1 >> app.log; echo 2 >> app.log"),
        ("echo 1 > s.dat; echo 1 > s.dir", "echo 2 > s.dat"),
        ("touch MANIFEST-000001; echo 1 > LOG", "mv LOG LOG.old; echo 2 > LOG"),
    ],
)
def test_a_rename_is_advised_only_for_a_file_that_is_saved_whole(user, setup, script):
    done = shell(user, script, "--faults=kill", setup=setup)
    assert done.status == 1 and not re.search("hint: .*renam", done.out), done.out


def test_the_first_append_to_a_log_is_no_partial_file(user):
    observe = "[ ! -e log ] || { tr -d '\\000' < log | cmp -s - log && cat log; }"
    script = ": >> log; sync .; for n in 1 2; do echo $n >> log; sync log; echo ack; done"
    assert causes(shell(user, script, "--faults=power-loss", "--ack=ack", "--observe", observe)) == ["torn-append"]


def test_a_worse_state_with_the_same_cause_is_the_one_that_is_shown(user):
    done = shell(user, "echo 1 > t; mv t new; sync .; : > u; rm u", "--faults=power-loss")
    assert re.findall("VIOLATION  (.*?)  ", done.out) == ["acknowledged write lost"]


def test_one_mistake_of_a_store_is_one_finding_across_faults(user):
    done = user(
        "run", "--mutant=delete-not-logged", "--faults=kill,enospc,power-loss", "--phases=write-blob", "--states=1"
    )
    assert causes(done) == ["ack-before-write"], done.out


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("wal/000012.log", "wal/*.log"),
        ("objects/ba/a3c9c0ffeead4fb1", "objects/*/*"),
        ("objects/4f/deadbeefcafe", "objects/*/*"),
        ("db/7", "db/*"),
        ("db2", "db2"),
        ("objects/d3", "objects/*"),
        ("my%20file-2", "my%20file-*"),
    ],
)
def test_a_number_or_a_hash_in_a_name_does_not_make_another_file(path, pattern):
    assert numberless(path) == pattern

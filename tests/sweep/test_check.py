"""`check` finds the bugs of small real programs, and passes the programs that have none."""

import pytest

REAL_FAULTS = ("--faults", "kill,enospc,eio,disk-full,short-write")
ATOMIC_SAVE = """
    import os, tempfile
    fd, name = tempfile.mkstemp(dir=".")
    with open(fd, "w") as file:
        file.write("new" * 3000)
        file.flush()
        os.fsync(fd)
    os.replace(name, "f.txt")
    os.fsync(os.open(".", os.O_RDONLY))
"""
APPENDER = "for n in 1 2 3; do {}; done"
WRITE, ACK = "echo v$n >> log || exit 1", "echo ack v$n"


def causes(outcome):
    return {finding.get("cause") or finding["kind"] for finding in outcome.findings.values()}


def test_sorting_in_place_truncates_the_file(user):
    original = user.write("f.txt", "b\na\n")
    done = user("check", "--copy", "f.txt", "--", "sort", "-o", "f.txt", "f.txt")
    assert done.status == 1 and "f.txt is empty" in done.out and "truncated" in done.out
    assert done.findings["kill@write:f.txt#1"]["cause"] == "overwrite-in-place"
    assert original.read_text() == "b\na\n"


def test_an_atomic_save_passes_with_the_same_ids_each_time(user):
    user.write("f.txt", "old")
    user.write("save.py", ATOMIC_SAVE)
    runs = [user("check", "--copy", "f.txt", *REAL_FAULTS, "--", "python", "save.py") for _ in range(2)]
    ids = [[trial["id"] for trial in run.report["trials"]] for run in runs]
    assert [run.status for run in runs] == [0, 0]
    assert ids[0] == ids[1] and {"short-write@write:tmp*#1", "kill:after@fsync:.#1"} <= set(ids[0])


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 2 > t; mv t a; exit 0", "error-ignored"),
        ("set -e; echo 2 > t; rm a; mv t a", "removed-before-replaced"),
        ("set -e; echo 2 > t; echo 2 > u; mv t a; mv u b", "files-change-together"),
        ("set -e; echo 2 > new", "partial-file"),
        ("set -e; echo 2 >> a; echo 3 >> a", "torn-append"),
    ],
)
def test_violations_are_grouped_by_cause(user, script, cause):
    done = user("check", *REAL_FAULTS, "--setup", "echo 1 > a; echo 1 > b", "--", "sh", "-c", script)
    assert done.status == 1 and causes(done) == {cause}


def test_a_leftover_lock_is_named(user):
    done = user("check", "--faults=kill", "--verify", "! test -e lock", "--", "sh", "-c", ": > lock; echo > f; rm lock")
    assert causes(done) == {"leftover-file"} and done.out.count("VIOLATION  ") == 1


def test_a_kind_can_be_allowed_and_files_judged_alone(user):
    script = "set -e; echo 2 > t; echo 2 > u; mv t a; mv u b; echo 2 > new"
    words = ("--setup", "echo 1 > a; echo 1 > b", *REAL_FAULTS, "--", "sh", "-c", script)
    assert user("check", "--allow", "partial-file", *words).status == 1
    assert user("check", "--per-file", *words).status == 1
    assert user("check", "--per-file", "--allow", "partial-file", *words).status == 0


@pytest.mark.parametrize(
    ("body", "promise", "status"),
    [((WRITE, ACK), "durable", 0), ((ACK, WRITE), "durable", 1), ((ACK, WRITE), "atomic", 0)],
)
def test_observe_holds_the_store_to_its_acknowledgements(user, body, promise, status):
    script = APPENDER.format("; ".join(body))
    done = user(
        *("check", "--faults=kill,enospc", "--setup", ": > log", "--observe", "cat log", "--ack", r"ack (\w+)"),
        *("--promise", promise, "--", "sh", "-c", script),
    )
    assert done.status == status


def test_verify_is_told_the_output_and_the_exit_status(user):
    user.write("verify.sh", f'echo "$(cat "$CHAOSKIT_STDOUT")/$CHAOSKIT_EXIT" >> {user.temporary}/told; test -e f')
    script = "echo one; echo > {dir}/f || exit 7"
    done = user("check", "--faults=kill,eio", "--setup", "touch f", "--verify", "sh verify.sh", "sh", "-c", script)
    assert done.status == 0 and not done.report["warnings"]
    assert set((user.temporary / "told").read_text().split()) == {"/", "one/", "one/0", "one/7"}


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--", "true"], "changed nothing"),
        (["--", "sh", "-c", "echo > $TMPDIR/elsewhere"], "elsewhere"),
        (["--", "sh", "-c", "echo oops >&2; exit 3"], "oops"),
        (["--", "sh", "-c", "touch f; rm f"], "look alike"),
        (["--verify", "test -e f", "--", "touch", "f"], "initial state"),
        (["--verify", "! test -e f", "--", "touch", "f"], "clean result"),
        (["--observe", "echo same", "--", "touch", "f"], "reads none of the files"),
        (["--observe", "cat f > /dev/null; echo same", "--ack", "ok", "--", "sh", "-c", "touch f; echo ok"], "always"),
        (["--observe", "date +%N", "--", "touch", "f"], "something else"),
        (["--ack", "done", "--", "touch", "f"], "matches --ack"),
        (["--faults", "short-write", "--", "touch", "f"], "nothing was checked"),
        (["--budget", "0.0001", "--", "touch", "f"], "budget"),
        (["--timeout", "0.5", "--", "sleep", "100"], "does not end"),
    ],
)
def test_what_proves_nothing_is_inconclusive(user, words, reason):
    done = user("check", *words)
    assert (done.status, done.report["verdict"]) == (3, "inconclusive") and reason in done.out


def test_a_checker_that_accepts_an_empty_directory_is_warned_of(user):
    assert "emptied directory" in user("check", "--verify", "test ! -s f", "--", "touch", "f").out


def test_a_point_that_is_never_reached_again_is_not_a_pass(user):
    script = f"echo >> {user.temporary}/n; test -e {user.temporary}/judged || true > g; true > f"
    done = user("check", "--faults=eio", "--verify", f"touch {user.temporary}/judged", "--", "sh", "-c", script)
    assert "eio@create:g#1" not in [trial["id"] for trial in done.report["trials"]]
    assert "1 point untried" in done.out


def test_a_hang_after_the_fault_is_a_violation(user):
    done = user("check", "--faults=eio", "--timeout=1", "--", "sh", "-c", "touch f || sleep 100")
    assert causes(done) == {"hang"}


def test_a_flaky_checker_raises_no_false_alarm(user):
    flaky = f'test "$CHAOSKIT_EXIT" != 1 || ! mkdir {user.temporary}/once'
    done = user("check", "--faults=eio", "--verify", flaky, "--", "touch", "f")
    assert done.status == 3 and "flaky" in done.out


def test_a_store_that_holds_its_own_path_has_that_path_in_every_worker(user):
    done = user(
        "check",
        "-j4",
        *REAL_FAULTS,
        "--setup",
        "pwd > where",
        "--verify",
        'test "$(cat where f*)" = "$PWD"',
        "touch",
        "f",
    )
    assert done.status == 0 and "one at a time" not in done.out


def test_observations_that_lag_behind_the_acknowledgements_are_no_pass(user):
    options = ("--setup", "echo 0 > f", "--observe", "cat f", "--ack", "ok", "--faults=kill")
    done = user("check", *options, "--", "sh", "-c", "for n in 1 2; do echo ok; echo $n > t; mv t f; done")
    assert done.status == 3 and "acknowledge before it writes" in done.out


def test_an_exit_before_the_last_acknowledgement_is_no_pass(user):
    code = """if 1:
        import os, time
        parent = os.getpid()
        if os.fork() == 0:
            while os.getppid() == parent:
                time.sleep(0.01)
            os.system("sleep 0.2; echo new > t; sync t; mv t f; sync .; echo saved new")
    """
    options = ("--setup", "echo old > f", "--observe", "cat f", "--ack", r"saved (\w+)", "--faults", "power-loss")
    done = user("check", *options, "--", "python", "-ISc", code)
    assert done.status == 3 and "exits 0 before its last acknowledgement" in " ".join(done.out.split())

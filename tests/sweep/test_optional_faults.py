"""Each optional fault of `check` breaks a careless program, and lets its careful twin pass."""

import pytest

SYNCED = "sync t && mv t f && sync ."


def python(code):
    return ["python", "-ISc", f"import os, shutil, sys, tempfile\n{code}"]


def copying(read):
    return python(f"fd = os.open('f', 0); open('t', 'wb').write({read} + b'new'); os.rename('t', 'f')")


def closing(handler):
    write = "fd = os.open('t', os.O_CREAT | os.O_WRONLY); os.write(fd, b'new')"
    return python(f"{write}\ntry: os.close(fd)\nexcept OSError: {handler}\nos.rename('t', 'f')")


def cleaning_up(name):
    save = "file = open('t', 'w'); file.write('new'); file.close(); os.rename('t', 'f')"
    leave_on_sigterm = "import signal; signal.signal(15, lambda *_: sys.exit(1))"
    return python(f"{leave_on_sigterm}\ntry: {save}\nexcept BaseException: os.unlink({name!r}); raise")


def staging(directory):
    return python(f"fd, name = tempfile.mkstemp(dir={directory}); os.write(fd, b'new'); shutil.move(name, 'f')")


def giving_up(handler):
    return python(f"try: open('t', 'wb', 0).write(b'new'); os.rename('t', 'f')\nexcept OSError as error: {handler}")


TWINS = {
    "short-read": (copying("os.read(fd, 999)"), copying("open(fd, 'rb').read()"), "short-read-ignored"),
    "close-error": (closing("pass"), closing("raise"), "error-ignored"),
    "interrupt": (cleaning_up("f"), cleaning_up("t"), "harmful-clean-up"),
    "interrupt:term": (cleaning_up("f"), cleaning_up("t"), "harmful-clean-up"),
    "read-only": (giving_up("sys.exit(error.errno != 30)"), giving_up("raise"), "error-ignored"),
    "cross-device,enospc": (staging(None), staging("'.'"), "overwrite-in-place"),
}


@pytest.mark.parametrize("faults", TWINS)
def test_the_fault_tells_the_twins_apart_and_its_id_replays(user, faults):
    careless, careful, cause = TWINS[faults]
    check = ("check", "--setup", "echo old > f", "--faults", faults, "--")
    assert user(*check, *careful).status == 0
    found = user(*check, *careless).findings
    trial_id = next(iter(found))
    assert trial_id.startswith(faults.partition(",")[0] + "@") and found[trial_id]["cause"] == cause
    assert user("repro", trial_id).status == 1


def test_all_has_every_fault_that_a_check_can_try(user):
    save = f"cat f > /dev/null && echo new | gzip > t && {SYNCED}"
    done = user(
        "check", "--faults=all", "--setup", "echo old | gzip > f", "--observe", "zcat f", "--", "sh", "-c", save
    )
    tried = {trial["id"].partition("@")[0] for trial in done.report["trials"]}
    assert tried >= {
        "short-write",
        "short-read",
        "interrupt",
        "interrupt:term",
        "read-only",
        "corrupt:zero",
        "fsync-loss",
    }
    assert "cross-device" in done.report["not_applicable"]


def test_a_file_that_is_never_closed_is_warned_of(user):
    leaving_open = "os.write(os.open('f', os.O_WRONLY), b'new'); os.close(os.open('g', os.O_CREAT))"
    done = user("check", "--setup", "echo old > f", "--faults", "close-error", "--", *python(leaving_open))
    assert done.status == 3 and "neither synced nor passed to close()" in done.out


@pytest.mark.parametrize(("reader", "status"), [("sort f; echo done", 1), ("sort f && echo done", 0)])
def test_a_program_that_only_reads_is_judged_by_its_output(user, reader, status):
    check = ("check", "--setup", "seq 3 > f", "--faults", "eio")
    done = user(*check, "--reads", "--", "sh", "-c", reader)
    assert done.status == status and {finding["kind"] for finding in done.findings.values()} <= {"wrong-output"}
    assert "--reads" in user(*check, "--", "sh", "-c", reader).out


@pytest.mark.parametrize("first", [": > lock", "mkdir lock && rmdir lock"])
def test_a_reader_that_takes_a_lock_is_still_judged_by_its_output(user, first):
    check = ("check", "--reads", "--setup", "seq 3 > f", "--faults", "eio", "--", "sh", "-c")
    assert user(*check, f"{first} && sort f").status == 0
    assert {each["kind"] for each in user(*check, f"{first} || exit 1; sort f; :").findings.values()} == {
        "wrong-output"
    }


def test_it_is_said_when_the_output_of_a_reader_is_not_judged(user):
    done = user(
        "check", "--reads", "--setup", "seq 3 > f", "--faults=eio", "--", "sh", "-c", "sort f; echo x > t && mv t g"
    )
    assert done.status == 0 and "not what the program prints" in done.out


def test_to_exit_0_after_a_signal_is_an_acknowledgement_unless_lines_are(user):
    check = ("check", "--setup", "echo old > f", "--faults", "interrupt")
    program = ("--", "sh", "-c", "trap 'exit 0' INT; echo new > t && mv t f && echo saved")
    done = user(*check, *program)
    assert done.status == 1 and "the signal comes here" in done.out and "with --ack" in done.out
    assert user(*check, "--ack", "saved", *program).status == 0


def test_a_project_may_ask_for_all(user):
    command = f"['sh', '-c', 'echo new > t && {SYNCED}']"
    user.write("chaoskit.toml", f"[checks.c]\nsetup = 'echo old > f'\ncommand = {command}\nfaults = ['all']\n")
    done = user("suite", "nightly")
    assert done.status == 0 and "read-only" in done.out


def test_a_checker_that_can_not_see_a_readers_output_earns_no_pass(user):
    for checker in (("--observe", "cat f"), ("--verify", "true")):
        done = user("check", "--reads", "--setup", "seq 3 > f", "--faults=eio", *checker, "--", "sh", "-c", "cat f; :")
        assert done.status == 3


@pytest.mark.parametrize("signal", ["SEGV", "BUS", "ILL", "FPE"])
def test_a_death_on_an_errors_path_is_reported_even_in_a_child(user, signal):
    save = f"sh -c 'echo new > t || kill -{signal} $$' || exit 1; {SYNCED}"
    done = user("check", "--setup", "echo old > f", "--faults", "eio", "--", "sh", "-c", save)
    assert done.status == 0 and f"dies of SIG{signal} after eio@create:t#1 and 1 more" in done.out

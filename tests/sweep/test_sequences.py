"""One fault after another: along an error's path, in the recovery, and in the next run."""

import re

import pytest

# The fallback after an error is right in all but that it does not sync the directory.
FALLBACK = "if echo new > t; then sync t && mv t f && sync .; else echo new > u && sync u && mv u f; fi"
# The recovery puts a backup back. ROLLBACK says how.
UNDO = "[ -s f ] || exit 1; if [ -e backup ]; then ROLLBACK || exit 1; fi; cat f"
SAVE = "cp f t && sync t && mv t backup && sync . && echo new > t && sync t && mv t f && sync . && rm backup && sync ."
UNSAFE, SAFE = "cat backup > f && sync f && rm backup", "mv backup f"


def check(user, save, *options):
    return user("check", "--setup", "echo old > f", *options, "--", "sh", "-c", save)


def test_the_power_is_cut_along_an_errors_path_only_if_it_is_among_the_faults(user):
    assert (
        check(user, FALLBACK, "--faults", "eio").status == check(user, FALLBACK, "--faults", "power-loss").status == 0
    )
    done = check(user, FALLBACK, "--faults", "eio,power-loss")
    trial_id = "eio@write:t#1 then power-loss@rename:f#1"
    assert done.findings[trial_id]["cause"] == "directory-not-synced" and all(
        " then " in each for each in done.findings
    )
    again = user("repro", trial_id)
    assert again.status == 1 and (user.kept(again) / "f").read_text() == "old\n"


def test_two_errors_with_one_path_each_get_their_own_finding(user):
    done = check(user, FALLBACK, "--faults", "enospc,eio,power-loss", "-j1")
    for fault in ("enospc", "eio"):
        notes = [
            step.get("note") for step in done.findings[f"{fault}@write:t#1 then power-loss@rename:f#1"]["timeline"]
        ]
        assert f"fails with {fault.upper()}" in notes
    assert user("repro", "eio@write:t#1 then power-loss@rename:f#1").status == 1


def test_each_error_that_takes_another_path_has_that_searched(user):
    save = 'why=$(/bin/echo new 2>&1 > t); [ "$why" ] && echo new > t; case $why in *Input/output*) ;; *) sync t; esac'
    done = check(user, f"{save} && mv t f && sync .", "--faults", "enospc,eio,power-loss", "-j1")
    struck_writes = {each.partition(" then ")[0] for each in done.findings if "@write:t#1 then " in each}
    assert struck_writes == {"eio@write:t#1"}


def test_errors_whose_paths_differ_only_in_their_bytes_are_each_searched(user):
    code = """if 1:
        import errno, os
        first = b"new"
        try: os.mkdir("probe")
        except OSError as error: first = b"bad" if error.errno == errno.EIO else first
        fd = os.open("f", os.O_WRONLY)
        for data in (first, b"new"):
            os.pwrite(fd, data, 0)
            os.fsync(fd)
    """
    options = ("--setup", "echo old > f", "--observe", "cat f", "--faults", "enospc,eio,power-loss", "-j1")
    assert (
        "eio@mkdir:probe#1 then power-loss@write:f#1" in user("check", *options, "--", "python", "-ISc", code).findings
    )


def test_a_sequence_is_left_out_if_its_last_fault_alone_shows_the_same(user):
    done = check(user, "echo new > t || echo new > t && mv t f && sync .", "--faults", "eio,power-loss")
    assert done.findings and not any(" then " in each for each in done.findings)


def test_an_ignored_failed_sync_is_found_by_default(user):
    done = check(user, "echo new > t || exit 1; sync t || sync t && mv t f && sync .")
    assert {finding["cause"] for finding in done.findings.values()} == {"failed-sync-trusted"}


@pytest.mark.parametrize("checker", ["--observe", "--verify"])
def test_a_program_that_stops_at_a_failed_sync_is_not_said_to_trust_it(user, checker):
    strict = "[ $(grep -acvx -e old -e new f) = 0 ] && cat f"
    done = check(user, "echo new >> f && sync f", "--faults", "power-loss,fsync-loss", checker, strict)
    assert "fsync-loss@fsync:f#1" in done.findings
    assert {finding.get("cause") for finding in done.findings.values()} == {"torn-append"}


def test_a_second_error_strikes_the_path_of_the_first(user):
    save = "echo new > t && mv t f || { cp f keep; echo new > f || mv keep f; exit 1; }"
    assert check(user, save, "--faults", "enospc").status == 0
    done = check(user, save, "--faults", "enospc", "--depth", "2", "--observe", "cat f")
    trial_id = "enospc@write:t#1 then enospc@write:f#1"
    assert trial_id not in done.findings
    careless = save.replace("|| mv keep f", "")
    assert trial_id in check(user, careless, "--faults", "enospc", "--depth", "2", "--observe", "cat f").findings
    assert user("repro", trial_id).status == 1


@pytest.mark.parametrize(
    ("fault", "trial_id"),
    [
        ("kill", "kill@unlink:backup#1 then kill@write:f#1"),
        ("eio", "eio@unlink:backup#1 then restart then eio@write:f#1"),
        ("interrupt", "interrupt@rename:f#1 then restart then interrupt@truncate:f#1"),
        ("power-loss", "power-loss@rename:f#1 then power-loss@truncate:f#1"),
    ],
)
def test_any_fault_strikes_the_recovery_and_the_id_replays(user, fault, trial_id):
    def with_rollback(rollback, depth):
        return check(user, SAVE, "--faults", fault, "--depth", depth, "--observe", UNDO.replace("ROLLBACK", rollback))

    safe = with_rollback(SAFE, "2")
    assert with_rollback(UNSAFE, "1").status == safe.status == 0 and re.search(r", [1-9]\d* sequences?; left", safe.out)
    found = with_rollback(UNSAFE, "2").findings
    assert all(" then " in each for each in found) and any(each.endswith(trial_id.split()[-1]) for each in found)
    again = user("repro", trial_id)
    assert again.status == 1 and (user.kept(again) / "f").read_text() == ""


def test_a_bug_of_every_recovery_needs_no_first_fault(user):
    rewriting = 'text=$(cat f); [ "$text" ] && echo $text > f && echo $text'
    done = check(user, "echo new > t && mv t f", "--faults", "kill", "--depth", "2", "--observe", rewriting)
    assert list(done.findings) == ["restart then kill@write:f#1"]
    assert user("repro", "restart then kill@write:f#1").status == 1


def test_what_a_kill_has_left_unsynced_is_still_lost_to_a_power_loss_in_the_recovery(user):
    finishing = 'if [ "$(cat t 2>&-)" = new ]; then SYNC mv t f; fi; grep -x -e old -e new f'
    options = ("--faults", "kill,power-loss", "--depth", "2", "--observe")
    save = "echo new > t && sync t && mv t f && sync ."
    assert check(user, save, *options, finishing.replace("SYNC", "sync t &&")).status == 0
    assert (
        "kill@fsync:t#1 then power-loss@rename:f#1"
        in check(user, save, *options, finishing.replace("SYNC", "")).findings
    )


SERVER = """
    import os, socket, sys
    if os.path.exists('next'):
        data = open('next').read()
        ROLL_FORWARD
    with socket.create_server(('127.0.0.1', int(sys.argv[1]))) as server:
        while True:
            with server.accept()[0] as client:
                if client.recv(9) == b'set':
                    with open('t', 'w') as file: file.write('new')
                    os.rename('t', 'next'); os.rename('next', 'f')
                client.send(open('f', 'rb').read())
"""
ASK = (
    'python -ISc "import _socket; client = _socket.socket(); '
    "client.connect(('127.0.0.1', $CHAOSKIT_PORT)); client.send(b'%s'); print(client.recv(9))\""
)


@pytest.mark.parametrize(
    ("roll_forward", "status"), [("os.rename('next', 'f')", 0), ("os.unlink('next'); open('f', 'w').write(data)", 1)]
)
def test_the_recovery_of_a_server_is_struck_too(user, roll_forward, status):
    user.write("server.py", SERVER.replace("ROLL_FORWARD", roll_forward))
    helpers = ("--ready", ASK % "get", "--client", ASK % "set", "--observe", ASK % "get")
    options = ("--copy", "server.py", "--setup", "printf old > f", "--faults", "kill", "--depth", "2", *helpers)
    done = user("check", *options, "--", "python", "-IS", "server.py", "{port}")
    assert done.status == status and all(" then kill@write:f#1" in each for each in done.findings)


LOCKING = "mkdir lock || exit 1; echo new > t && mv t f; rmdir lock"
ORACLES = {
    "files": (),
    "observe": ("--observe", "cat f"),
    "verify": ("--verify", "[ $(wc -l < f) = 1 ] && grep -qx -e old -e new f"),
}


@pytest.mark.parametrize("oracle", ORACLES)
def test_a_stale_lock_shows_only_in_the_next_run(user, oracle):
    options = ("--faults", "kill", *ORACLES[oracle])
    assert check(user, LOCKING, *options).status == 0
    assert check(user, LOCKING.replace("mkdir", "mkdir -p"), "--again", *options).status == 0
    found = check(user, LOCKING, "--again", *options).findings
    assert {finding["kind"] for finding in found.values()} == {"next-run"}
    assert user("repro", next(iter(found))).status == 1


@pytest.mark.parametrize("oracle", ORACLES)
def test_a_next_run_that_succeeds_with_wrong_data_is_found(user, oracle):
    found = check(user, "echo new >> t && mv t f", "--again", "--faults", "kill", *ORACLES[oracle]).findings
    assert list(found) == ["kill@rename:f#1"]


def test_a_program_may_refuse_to_do_again_what_it_has_done(user):
    upgrade = "grep -q old f || { echo upgraded already >&2; exit 1; }; echo new > t && mv t f"
    assert check(user, upgrade, "--again", "--faults", "kill,eio", "--observe", "cat f").status == 0


def test_a_next_run_that_skips_its_work_is_found_although_the_content_varies(user):
    found = check(
        user, "mkdir lock || exit 0; date +%s%N > t && mv t f; rmdir lock", "--again", "--faults", "kill"
    ).findings
    assert "kill@create:t#1" in found and {(each["cause"], each["subject"]) for each in found.values()} == {
        ("leftover-file", "lock")
    }


def test_a_recovery_that_ignores_an_error_or_dies_of_it_is_told_so(user):
    options = ("--faults", "kill,enospc", "--depth", "2", "--observe")
    done = check(user, SAVE, *options, UNDO.replace("ROLLBACK", "cat backup > u; mv u f; rm backup"))
    assert {each["cause"] for trial_id, each in done.findings.items() if trial_id.endswith("write:u#1")} == {
        "error-ignored"
    }
    done = check(user, SAVE, *options, UNDO.replace("ROLLBACK", "mv backup f || sh -c 'kill -SEGV $$'"))
    assert done.status == 0 and re.search(r"dies of SIGSEGV after \S+ then (restart then )?enospc@rename:f#1", done.out)

"""`check` with the faults whose states are rebuilt from a trace."""

import re
import shlex

import pytest

SAVE = """
    import os, sys

    def commit(number):
        with open("tmp", "w") as file:
            print(f"v{number}", file=file, flush=True)
            try:
                "file" in sys.argv and os.fsync(file.fileno())
            except OSError:
                os.fsync(file.fileno()) if "retry" in sys.argv else sys.exit(1)
        os.rename("tmp", "db")
        "directory" in sys.argv and os.fsync(os.open(".", os.O_RDONLY))
        print("ack", number)

    commit(1)
    commit(2)
"""
SQLITE = """
    import sqlite3, sys
    db = sqlite3.connect("app.db", isolation_level=None)
    if sys.argv[1] == "show":
        print(db.execute("pragma user_version").fetchone())
    else:
        db.execute(f"pragma synchronous={sys.argv[1]}")
        db.execute(f"pragma user_version={sys.argv[2]}")
"""


def check_save(user, *syncs, options=()):
    user.write("save.py", SAVE)
    oracle = ("--setup", "echo v0 > db", "--observe", "cat db", "--ack", r"ack \d")
    return user("check", *oracle, "--faults", "power-loss", *options, "--", "python", "-IS", "save.py", *syncs)


def check_shell(user, script, *options, setup="echo old > f; echo old > g"):
    return user("check", "--setup", setup, "--faults", "power-loss", *options, "--", "sh", "-ec", script)


def causes(done):
    return re.findall(r"cause: .* \((.*)\)", done.out)


def kept(user, done):
    return user.home / re.search(r"kept in (.*)", done.out)[1]


def test_a_program_with_every_sync_passes_in_all_its_states(user):
    done = check_save(user, "file", "directory", options=["--faults=fsync-loss", "--model=posix"])
    assert done.status == 0 and re.search(r"\d+ crash states checked, which is all", done.out)


def test_a_missing_directory_sync_is_one_finding_with_its_place_and_call_site(user):
    done = check_save(user, "file")
    assert causes(done) == ["directory-not-synced"]
    assert "fix:    fsync the directory after 4 and before 5" in done.out
    assert "where:  save.py:11 in commit" in done.out


def test_a_missing_file_sync_is_named(user):
    done = check_save(user, "directory")
    assert causes(done) == ["rename-before-sync"] and "fsync tmp after 2 and before 3" in done.out


def test_a_retried_sync_is_caught_only_by_fsync_loss(user):
    assert check_save(user, "file", "directory", "retry", options=["--faults=eio"]).status == 0
    assert causes(check_save(user, "file", "directory", "retry", options=["--faults=fsync-loss"])) == [
        "failed-sync-trusted"
    ]


@pytest.mark.parametrize(
    ("script", "cause", "has_fix"),
    [
        ("sed -i s/old/new/ f; sync .", "rename-before-sync", True),
        ("echo new >> f", "ack-before-sync", True),
        ("head -c 5000 /dev/zero | tr '\\0' x | dd of=f bs=8k iflag=fullblock conv=notrunc,fsync", None, False),
        ("echo new > t; echo new > u; sync t u; mv t f; mv u g; sync .", "files-change-together", False),
        ("mkdir d; echo new > d/f; sync d/f; mv d e", "directory-not-synced", True),
    ],
)
def test_the_kind_is_named_and_a_sync_is_offered_only_where_it_helps(user, script, cause, has_fix):
    done = check_shell(user, script)
    assert done.status == 1 and (cause or "overwrite-in-place") in causes(done), done.out
    assert ("fix:    fsync" in done.out) == has_fix, done.out


def test_an_append_tears_however_it_is_synced(user):
    done = check_shell(user, "echo more >> f; sync f")
    assert causes(done) == ["torn-append"] and "fix:" not in done.out


def test_only_posix_needs_the_directory_synced_for_a_new_file(user):
    script = "echo new > t; sync t; ln t h; sync h"
    assert check_shell(user, f"{script}; rm t").status == 0
    assert causes(check_shell(user, f"{script}; rm t", "--model=posix")) == ["directory-not-synced"]


def test_small_blocks_tear_a_write_that_a_page_holds(user):
    script, setup = "yes | dd of=f bs=1024 count=1 iflag=fullblock conv=notrunc,fsync", "yes n | head -c 1024 > f"
    assert check_shell(user, script, setup=setup).status == 0
    assert check_shell(user, script, "--block=512", setup=setup).status == 1


def test_atomic_allows_an_acknowledged_write_to_be_lost(user):
    assert check_save(user, "file", options=["--promise=atomic"]).status == 0


@pytest.mark.parametrize(("level", "status"), [("FULL", 1), ("EXTRA", 0)])
def test_sqlite_keeps_its_last_commit_only_at_extra(user, level, status):
    user.write("db.py", SQLITE)
    oracle = ("--setup", "python -IS db.py FULL 1", "--observe", "python -IS db.py show")
    done = user("check", *oracle, "--faults=power-loss", "--", "python", "-IS", "db.py", level, "2")
    assert (done.status, causes(done)) == (status, ["directory-not-synced"] * status)


def test_stores_through_a_mapping_in_a_sparse_file_are_lost_without_msync(user):
    code = "import mmap,os,sys; m = mmap.mmap(os.open('f', os.O_RDWR), 0); m[1 << 29] = 7; sys.argv[1:] and m.flush()"
    words = ("--setup", "truncate -s 1G f", "--faults=power-loss", "--", "python", "-ISc", code)
    assert causes(user("check", *words)) == ["ack-before-sync"]
    assert user("check", *words, "flush").status == 0


def test_a_native_call_site_is_a_function(user, compile_c):
    program = compile_c("""
        #include <stdio.h>
        void save_settings(void) { FILE *t = fopen("t", "w"); fputs("new", t); fclose(t); rename("t", "f"); }
        int main(void) { save_settings(); }
    """)
    done = user("check", "--setup", "echo old > f", "--faults=power-loss", "--", program)
    assert "where:  save_settings in program, from main in program" in done.out


def test_repro_rebuilds_the_exact_state_from_the_report_alone(user, other_user):
    done = check_shell(user, "sed -i s/old/new/ f")
    lines = re.findall(r"again: +chaoskit repro (.*)", done.out)
    states = []
    for line in lines:
        again = other_user("repro", "--from", str(user.home / "report.json"), "--yes", *shlex.split(line))
        assert again.status == 1
        states.append((*causes(again), (kept(other_user, again) / "f").read_bytes().strip(b"\0")))
    assert sorted(states) == [("directory-not-synced", b"old\n"), ("rename-before-sync", b"")]


def test_repro_says_when_the_state_no_longer_fails(user):
    check_save(user, "file")
    user.write("save.py", SAVE.replace('"directory" in sys.argv', "True"))
    again = user("repro", "power-loss@rename:db#1")
    assert again.status == 3 and "does not recur" in again.out


@pytest.mark.parametrize(
    ("replay", "status"), [("rm j; sync .; echo $v > f; sync f", 1), ("echo $v > f; sync f; rm j", 0)]
)
def test_a_recovery_that_drops_its_journal_early_fails_only_at_depth_2(user, replay, status):
    script = "echo new > t; sync t; mv t j; sync .; echo new > f; sync f; rm j"
    recover = f"if [ -e j ]; then v=$(cat j); {replay}; fi; cat f"
    assert check_shell(user, script, "--observe", recover).status == 0
    done = check_shell(user, script, "--observe", recover, "--depth=2")
    assert done.status == status and ("recovery starts" in done.out) == bool(status)
    if status:
        assert user(*shlex.split(re.search(r"again: +chaoskit (.*)", done.out)[1])).status == 1


def test_a_bounded_search_says_that_it_was_not_all(user):
    script = "head -c 100000 /dev/urandom > t"
    done = check_shell(user, script, "--verify", "cksum *", "--states=20")
    assert done.status == 0 and "not all" in done.out


@pytest.mark.parametrize(
    ("allowed", "kinds"),
    [
        (["recovery-failed"], {"neither-old-nor-new"}),
        (["neither-old-nor-new"], {"recovery-failed"}),
        (["recovery-failed", "neither-old-nor-new"], set()),
    ],
)
def test_an_allowed_kind_hides_no_other_kind_of_the_same_cause(user, allowed, kinds):
    """The missing sync leaves the file empty, which the checker refuses, or torn, which it takes for data."""
    options = ["--setup", "echo old > f", "--observe", "test -s f && cksum f", "--faults", "power-loss"]
    options += [f"--allow={kind}" for kind in allowed]
    done = user("check", *options, "--", "sh", "-c", "seq 3000 > t; mv t f; sync .")
    assert done.status == (1 if kinds else 0)
    assert {trial["finding"]["kind"] for trial in done.report["trials"] if trial["verdict"] == "violation"} == kinds

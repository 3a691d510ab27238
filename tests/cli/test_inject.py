"""`chaoskit inject` runs a program once, with the faults that it is given."""


def test_inject_runs_once_and_says_what_never_fired(user):
    script = ("--", "sh", "-c", "echo a > f || echo failed")
    done = user("inject", "enospc@write:f#1", *script)
    assert done.status == 0 and "failed" in done.out and (user.kept(done) / "f").read_text() == ""
    assert user("inject", "enospc@write:g#1", *script).status == 3


def test_inject_unlinks_the_log(user):
    done = user("inject", "--wal", "wal", "unlink-wal:nfs@mkdir:d#1", "--", "sh", "-c", "exec 3> wal; mkdir d; ls -A")
    assert ".nfs" in done.out and "wal\n" not in done.out

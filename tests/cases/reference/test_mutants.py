"""Each mutant of the reference store is caught, by the trial and as the kind of finding that its mistake calls for."""

import re
import shlex

import pytest

pytestmark = pytest.mark.slow

# This says where each mutant must be caught, and as what. A whole run of each would take minutes.
CAUGHT = {
    "ack-before-write": ("pause@write-blob", "recovery-failed"),
    "current-in-place": ("kill@write-current", "broken-checkpoint"),
    "publish-before-blobs": ("kill@write-blob", "broken-checkpoint"),
    "prune-wal-early": ("kill@write-manifest", "recovery-failed"),
    "swallow-enospc": ("enospc@write-blob", "failure-not-reported"),
    "ignore-short-write": ("short-write@write-blob", "broken-checkpoint"),
    "trust-nlink": ("unlink-wal@fsync-blob", "recovery-failed"),
    "steal-foreign-lock": ("stale-lock@write-blob", "lock-not-respected"),
    "never-break-lock": ("stale-lock@write-blob", "stale-lock-not-replaced"),
    "rename-over-lock": ("stale-lock@write-blob", "lock-not-respected"),
    "io-under-read-lock": ("pause@write-blob", "hang"),
    "retry-fsync": ("fsync-loss@fsync-blob", "broken-checkpoint"),
    "no-wal-checksum": ("power-loss@", "unexpected-write"),
    "no-blob-digest": ("corrupt:flip@", "damage-served"),
    "no-synced-mark": ("corrupt:flip@", "lost-write"),
    "read-log-once": ("short-read@", "recovery-failed"),
    "tidy-up-on-interrupt": ("interrupt@write-blob", "recovery-failed"),
    "memory-when-read-only": ("read-only@", "lost-write"),
}
# Each row is a scenario, a mutant, and the kinds of finding that the scenario may catch it as.
IN_SCENARIOS = [
    ("kill-during-save", "prune-wal-early", {"recovery-failed"}),
    ("second-opener", "anonymous-lock", {"lock-not-respected"}),
    ("unlinked-wal", "trust-nlink", {"recovery-failed"}),
    ("stale-locks", "steal-foreign-lock", {"lock-not-respected"}),
    ("enospc-during-save", "swallow-enospc", {"failure-not-reported"}),
    ("queue-replay", "forget-receipts", {"replay-changes-state"}),
    ("stopped-daemon", "client-waits-forever", {"too-slow"}),
    ("stale-session", "accept-any-session", {"protocol-error"}),
    ("format-probe", "probe-takes-lock", {"protocol-error"}),
    ("protocol", "truncate-large-value", {"protocol-error"}),
    ("ack-classes", "timer-syncs-all", {"lost-write"}),
    ("health", "io-under-read-lock", {"hang"}),
    ("isolation", "shared-namespace", {"namespaces-mix"}),
    ("isolation", "unbounded-queue", {"protocol-error"}),
    ("reads-during-io", "io-under-read-lock", {"hang"}),
    # The recovery fails if a checkpoint happens to get ahead of the log.
    ("stress", "ack-before-write", {"lost-write", "recovery-failed"}),
]
# This round of the quick profile must find each mutant as this kind, and tell it in so many operations. Where that
# takes calls that overlap, the round holds one of them, so it does not depend on who wins a race.
EXPLORED = {
    "delete-not-logged": (8, "deleted-key-revived", 2),
    "checkpoint-revives-deleted": (7, "deleted-key-revived", 4),
    "torn-batch": (12, "torn-batch", 1),
    "read-before-durable": (5, "seen-value-lost", 3),
    "group-commit-acks-early": (2, "lost-write", 3),
}
# This is the sync that each finding must ask for.
LEFT_OUT = {
    "no-fsync-blob": r"checkpoints/staging-2/blobs/\d.json",
    "no-fsync-blob-dir": "the directory checkpoints/staging-2/blobs",
    "no-fsync-manifest": "checkpoints/staging-2/manifest.json",
    "no-fsync-staging-dir": "the directory checkpoints/staging-2",
    "no-fsync-checkpoint-parent": "the directory checkpoints",
    "no-fsync-current": "CURRENT.tmp",
    "no-fsync-current-parent": "the directory",
    "no-fsync-wal-append": r"wal/\d+.log",
    "no-fsync-wal-segment": r"wal/\d+.log.tmp",
    "no-fsync-wal-dir": "the directory wal",
}


def repro_words(done):
    """Returns the arguments of the first `again:` line that a run has printed."""
    return shlex.split(re.search(r"again: +chaoskit (.*)", done.out)[1])


def test_every_mutant_is_expected_somewhere(user):
    scenarios, mutants, _kinds = zip(*IN_SCENARIOS, strict=True)
    assert set(user("list", "mutants").out.splitlines()) == {*CAUGHT, *LEFT_OUT, *EXPLORED, *mutants}
    assert {trial_id.partition(":")[2] for trial_id in user("list", "scenarios").out.split()} == {*scenarios, "explore"}


@pytest.mark.parametrize(
    ("scenario", "mutant", "kinds"), IN_SCENARIOS, ids=[f"{scenario}-{mutant}" for scenario, mutant, _ in IN_SCENARIOS]
)
def test_each_scenario_catches_a_mutant(user, other_user, scenario, mutant, kinds):
    done = user("run", "--mutant", mutant, "--scenarios", scenario, "--states=1")
    (finding,) = done.findings.values()
    assert finding["kind"] in kinds
    if scenario in ("queue-replay", "ack-classes"):
        assert other_user(*repro_words(done)).status == 1


@pytest.mark.parametrize("mutant", CAUGHT)
def test_the_mutant_is_caught_and_its_repro_line_fails_again(user, other_user, mutant):
    point, kind = CAUGHT[mutant]
    fault, phase = point.split("@")
    narrowing = ["--phases", phase] if phase else []
    done = user("run", "--mutant", mutant, "--faults", fault, *narrowing)
    assert done.status == 1 and kind in {finding["kind"] for finding in done.findings.values()}
    again = other_user(*repro_words(done))
    assert again.status == 1 and re.search(r"VIOLATION  .*", done.out)[0] in again.out


def test_an_opener_that_replaces_the_lock_and_then_fails_is_no_fault_of_the_lock(user):
    done = user("run", "--mutant", "prune-wal-early", "--faults", "stale-lock", "--phases", "write-manifest")
    assert [finding["kind"] for finding in done.findings.values()] == ["recovery-failed"]


@pytest.mark.parametrize("mutant", LEFT_OUT)
def test_every_finding_names_the_sync_that_was_left_out(user, mutant):
    done = user("run", "--mutant", mutant, "--faults", "power-loss", "--states", "1")
    fixes = re.findall(r"fix: +(.*)", done.out)
    assert done.status == 1 and len(fixes) == done.out.count("VIOLATION  ")
    assert all(re.match(f"fsync {LEFT_OUT[mutant]} after", fix) for fix in fixes), done.out
    assert user(*repro_words(done)).status == 1


@pytest.mark.parametrize("mutant", EXPLORED)
def test_exploration_tells_the_mutant_in_a_short_story_that_replays(user, mutant):
    seed, kind, operations = EXPLORED[mutant]
    done = user("run", "--mutant", mutant, "--scenarios", f"explore:{seed}")
    finding = done.findings[f"explore:{seed}"]
    assert finding["kind"] == kind and finding["shrunk"], done.out
    assert len([line for line in finding["story"] if not line.startswith("--")]) <= operations, done.out
    assert not any("at the same time" in line for line in finding["story"]), done.out
    assert user(*repro_words(done)).status == 1

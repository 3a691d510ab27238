"""The reference store's own entries in the catalogue that the engine reads to plan a run and to report it."""

from ..figures import LoadGate

NAME = "refstore"
# This gives the invariant of each scenario that needs the store's protocol.
SCENARIOS = {
    "scenario:queue-replay": "a batch that is delivered again changes neither its receipts nor the state",
    "scenario:stale-session": "after a restart an old session gets 404 within 5 s, and a new one works",
    "scenario:format-probe": "the format is read within 1 s, without the lock, under load",
    "scenario:protocol": "bad requests get their error codes, the size limit is exact, and the daemon stays up",
    "scenario:ack-classes": "a power loss takes no synced write, whatever timer-synced ones lie around it",
    "load:isolation": "namespaces see nothing of each other; a full queue and a cancelled write say so",
}
ISOLATION_GATE = LoadGate(
    question="Did each call complete, with nothing seen across namespaces?",
    threshold="all, in 60 s",
    sample="completed",
    minimum_sample=10000,
    failures=("seen_across",),
)
# This gives the title of each kind of finding that only this package raises.
KINDS = {
    "wrong-generation": "wrong checkpoint generation",
    "broken-checkpoint": "the published checkpoint is not whole",
    "failure-not-reported": "a failure is reported as success",
    "not-degraded": "writes are accepted after a persistence error",
    "stays-degraded": "the store does not get well once the disk has",
    "replay-changes-state": "a redelivered batch changes the state",
    "protocol-error": "the daemon does not answer as its protocol says",
    "namespaces-mix": "one namespace sees another's data",
    "stale-lock-not-replaced": "a dead holder's lock is not replaced",
}
# `chaoskit report` counts these lines of the store's log, so their wording is part of what the store promises.
INCIDENTS: dict[str, dict[str, str | float]] = {
    "failed-opens": {"pattern": "cannot open"},
    "stale-locks": {"pattern": "replaced the stale lock"},
    "foreign-holders": {"pattern": "held by pid .*, another host"},
    "repeated-starts": {"pattern": "started on", "within": 300},
    "long-lock-holds": {"pattern": r"lock was held for ([0-9.]+) ms", "over": 150},
}
# This gives the trial that is tried first on each mutant. Those that are not listed are caught by a power loss.
MUTANTS_CAUGHT_BY = {
    "ack-before-write": "pause@write-blob",
    "current-in-place": "kill@write-current",
    "publish-before-blobs": "kill@write-blob",
    "prune-wal-early": "scenario:kill-during-save",
    "swallow-enospc": "scenario:enospc-during-save",
    "ignore-short-write": "short-write@write-blob",
    "trust-nlink": "scenario:unlinked-wal",
    "steal-foreign-lock": "scenario:stale-locks",
    "never-break-lock": "scenario:stale-locks",
    "rename-over-lock": "scenario:stale-locks",
    "io-under-read-lock": "load:health",
    "retry-fsync": "fsync-loss@fsync-blob",
    "anonymous-lock": "scenario:second-opener",
    "forget-receipts": "scenario:queue-replay",
    "timer-syncs-all": "scenario:ack-classes",
    "probe-takes-lock": "scenario:format-probe",
    "truncate-large-value": "scenario:protocol",
    "accept-any-session": "scenario:stale-session",
    "shared-namespace": "load:isolation",
    "unbounded-queue": "load:isolation",
    "client-waits-forever": "scenario:stopped-daemon",
    "no-blob-digest": "corrupt:flip@byte:checkpoints/",
    "no-synced-mark": "corrupt:flip@byte:wal/",
    "read-log-once": "short-read@read:wal/",
    "tidy-up-on-interrupt": "interrupt@write-blob",
    "memory-when-read-only": "read-only@write:wal/",
    "delete-not-logged": "explore:",
    "checkpoint-revives-deleted": "explore:",
    "torn-batch": "explore:",
    "read-before-durable": "explore:",
    "group-commit-acks-early": "explore:",
}

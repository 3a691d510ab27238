"""The kinds and the causes of findings. Their names are stored in reports, and users type them in --allow."""

NEXT_RUN = "next-run"  # This kind of finding is for a state that can be read, but on which the program goes wrong.

# A finding's kind says what went wrong. The case scripts have further kinds of their own.
TITLES = {
    "lost-write": "acknowledged write lost",
    "neither-old-nor-new": "neither the old state nor the new",
    "partial-file": "partly written file under its final name",
    "rejected": "the checker rejects the state",
    "recovery-failed": "recovery fails",
    "unexpected-write": "data that was never written",
    "duplicate-write": "write applied twice",
    "deleted-key-revived": "a deleted key is back",
    "torn-batch": "a batch is neither whole nor absent",
    "seen-value-lost": "what a reader has seen is lost",
    "recovery-undone": "what one recovery has found, a later one undoes",
    "stale-read": "a read gives an outdated value",
    "hang": "hang",
    "damage-served": "damaged data is served",
    "crash": "crash on damaged data",
    "wrong-output": "the program succeeds, with other output",
    NEXT_RUN: "the next run does not end as a clean one does",
}
# Its cause says why.
CAUSES = {
    "partial-file": "the file is written under its final name",
    "error-ignored": "the error is ignored",
    "short-write-ignored": "the short write is taken for a whole one",
    "short-read-ignored": "the short read is taken for all that there is",
    "overwrite-in-place": "the file is overwritten in place",
    "torn-append": "an append is torn",
    "leftover-file": "a leftover file blocks recovery",
    "removed-before-replaced": "the file is removed before its replacement is in place",
    "files-change-together": "files that must change together change one by one",
    "rename-before-sync": "the file was renamed before it was synced",
    "directory-not-synced": "the directory is not synced",
    "ack-before-sync": "the write was acknowledged before it was synced",
    "writes-reordered": "a write reaches the disk before an earlier one that it relies on",
    "failed-sync-trusted": "a sync fails, and the program goes on as if its data were on disk",
    "ack-before-write": "the write is acknowledged before it is made",
    "reference-before-target": "a reference can be on disk before what it refers to",
    "removed-before-synced": "the old copy is removed before the new one is synced",
    "half-moved": "a file that is moved to another directory can have both names",
    "renamed-before-written": "the file gets its name before it is whole",
    "attributes-set-late": "the file gets its name before its mode, owner or time",
    "split-commit": "one change is committed in several steps",
    "wrong-order": "a change is made before another that it relies on",
    "harmful-clean-up": "what the program does after the error or the signal harms the data",
    "damage-undetected": "the damage is not noticed",
    "taken-for-torn-tail": "damage to the last acknowledged write is taken for a write that a crash has torn",
}
# One missing sync of a file may show as any of these.
OF_A_MISSING_FILE_SYNC = (
    "rename-before-sync",
    "reference-before-target",
    "removed-before-synced",
    "ack-before-sync",
    "writes-reordered",
)

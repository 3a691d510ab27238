"""The result record. Every report is drawn from it, and its JSON form is the stored format."""

import datetime
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from chaoskit.core.request import CheckRequest, RunRequest

SCHEMA = 1
DEFAULT_MODEL = "linux"
Verdict = Literal["pass", "violation", "inconclusive"]

TITLES = {
    "lost-write": "acknowledged write lost",
    "neither-old-nor-new": "neither the old state nor the new",
    "partial-file": "partly written file under its final name",
    "rejected": "the checker rejects the state",
    "recovery-failed": "recovery fails",
    "unexpected-write": "data that was never written",
    "duplicate-write": "write applied twice",
    "hang": "hang",
    "wrong-generation": "wrong checkpoint generation",
    "broken-checkpoint": "the published checkpoint is not whole",
    "failure-not-reported": "a failure is reported as success",
    "not-degraded": "writes are accepted after a persistence error",
    "stays-degraded": "the store does not get well once the disk has",
    "fails-after-pause": "the work fails once it is released",
    "lock-not-respected": "a held lock is not respected",
    "replay-changes-state": "a redelivered batch changes the state",
    "protocol-error": "the daemon does not answer as its protocol says",
    "too-slow": "an answer comes too late",
    "namespaces-mix": "one namespace sees another's data",
    "stale-lock-not-replaced": "a dead holder's lock is not replaced",
}
CAUSES = {
    "partial-file": "the file is written under its final name",
    "error-ignored": "the error is ignored",
    "short-write-ignored": "the short write is taken for a whole one",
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
}


class Step(Struct, frozen=True, omit_defaults=True):
    """A line of a timeline. Without a number it is an event, such as the crash itself."""

    number: int | None
    op: str
    operand: str = field(default="", name="subject")
    note: str = ""
    lost: bool = False  # The operation did not reach the disk, or only a part of it did.


class Model(Struct, frozen=True, omit_defaults=True):
    """What a power loss may leave: see chaoskit/crash/model.py."""

    name: str = DEFAULT_MODEL
    block_bytes: int = 4096
    failed_syncs_lose_data: bool = False


class Loss(Struct, frozen=True, omit_defaults=True):
    """What did not survive of one operation: the one at the point `op`, or the `later`th change implied after it."""

    op: str
    later: int = 0
    whole: bool = False
    blocks: list[int] = []  # by offset
    sizes: list[int] = []


class Crash(Struct, frozen=True, kw_only=True):
    """One crash state, in terms that hold for another recording of the same program."""

    model: Model
    point: str
    moment: int  # which of the point's moments, counted from its last
    lost: list[Loss]  # all else survived


class Finding(Struct, kw_only=True, omit_defaults=True):
    kind: str  # what went wrong
    cause: str = ""  # why, where that is known
    group_key: str = field(default="", name="subject")
    detail: str
    timeline: list[Step] = []
    fix: str = ""
    hint: str = ""  # advice for a crash state that no sync rules out
    blamed: str = ""  # the point of the operation that is most to blame
    site: str = ""  # where the program makes that call
    crashes: list[Crash] = []  # the state, and with --depth 2 the one in its recovery
    states: int = 0  # how many fail for this reason at this point
    shrunk: bool = False

    @property
    def group(self) -> tuple[str, str]:
        return self.cause or self.kind, self.group_key


class Coverage(Struct, frozen=True):
    """How many distinct crash states were checked, and whether there are no others."""

    checked: int = 0
    complete: bool = True

    def __add__(self, other: "Coverage") -> "Coverage":
        return Coverage(self.checked + other.checked, self.complete and other.complete)


class Usage(Struct, frozen=True):
    """Of a trial's process families: their CPU time together, and the memory of the largest at its peak."""

    wall_s: float = 0.0
    cpu_s: float = 0.0
    peak_bytes: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        wall_s, cpu_s = round(self.wall_s + other.wall_s, 4), round(self.cpu_s + other.cpu_s, 4)
        return Usage(wall_s, cpu_s, max(self.peak_bytes, other.peak_bytes))


class Evidence(Struct, frozen=True, omit_defaults=True):
    """A file that a trial has kept: see chaoskit/core/evidence.py."""

    gzip: bytes
    cut: bool = False


class Trial(Struct, kw_only=True, omit_defaults=True):
    id: str
    fault: str | None
    phase: str | None
    fired: bool
    verdict: Verdict
    reason: str = ""  # why it is inconclusive, or which finding was allowed
    recovery_s: float | None = None
    finding: Finding | None = None
    more_findings: list[Finding] = []  # the crash states of one point may fail for several reasons
    states: Coverage | None = None  # those that no earlier trial had checked
    timeline: list[Step] | None = None  # the whole of it, from `repro`
    context: list[Step] = []  # the part of it around the fault, in a cell that has no finding
    invariant: str = ""  # of a scenario or a load gate, which have no fault of their own
    not_applicable: bool = False  # a report lists such a trial apart, by its reason
    usage: Usage | None = None
    diagnostic: bool = False  # a load gate that was scaled down
    measures: dict[str, int | float] = {}
    latencies_ms: list[float] = []
    evidence: dict[str, Evidence] = {}

    @property
    def findings(self) -> list[Finding]:
        return [self.finding, *self.more_findings] if self.finding else []


class Provenance(Struct, frozen=True):
    commit: str | None = None
    dirty: bool = False
    build: str = ""  # a digest of chaoskit's own files
    inputs: str = ""  # a digest of uncommitted changes, and of the files that the request names
    file_system: str = ""  # of the scratch directory
    load_average: float = 0.0
    fsync_ms: float = 0.0


class Report(Struct, kw_only=True):
    schema: int = SCHEMA
    verdict: Verdict
    request: CheckRequest | RunRequest
    trials: list[Trial]
    reasons: list[str] = []  # why the run as a whole is inconclusive
    warnings: list[str] = []
    untried: int = 0
    not_applicable: dict[str, str] = {}  # the reason, by fault or id
    wall_s: float = 0.0
    versions: dict[str, str] = {}
    started: Annotated[datetime.datetime, Meta(tz=True)] = datetime.datetime.fromtimestamp(0, datetime.UTC)
    provenance: Provenance = Provenance()
    planned: list[str] = []  # in all shards
    shard_count: int = 1  # that it was merged from
    missing_shards: list[int] = []
    seal: str = ""  # see chaoskit/project/stored.py


def grouped_findings(trials: Iterable[Trial]) -> list[list[tuple[Trial, Finding]]]:
    """By cause, the best example first: a shrunk state, or else a phase, which says more than a number."""
    groups: dict[tuple[str, ...], list[tuple[Trial, Finding]]] = {}
    for trial in (trial for trial in trials if trial.verdict == "violation"):
        for finding in trial.findings:
            lacks_file_sync = finding.crashes and finding.fix and finding.cause != "directory-not-synced"
            key = ("", finding.group_key) if lacks_file_sync else finding.group  # one sync may cure several symptoms
            groups.setdefault((*key, trial.id if trial.invariant else ""), []).append((trial, finding))

    def rank(member: tuple[Trial, Finding]) -> tuple[bool, ...]:
        trial, finding = member
        return (
            bool(finding.crashes),
            trial.fault != "power-loss" and bool(finding.crashes),
            not finding.shrunk,
            finding.cause != "rename-before-sync",
            finding.cause != "ack-before-sync",
            not trial.phase,
        )

    return [sorted(group, key=rank) for group in groups.values()]


def overall(trials: Iterable[Trial], reasons: Iterable[str] = ()) -> Verdict:
    verdicts = {trial.verdict for trial in trials}
    if "violation" in verdicts:
        return "violation"
    return "pass" if verdicts == {"pass"} and not any(reasons) else "inconclusive"

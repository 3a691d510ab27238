"""The result record: the output of the pipeline. Every report is drawn from it, and its JSON is the stored format.

Stored keys never change, and a new field needs a default, so that earlier reports keep opening.
"""

import datetime
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from chaoskit.core.default_model import DEFAULT_MODEL
from chaoskit.core.fault import row_of
from chaoskit.core.request import Request
from chaoskit.core.story import Act, Restart

SCHEMA = 1
# A chart has so many steps around each finding.
STEPS_BEFORE_A_FAULT = 24
STEPS_AFTER_A_FAULT = 6
Verdict = Literal["pass", "violation", "inconclusive"]


class Step(Struct, frozen=True, omit_defaults=True):
    """A line of a timeline. Without a number it is an event, such as the crash itself."""

    number: int | None
    op: str
    operand: str = field(default="", name="subject")
    note: str = ""
    lost: bool = False  # The operation did not reach the disk, or only a part of it did.


class Model(Struct, frozen=True, omit_defaults=True):
    """What a power loss may leave. The name is that of a file in chaoskit/crash/models/."""

    name: str = DEFAULT_MODEL
    block_bytes: int = 4096
    failed_syncs_lose_data: bool = False


class Loss(Struct, frozen=True, omit_defaults=True):
    """What did not survive of one operation.

    `op` is the id of its fault point. An operation that is no point is given by the last point before it, and `later`
    says how many changing operations after that it comes. Unless it is lost `whole`, `blocks` has the offsets of its
    lost blocks, and `sizes` the file sizes that it did not reach. With `time`, what is lost is the modification time
    that the operation gave its file.
    """

    op: str
    later: int = 0
    whole: bool = False
    blocks: list[int] = []
    sizes: list[int] = []
    time: bool = False


class Crash(Struct, frozen=True, kw_only=True):
    """One crash state, in terms that hold for another recording of the same program."""

    model: Model
    point: str
    # The power may go at several moments of one point: during a synchronous write, and after it has returned. They are
    # counted back from the last, which is 0, since that is the one that every point has.
    moment: int
    lost: list[Loss]  # All else has survived.


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: str
    cause: str = ""  # This is empty where the cause is not known.
    # Findings with the same cause and the same key, such as the pattern of a path, are shown as one.
    group_key: str = field(default="", name="subject")
    files: list[str] = []  # The mistake is made with the files that these patterns match.
    fingerprint: str = ""  # The verdict stage adds this: see fingerprints.py.
    detail: str
    timeline: list[Step] = []
    fix: str = ""  # The trace was replayed with this change, and no longer failed in this way.
    hint: str = ""  # This advice has not been tested.
    blamed: str = ""  # This is the fault point of the operation that is most to blame.
    site: str = ""  # This is where the program's code makes that call.
    crashes: list[Crash] = []  # This holds the failing state and, with --depth 2, the one in its recovery.
    states: int = 0  # This counts the crash states that fail for this reason at this point.
    shrunk: bool = False  # The state shown is the smallest and earliest that was found to fail in this way.
    # It takes this further fault too, in the same run or in the recovery. The verdict stage moves such a finding to
    # the trial of the whole sequence, so a report never holds either.
    then: str = ""
    then_in_recovery: str = ""
    # A round of exploration tells in these lines what has led to the finding. `repro` plays the acts again.
    story: list[str] = []
    acts: list[Act] = []

    def __post_init__(self) -> None:
        if self.acts and not isinstance(self.acts[-1], Restart):
            raise ValueError("a round must end in a restart")

    @property
    def group(self) -> tuple[str, str]:
        """Of the rounds that fail alike, only the one that is shrunk is given a cause."""
        return self.kind if self.story else self.cause or self.kind, self.group_key


class Coverage(Struct, frozen=True):
    """How many distinct crash states were checked, and whether there are no others."""

    checked: int = 0
    complete: bool = True

    def __add__(self, other: "Coverage") -> "Coverage":
        return Coverage(self.checked + other.checked, self.complete and other.complete)


class Usage(Struct, frozen=True):
    """What a trial's process trees have cost: their CPU time together, and the memory of the largest at its peak."""

    wall_s: float = 0.0
    cpu_s: float = 0.0
    peak_bytes: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            wall_s=round(self.wall_s + other.wall_s, 4),
            cpu_s=round(self.cpu_s + other.cpu_s, 4),
            peak_bytes=max(self.peak_bytes, other.peak_bytes),
        )


class Evidence(Struct, frozen=True, omit_defaults=True):
    """A file that a trial has kept. evidence.py packs and unpacks it."""

    gzip: bytes
    cut: bool = False  # The file was too long, so only its end is kept.


# The store has refused the damaged file, or given the right data, or wrong data, or it has crashed or hung. --verify
# says only whether it accepts what the store does.
DamageResult = Literal["detected", "harmless", "served", "crashed", "accepted", "rejected"]


class Damaged(Struct, frozen=True):
    """What has come of damage to a file at rest."""

    path: str
    result: DamageResult


class Trial(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The verdict on one schedule, with what it rests on. Only sweep/verdict.py makes one."""

    id: str
    fault: str | None
    phase: str | None
    fired: bool
    verdict: Verdict
    reason: str = ""  # This says why it is inconclusive, or remarks on a pass.
    unreached: bool = False  # It is inconclusive only because the run did not reach the point.
    not_applicable: bool = False  # A report lists such a trial apart, by its reason.
    derived: bool = False  # No SIGKILL was sent: the state was derived from the clean run.
    recovery_s: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    finding: Finding | None = None
    more_findings: list[Finding] = []  # The crash states of one point may fail for several reasons.
    states: Coverage | None = None  # This counts the states that no earlier trial had checked.
    timeline: list[Step] | None = None  # Only `repro` keeps the whole timeline.
    context: list[Step] = []  # A trial at a phase that has no finding keeps the steps around its fault.
    invariant: str = ""  # A scenario has no fault of its own, and says here what it asserts.
    usage: Usage | None = None
    diagnostic: bool = False  # It is a load gate that was scaled down.
    measures: dict[str, int | float] = {}
    latencies_ms: list[float] = []
    evidence: dict[str, Evidence] = {}
    sequences: int = 0  # A further fault has followed at so many points. Only one that fails is a trial of its own.
    damaged: Damaged | None = None
    died_of: str = ""  # After the fault a process has died of this signal, such as SIGSEGV.
    died_in: str = ""  # If that has taken a second fault, this is the id of the sequence.

    @property
    def findings(self) -> list[Finding]:
        return [self.finding, *self.more_findings] if self.finding else []

    @property
    def is_power_cut(self) -> bool:
        """Says whether it is one of the trials that share the recording of a run without any fault."""
        fault = row_of(self.fault)
        return fault is not None and fault.cuts_power


class Extent(Struct, frozen=True):
    """How much of its plan a sweep has covered. A class of points counts once for each fault that can strike it."""

    classes: int = 0
    classes_tried: int = 0
    acks: int = 0
    acks_checked: int = 0  # A state from just after each of these was judged.
    untried: dict[str, int] = {}  # This counts the points that were left, by fault.


class ChartStep(Struct, frozen=True, omit_defaults=True):
    """A step of the clean run. A row is a file, or with a slash at its end the names in a directory."""

    number: int
    op: str
    operand: str = ""
    row: str = ""
    unsynced: list[str] = []  # After this step, a power loss could still undo something in these rows.
    is_ack: bool = False


class Chart(Struct, frozen=True):
    """Some steps of a check's clean run, for the HTML page to draw."""

    steps: list[ChartStep]
    faults: dict[str, int]  # For the id of a trial, this has the number of the last step before its fault.


class Provenance(Struct, frozen=True):
    """What a sweep was made from, and on what machine. --resume, `merge` and the sign-off compare these."""

    commit: str | None = None
    dirty: bool = False
    uncommitted: list[str] = []  # These are the first of the files that make it dirty.
    build: str = ""  # This is a digest of chaoskit's own files.
    inputs: str = ""  # This is a digest of uncommitted changes, and of the files that the request names.
    checkout: str = ""  # This is the root of the git checkout, or else the working directory.
    directory: str = ""  # This is the working directory, from that root.
    # This has the SHA-256 of each file that has run, by its path. A path in the checkout is given from its root.
    files: dict[str, str] = {}
    has_all_files: bool = False  # Without this, the program was not watched, and only those that it names are there.
    file_system: str = ""  # This is the type of the one that holds the scratch directory.
    load_average: float = 0.0
    fsync_ms: float = 0.0


class Report(Struct, kw_only=True):
    schema: int = SCHEMA
    verdict: Verdict
    request: Request
    trials: list[Trial]
    reasons: list[str] = []  # These say why the run as a whole is inconclusive.
    warnings: list[str] = []
    watched: list[str] = []  # These directories were watched besides the one under test, each in a private copy.
    ignored: list[str] = []  # The program has changed these paths, which --ignore names. Only the first are kept.
    untried: int = 0
    not_applicable: dict[str, str] = {}  # This gives the reason for each fault or id that does not apply.
    extent: Extent | None = None  # A report of one trial has none, nor has one from before this was recorded.
    chart: Chart | None = None
    wall_s: float = 0.0
    versions: dict[str, str] = {}
    started: Annotated[datetime.datetime, Meta(tz=True)] = datetime.datetime.fromtimestamp(0, datetime.UTC)
    provenance: Provenance = Provenance()
    planned: list[str] = []  # These are the ids of the trials in all shards.
    shard_count: int = 1  # This is the number of shards of the run that the report was merged from.
    missing_shards: list[int] = []
    seal: str = ""  # This is a digest of all the rest, which project/stored.py makes and checks.


def overall(trials: Iterable[Trial], reasons: Iterable[str] = ()) -> Verdict:
    """A violation outranks all else. A pass needs at least one trial, every trial passed, and no reason for doubt."""
    verdicts = {trial.verdict for trial in trials}
    if "violation" in verdicts:
        return "violation"
    return "pass" if verdicts == {"pass"} and not any(reasons) else "inconclusive"

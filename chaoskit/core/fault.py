"""The table of faults. Every stage of the pipeline asks a fault's row what to do, and none compares its name.

A row says which operations the fault can strike, and what it does: in the call (`Action`), while the call is paused
(`Tampering`), on the disk afterwards (`OnDisk`), or to files at rest (`Corruption`). Its `needs` follow from those. To
add a fault, add to `_ROWS`.
"""

import enum
import errno
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.op import CHANGES, FILE_KINDS, LOOKS, SETS_ATTRIBUTES, SYNCS, TWO_NAMES, Flag, Kind, Op


class Action(enum.StrEnum):
    """What an interposer does in the call. The value is the word that the supervisor is sent."""

    FAIL = "fail"
    FILL_DISK = "fill-disk"
    CUT_WRITE = "cut-write"
    PAUSE = "pause"
    PAUSE_PROCESS = "pause-process"
    KILL = "kill"
    KILL_AFTER = "kill-after"
    DELAY = "delay"
    CUT_READ = "cut-read"
    FAIL_CLOSE = "fail-close"
    SIGNAL = "signal"
    MAKE_READ_ONLY = "make-read-only"
    SPLIT_DISKS = "split-disks"
    NOTIFY = "notify"  # The rule only fires. A mount arms this for a fault that its daemon carries out.


class Tampering(enum.Enum):
    """What chaoskit does to the program from outside, while the call is paused."""

    UNLINK_LOG = enum.auto()
    RENAME_LOG_AS_NFS = enum.auto()
    KILL_KEEPING_LOCKS = enum.auto()


class OnDisk(enum.Enum):
    """What the disk is taken to do. chaoskit simulates this, by building crash states from the trace."""

    POWER_CUT = enum.auto()  # The power goes at the point.
    SYNC_LOST = enum.auto()  # The data of the failed sync never arrives, and the power goes at any later point.


class Corruption(enum.Enum):
    """What has happened to a file while the program was not running. crash/corruption.py does it."""

    FLIP = enum.auto()  # The lowest bit of one byte is flipped.
    ZERO = enum.auto()  # A block reads as zeros.
    STALE = enum.auto()  # A block is as it was before its last write.
    CUT = enum.auto()  # The file ends early, or is gone.


class Need(enum.Enum):
    """What a fault needs of whoever injects it."""

    OWN_PROCESS = enum.auto()  # It kills or stops the program, so chaoskit must have started that.
    ATTENDANT = enum.auto()  # It pauses the program until a case script or a person lets it go on.
    TAMPERING = enum.auto()  # It reaches into the program's open files from outside.
    CRASH_STATES = enum.auto()  # Its effect exists only in states that are built from a trace.
    NATIVE_INTERPOSER = enum.auto()  # It needs more than the fake disk can do.
    OWN_CALLS = enum.auto()  # It must see the program's own calls, which the kernel does not pass on to a mount.
    FILES_AT_REST = enum.auto()  # It strikes no call, but a file while nothing runs.


# A store through a mapping makes no call, so nothing can fail it or hold it.
_CALLS = FILE_KINDS - {Kind.STORE, Kind.CLOSE}
# Removing a file or changing its attributes takes no space, so a program need not expect ENOSPC there.
_TAKES_NO_SPACE = LOOKS | SETS_ATTRIBUTES | {Kind.UNLINK, Kind.RMDIR}
_MAY_NEED_BLOCKS = CHANGES - _TAKES_NO_SPACE - {Kind.RENAME, Kind.TRUNCATE}
_ERRNOS = {name: number for name, number in vars(errno).items() if name.startswith("E")}
_MAX_DELAY_MS = 3600_000
_SIGINT, _SIGTERM = 2, 15
_NATIVE_ACTIONS = (Action.FILL_DISK, Action.CUT_WRITE, Action.SPLIT_DISKS, Action.DELAY)


def _always(op: Op) -> bool:
    return True


def _has_succeeded(op: Op) -> bool:
    return not op.error


def _needs_space(op: Op) -> bool:
    return not op.error and bool(op.flags & Flag.NEEDS_SPACE)


def _comes_from_outside(op: Op) -> bool:
    return not op.error and bool(op.flags & Flag.FROM_OUTSIDE)


def _can_be_halved(op: Op) -> bool:
    """A direct write or read can end only at a block boundary."""
    smallest_half = BLOCK_BYTES if op.flags & Flag.DIRECT else 1
    return not op.error and op.length >= 2 * smallest_half


def _can_fail_with(error: int) -> Callable[[Op], bool]:
    def can_fail(op: Op) -> bool:
        if error in (errno.ENOSPC, errno.EDQUOT) and op.kind in _TAKES_NO_SPACE:
            return False
        # sync(2) has no way to report an error.
        return not op.error and op.kind is not Kind.SYNC

    return can_fail


@dataclass(frozen=True)
class Fault:
    """One row of the table. Two faults are equal if they print the same."""

    name: str
    variant: str = ""
    summary: str = field(default="", compare=False)
    # A rule may put the fault on these kinds of operation. A sweep plans it only where it is also realistic.
    kinds: frozenset[Kind] = field(default=_CALLS, compare=False)
    is_realistic_at: Callable[[Op], bool] = field(default=_has_succeeded, compare=False)
    action: Action | None = field(default=None, compare=False)
    error: int = field(default=0, compare=False)  # This is the errno of Action.FAIL.
    delay_ms: int = field(default=0, compare=False)
    signal: int = field(default=0, compare=False)
    tampering: Tampering | None = field(default=None, compare=False)
    on_disk: OnDisk | None = field(default=None, compare=False)
    holds_syncs: bool = field(default=False, compare=False)  # Its states come from a run whose syncs return late.
    corruptions: tuple[Corruption, ...] = field(default=(), compare=False)  # With several, it stands for its variants.

    @staticmethod
    def parse(text: str) -> "Fault":
        name, colon, variant = text.strip().partition(":")
        plain = _fault_named(name)
        if not colon:
            return plain
        variants = {row.variant: row for row in _ROWS if row.name == plain.name and row.variant}
        if variant not in variants:
            advice = f"Did you mean '{next(iter(variants.values()))}'?" if variants else "It has none."
            raise UsageError(f"{plain} has no variant {variant!r}. {advice}")
        return variants[variant]

    def __str__(self) -> str:
        return f"{self.name}:{self.variant}" if self.variant else self.name

    def can_strike(self, kind: Kind) -> bool:
        return kind in self.kinds

    def is_planned_at(self, op: Op) -> bool:
        """Says whether a real machine could do this to `op`."""
        return self.can_strike(op.kind) and self.is_realistic_at(op)

    @property
    def pauses(self) -> bool:
        return self.action in (Action.PAUSE, Action.PAUSE_PROCESS)

    @property
    def kills(self) -> bool:
        """Says whether the call itself ends in SIGKILL."""
        return self.action in (Action.KILL, Action.KILL_AFTER)

    @property
    def cuts_power(self) -> bool:
        """Says whether the power goes at the point. Such a fault is not armed: one recording serves all its points."""
        return self.on_disk is OnDisk.POWER_CUT

    @property
    def ends_the_run(self) -> bool:
        """Says whether nothing of the program is left after it, so that a further fault can only strike a recovery."""
        return self.kills or self.cuts_power

    @property
    def changes_the_machine(self) -> bool:
        """Says whether it is no mishap, but how some machines always are. The other faults are tried on top of it."""
        return self.action is Action.SPLIT_DISKS

    @property
    def looks(self) -> frozenset[Kind]:
        """These kinds of operation must be followed for it, wherever it strikes."""
        if self.action is Action.FAIL_CLOSE:
            return frozenset({Kind.OPEN, Kind.CLOSE})
        return frozenset({Kind.OPEN}) if self.action is Action.MAKE_READ_ONLY else self.own_looks

    @property
    def own_looks(self) -> frozenset[Kind]:
        """A fault that can strike nothing but such operations is planned at them even without --reads."""
        return self.kinds if self.kinds <= LOOKS else frozenset()

    @property
    def needs(self) -> frozenset[Need]:
        ends_or_stops = self.action is Action.PAUSE_PROCESS or self.tampering is Tampering.KILL_KEEPING_LOCKS
        is_needed = {
            Need.OWN_PROCESS: self.kills or ends_or_stops or self.action is Action.SIGNAL,
            Need.ATTENDANT: self.pauses,
            Need.TAMPERING: self.tampering is not None,
            Need.CRASH_STATES: self.on_disk is not None,
            Need.NATIVE_INTERPOSER: self.pauses or self.action in _NATIVE_ACTIONS,
            Need.OWN_CALLS: self.action in (Action.CUT_READ, Action.SPLIT_DISKS),
            Need.FILES_AT_REST: bool(self.corruptions),
        }
        return frozenset(need for need in Need if is_needed[need])

    def require(self, refusals: Mapping[Need, str]) -> None:
        """Raises UsageError if the fault has one of these needs, which the caller can't meet.

        `refusals` has the message for each need, in which `{fault}` stands for the fault.
        """
        for need, refusal in refusals.items():
            if need in self.needs:
                raise UsageError(refusal.format(fault=self))


def _failing(name: str, error: int, summary: str = "") -> Fault:
    """Makes the row of a fault that fails one call with an errno."""
    return Fault(name, summary=summary, is_realistic_at=_can_fail_with(error), action=Action.FAIL, error=error)


# These rows have names because chaoskit also arms them by itself: it pauses a program to show it to a person or to
# read its stack, and it kills a program after its last call.
PAUSE = Fault(
    "pause",
    summary="the calling thread is held until released (pause:process holds all its threads)",
    action=Action.PAUSE,
)
PAUSE_PROCESS = replace(PAUSE, variant="process", action=Action.PAUSE_PROCESS)
KILL = Fault(
    "kill",
    summary="SIGKILL to the whole process family before the call (kill:after for after it)",
    kinds=_CALLS | {Kind.STORE},
    is_realistic_at=_always,
    action=Action.KILL,
)
KILL_AFTER = replace(KILL, variant="after", action=Action.KILL_AFTER)
POWER_LOSS = Fault(
    "power-loss",
    summary="the directory is rebuilt as a disk may hold it after this call",
    kinds=_CALLS | {Kind.STORE},
    is_realistic_at=_always,
    on_disk=OnDisk.POWER_CUT,
)
# chaoskit adds this by itself for a program that can go on while it syncs.
POWER_LOSS_IN_SLOW_SYNC = replace(POWER_LOSS, variant="slow-sync", holds_syncs=True)

_INTERRUPT = Fault(
    "interrupt",
    summary="SIGINT to the process group as the call ends; the program may clean up (interrupt:term for SIGTERM)",
    action=Action.SIGNAL,
    signal=_SIGINT,
)
# Only a mount takes a rule with this, and damages the file of the call. Elsewhere its place is a `Damage`.
_CORRUPT = Fault(
    "corrupt",
    summary="a file is damaged at rest: corrupt:flip a bit, :zero a block, :stale an old block, :cut short or gone",
    kinds=TWO_NAMES | {Kind.WRITE, Kind.READ, Kind.OPEN, Kind.FSYNC, Kind.FDATASYNC},
    corruptions=tuple(Corruption),
)

_ROWS = (
    _failing("enospc", errno.ENOSPC, "this one call fails with ENOSPC and has no effect"),
    _failing("eio", errno.EIO, "this one call fails with EIO and has no effect (errno=EDQUOT and so on for others)"),
    Fault(
        "disk-full",
        summary="a write that needs new blocks is cut short; from then on whatever needs space fails",
        kinds=_MAY_NEED_BLOCKS,
        is_realistic_at=_needs_space,
        action=Action.FILL_DISK,
    ),
    Fault(
        "short-write",
        summary="this one write is cut in half; the next one succeeds",
        kinds=frozenset({Kind.WRITE}),
        is_realistic_at=_can_be_halved,
        action=Action.CUT_WRITE,
    ),
    PAUSE,
    PAUSE_PROCESS,
    KILL,
    KILL_AFTER,
    Fault(
        "unlink-wal",
        summary="the open write-ahead log loses its name (unlink-wal:nfs renames it to .nfsXXXX)",
        action=Action.PAUSE,
        tampering=Tampering.UNLINK_LOG,
    ),
    Fault("unlink-wal", "nfs", action=Action.PAUSE, tampering=Tampering.RENAME_LOG_AS_NFS),
    Fault(
        "stale-lock",
        summary="the process is killed and its locks stay held",
        action=Action.PAUSE,
        tampering=Tampering.KILL_KEEPING_LOCKS,
    ),
    POWER_LOSS,
    POWER_LOSS_IN_SLOW_SYNC,
    Fault(
        "fsync-loss",
        summary="the sync fails with EIO and its dirty data never reaches the disk; then the power goes",
        kinds=SYNCS - {Kind.SYNC},
        action=Action.FAIL,
        error=errno.EIO,
        on_disk=OnDisk.SYNC_LOST,
    ),
    Fault(
        "short-read",
        summary="this one read returns half of its bytes",
        kinds=frozenset({Kind.READ}),
        is_realistic_at=_can_be_halved,
        action=Action.CUT_READ,
    ),
    Fault(
        "close-error",
        summary="as on NFS: the file's unsynced writes are lost, and its close and its next sync fail with EIO",
        kinds=frozenset({Kind.CLOSE}),
        action=Action.FAIL_CLOSE,
    ),
    _INTERRUPT,
    replace(_INTERRUPT, variant="term", signal=_SIGTERM),
    Fault(
        "read-only",
        summary="from this call on, every change and every open for writing fails with EROFS",
        kinds=CHANGES & _CALLS,
        action=Action.MAKE_READ_ONLY,
    ),
    Fault(
        "cross-device",
        summary="from this call on, a rename or link in from outside fails with EXDEV; other faults are tried after it",
        kinds=TWO_NAMES,
        is_realistic_at=_comes_from_outside,
        action=Action.SPLIT_DISKS,
    ),
    _CORRUPT,
    *(replace(_CORRUPT, variant=each.name.lower(), corruptions=(each,)) for each in Corruption),
)

FAULTS = {row.name: row for row in _ROWS if not row.variant}
ALL = "all"  # In a list of faults, this stands for all that the command can try.

# These are tried unless --faults names others.
DEFAULT_CHECK_FAULTS = ("kill", "enospc", "disk-full", "eio", "power-loss", "fsync-loss")
_OPT_IN = ("short-read", "close-error", "interrupt", "read-only", "cross-device", "corrupt")
DEFAULT_RUN_FAULTS = tuple(name for name in FAULTS if name not in _OPT_IN)
# A sign-off requires these unless chaoskit.toml names others.
DEFAULT_GATE_FAULTS = ("kill", "enospc", "pause", "unlink-wal", "stale-lock", "power-loss", "fsync-loss")


def faults_named(names: Iterable[str]) -> list[Fault]:
    """Reads a list of faults. `all` gives every one, even those that a command must then leave out."""
    faults = []
    for name in names:
        if name.strip() == ALL:
            # The other variants are only further ways of doing what their plain fault's trials do already.
            faults += [row for row in _ROWS if not row.variant or row.signal]
        else:
            faults.append(Fault.parse(name))
    return list(dict.fromkeys(each for fault in faults for each in variants_meant_by(fault)))


def variants_meant_by(fault: Fault) -> list[Fault]:
    if len(fault.corruptions) <= 1:
        return [fault]
    return [row for row in _ROWS if row.name == fault.name and row.variant]


def named_singly(names: Iterable[str]) -> list[Fault]:
    """Gives the faults that were asked for by their own names. It is an error if one of these can't be tried."""
    return faults_named(name for name in names if name.strip() != ALL)


def row_of(name: str | None) -> Fault | None:
    """Looks up a name from a stored report, which may hold no fault, or one that this chaoskit does not know."""
    try:
        return Fault.parse(name or "")
    except UsageError:
        return None


def _fault_named(name: str) -> Fault:
    """Besides the table's rows there is one for each errno, and one for each length of delay."""
    if name.startswith("errno="):
        code = name.removeprefix("errno=").upper()
        if code not in _ERRNOS:
            raise unknown_name("errno", code, _ERRNOS)
        return _failing(f"errno={code}", _ERRNOS[code])
    if name.startswith("delay"):
        delay_ms = _parse_delay_ms(name)
        return Fault(f"delay={delay_ms}ms", action=Action.DELAY, delay_ms=delay_ms)
    if name not in FAULTS:
        raise unknown_name("fault", name, FAULTS)
    return FAULTS[name]


def _parse_delay_ms(text: str) -> int:
    if found := re.fullmatch(r"delay=([0-9]{1,7}(?:\.[0-9]+)?)(ms|s)", text):
        unit_ms = 1000 if found[2] == "s" else 1
        delay_ms = round(float(found[1]) * unit_ms)
        if 1 <= delay_ms <= _MAX_DELAY_MS:
            return delay_ms
    raise UsageError(f"malformed fault {text[:40]!r}. Write delay=200ms or delay=1.5s, up to an hour.")

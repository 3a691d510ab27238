"""The table of faults. Every stage of the pipeline asks a fault's row what to do, and none compares its name.

A row says which operations the fault can strike, and what it does: in the call (`Action`), while the call is paused
(`Tampering`), and on the disk afterwards (`OnDisk`). Its `needs` follow from those. To add a fault, add to `_ROWS`.
"""

import enum
import errno
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.op import CHANGES, FILE_KINDS, LOOKS, SETS_ATTRIBUTES, SYNCS, Flag, Kind, Op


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


class Tampering(enum.Enum):
    """What chaoskit does to the program from outside, while the call is paused."""

    UNLINK_LOG = enum.auto()
    RENAME_LOG_AS_NFS = enum.auto()
    KILL_KEEPING_LOCKS = enum.auto()


class OnDisk(enum.Enum):
    """What the disk is taken to do. chaoskit simulates this, by building crash states from the trace."""

    POWER_CUT = enum.auto()  # The power goes at the point.
    SYNC_LOST = enum.auto()  # The data of the failed sync never arrives, and the power goes at any later point.


class Need(enum.Enum):
    """What a fault needs of whoever injects it."""

    OWN_PROCESS = enum.auto()  # It kills or stops the program, so chaoskit must have started that.
    ATTENDANT = enum.auto()  # It pauses the program until a case script or a person lets it go on.
    TAMPERING = enum.auto()  # It reaches into the program's open files from outside.
    CRASH_STATES = enum.auto()  # Its effect exists only in states that are built from a trace.
    NATIVE_INTERPOSER = enum.auto()  # It needs more than an error or a kill, which is all that the fake disk can do.


# A store through a mapping makes no call, so nothing can fail it or hold it.
_CALLS = FILE_KINDS - {Kind.STORE}
# Removing a file or changing its attributes takes no space, so a program need not expect ENOSPC there.
_TAKES_NO_SPACE = LOOKS | SETS_ATTRIBUTES | {Kind.UNLINK, Kind.RMDIR}
_MAY_NEED_BLOCKS = CHANGES - _TAKES_NO_SPACE - {Kind.RENAME, Kind.TRUNCATE}
_ERRNOS = {name: number for name, number in vars(errno).items() if name.startswith("E")}
_MAX_DELAY_MS = 3600_000


def _always(op: Op) -> bool:
    return True


def _has_succeeded(op: Op) -> bool:
    return not op.error


def _needs_space(op: Op) -> bool:
    return not op.error and bool(op.flags & Flag.NEEDS_SPACE)


def _can_be_halved(op: Op) -> bool:
    """A direct write can end only at a block boundary."""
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
    tampering: Tampering | None = field(default=None, compare=False)
    on_disk: OnDisk | None = field(default=None, compare=False)
    holds_syncs: bool = field(default=False, compare=False)  # Its states come from a run whose syncs return late.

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
    def needs(self) -> frozenset[Need]:
        ends_or_stops = self.action is Action.PAUSE_PROCESS or self.tampering is Tampering.KILL_KEEPING_LOCKS
        is_needed = {
            Need.OWN_PROCESS: self.kills or ends_or_stops,
            Need.ATTENDANT: self.pauses,
            Need.TAMPERING: self.tampering is not None,
            Need.CRASH_STATES: self.on_disk is not None,
            Need.NATIVE_INTERPOSER: not self.kills and self.action not in (Action.FAIL, None),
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
    kinds=FILE_KINDS,
    is_realistic_at=_always,
    action=Action.KILL,
)
KILL_AFTER = replace(KILL, variant="after", action=Action.KILL_AFTER)
_POWER_LOSS = Fault(
    "power-loss",
    summary="the directory is rebuilt as a disk may hold it after this call",
    kinds=FILE_KINDS,
    is_realistic_at=_always,
    on_disk=OnDisk.POWER_CUT,
)
# chaoskit adds this by itself for a program that can go on while it syncs.
POWER_LOSS_IN_SLOW_SYNC = replace(_POWER_LOSS, variant="slow-sync", holds_syncs=True)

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
    _POWER_LOSS,
    POWER_LOSS_IN_SLOW_SYNC,
    Fault(
        "fsync-loss",
        summary="the sync fails with EIO and its dirty data never reaches the disk; then the power goes",
        kinds=SYNCS - {Kind.SYNC},
        action=Action.FAIL,
        error=errno.EIO,
        on_disk=OnDisk.SYNC_LOST,
    ),
)
FAULTS = {row.name: row for row in _ROWS if not row.variant}

# These are tried by `check` unless it is told otherwise, and by a check in a suite of the nightly size.
DEFAULT_CHECK_FAULTS = ("kill", "enospc", "disk-full", "eio", "power-loss")
NIGHTLY_CHECK_FAULTS = (*DEFAULT_CHECK_FAULTS, "fsync-loss")
# A sign-off requires these unless chaoskit.toml names others.
DEFAULT_GATE_FAULTS = ("kill", "enospc", "pause", "unlink-wal", "stale-lock", "power-loss", "fsync-loss")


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

"""The values that a system and the pipeline hand each other: a start, a run from it, a state, and an observation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from chaoskit.core.calls import Entries
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.excerpts import excerpt
from chaoskit.core.footprint import Footprint
from chaoskit.core.history import History
from chaoskit.core.op import Kind
from chaoskit.core.rule import Rule
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree

_CRASH_SIGNALS = {4: "SIGILL", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV"}  # x86-64 and aarch64 agree on the numbers.
_KILLED_BY_SIGNAL = 128  # The supervisor adds this to the signal's number, as a shell does.


def seconds(wall_s: float) -> str:
    return f"{wall_s:.0f} s" if wall_s >= 1 else f"{wall_s:.1g} s"


def crash_signal_in(status: int | None) -> str:
    """Names the signal that an exit status stands for, if a program's own code causes that one."""
    return _CRASH_SIGNALS.get((status or 0) - _KILLED_BY_SIGNAL, "")


def crash_signal_of(trace: Trace) -> str:
    """Only the tracer sees each process end. The exit status tells of the first one, and of what a shell has run."""
    seen = (_CRASH_SIGNALS.get(trace.ops[index].length, "") for index in trace.indexes_of(Kind.CRASH))
    return next(seen, "") or crash_signal_in(trace.exit_status)


@dataclass(frozen=True)
class Death:
    """A process has died of a signal that its own code has caused, although the data may be safe."""

    signal: str
    further_rule: Rule | None = None  # It has taken this second fault.
    is_in_recovery: bool = False  # That has struck the recovery.


@dataclass(frozen=True)
class Start:
    """The watched directories at the start of a run."""

    root: Path  # This is the directory under test, at the path that it has for chaoskit itself.
    initial: Tree
    nodes: Mapping[int, int]  # This gives the node in `initial` of each file, by its `file_id`.
    copies: Mapping[str, Path] = field(default_factory=dict)  # This gives each further volume's private copy.


@dataclass(frozen=True)
class Run:
    """One life of the program, from its start until it has exited or been killed."""

    trace: Trace
    history: History
    unfired: tuple[Rule, ...] = ()  # These rules were armed, and never struck.
    timed_out: bool = False
    left_processes: bool = False  # Some of its processes outlived the program, and had to be killed.
    errors: bytes = b""  # This is the program's stderr.
    wall_s: float = 0.0
    # A client has printed before any answer of the server's was seen, so its lines could not be dated by one.
    has_undated_output: bool = False
    has_unknown_sockets: bool = False  # Any send of the server's may have been taken for an answer.


@dataclass(frozen=True)
class State:
    """Files to recover, with the history up to then. Only the history tells a lost write from one never promised."""

    tree: Tree
    history: History
    # A run has just left this state in the system's directory, so it is recovered there, and not from a rebuilt copy.
    in_place: bool = False
    fault: str = ""  # This has left the state, and the checker is told so. It is empty for a clean run's.


@dataclass(frozen=True)
class Completed:
    """The result of a helper, such as --setup or the checker."""

    status: int | None  # This is None if it timed out.
    output: bytes
    errors: bytes
    wall_s: float
    child_died_of: str = ""  # Only a helper that is traced shows how its further processes end.

    @property
    def died_of(self) -> str:
        return crash_signal_in(self.status) or self.child_died_of

    def describe(self, name: str) -> str:
        ending = f"does not end in {seconds(self.wall_s)}" if self.status is None else f"exits {self.status}"
        if signal := crash_signal_in(self.status):
            ending = f"dies of {signal}"
        elif self.child_died_of:
            ending += f", and one of its processes dies of {self.child_died_of}"
        said = excerpt(self.errors) or excerpt(self.output)
        return f"{name} {ending}:\n{said}" if said else f"{name} {ending}"

    def describe_without_fault(self, name: str) -> str:
        """With no fault to blame, a timeout is more likely a slow helper than a hang."""
        return self.describe(name) + ("\nIf it is only slow, raise --timeout." if self.status is None else "")


class Expected(Protocol):
    """What --observe prints for the clean run's state at some number of acknowledgements. It is run when asked for."""

    def output(self, ack_count: int) -> bytes: ...

    def digest(self, ack_count: int) -> bytes:
        """Gives the SHA-256 of the output. The outputs at thousands of acknowledgements need not stay in memory."""


@dataclass(frozen=True)
class Observation:
    """What the recovery of a state has shown. A system fills in the part that its kind of recovery has."""

    files: Tree | None = None  # With no checker nothing is run, and the files themselves are observed.
    checker: Completed | None = None
    entries: Entries | None = None  # A key-value store holds these.
    # A case script raises this as it recovers the store. Beside a checker's result, it says why that proves nothing.
    objection: Violation | Inconclusive | None = None
    footprint: Footprint | None = None  # This is what the checker has read, if it was watched.
    expected: Expected | None = None  # The judge adds this for the oracle of --observe.

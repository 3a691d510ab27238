"""The ways to see a program's file operations. The record and execute stages start each process tree through one.

Every interposer gives a ProcessTree, and declares what it can't do. docs/interposers.md shows the same as a table.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.fault import Need
from chaoskit.interpose.fuse.mounted_tree import TrialMount
from chaoskit.interpose.process_tree import Launch, Method, ProcessTree

ABILITIES = {
    "raw-calls": "static and Go programs, and raw system calls",
    "mappings": "stores through a shared mapping",
    "sync-all": "`sync` and `syncfs`",
    "moves": "files moved in or out",
    "rare-calls": "`O_TMPFILE` and the flags of `renameat2`",
    "whole-writes": "one write is one operation",
    "functions": "Python functions",
    "debugger": "gdb and sanitizers",
    "asynchronous": "io_uring and Linux AIO",
    "views": "further directories, and `--user`",
    "own-calls": "`short-read` and `cross-device`",
}


@dataclass(frozen=True)
class Interposer:
    name: str
    start: Callable[[Launch], ProcessTree]
    limits: Mapping[str, str]  # For each ability that it lacks, this says what happens instead.


_INTERPOSERS = (
    Interposer(
        "syscall",
        start=lambda launch: ProcessTree(launch, Method.TRACED),
        limits={"debugger": "cannot attach"},
    ),
    Interposer(
        "preload",
        start=lambda launch: ProcessTree(launch, Method.PRELOADED),
        limits={"raw-calls": "inconclusive", "functions": "refused", "asynchronous": "refused to the program"},
    ),
    Interposer(
        "fuse",
        start=TrialMount,
        limits={
            "mappings": "inconclusive",
            "sync-all": "inconclusive",
            "moves": "inconclusive",
            "rare-calls": "the call fails",
            "whole-writes": "may come in pieces",
            "functions": "refused",
            "debugger": "gdb waits for a held call",
            "asynchronous": "refused to the program",
            "views": "inconclusive",
            "own-calls": "refused",
        },
    ),
)
INTERPOSERS = {interposer.name: interposer for interposer in _INTERPOSERS}


def refusals_of(name: str) -> dict[Need, str]:
    """Says why the interposer can't inject the faults that have these needs, as `Fault.require` takes it."""
    if name in INTERPOSERS and "own-calls" in INTERPOSERS[name].limits:
        return {Need.OWN_CALLS: f"{name} can't inject {{fault}}. Leave out --interposer."}
    return {}


def fit_for(ability: str, preferred: str) -> str:
    """Names the preferred interposer if it has the ability, and otherwise the first one that has."""
    return next(name for name in (preferred, *INTERPOSERS) if ability not in INTERPOSERS[name].limits)


def start_process_tree(launch: Launch) -> ProcessTree:
    """Sets up a process tree under the interposer that the launch names. Its program waits for `start`."""
    if launch.interposer is None:
        return ProcessTree(launch, Method.UNSEEN)
    if launch.interposer not in INTERPOSERS:
        raise unknown_name("interposer", launch.interposer, INTERPOSERS)
    interposer = INTERPOSERS[launch.interposer]
    if launch.parent and "functions" in interposer.limits:
        raise UsageError(f"{interposer.name} can't see into a Python function. Use syscall, or give a command.")
    return interposer.start(launch)

"""Says why a run with a real fault, such as a kill or an error, has left a bad state.

This belongs to the explain stage: it names and groups findings, and never decides a verdict. The causes of simulated
power losses are found in chaoskit/crash/diagnosis.py.
"""

import errno
import os
from collections.abc import Callable, Container, Mapping, Set
from dataclasses import dataclass, field

from chaoskit.core.content import Content
from chaoskit.core.op import CHANGES_CONTENT, LOOKS, Flag, Kind
from chaoskit.core.pattern import escape
from chaoskit.core.result import NEXT_RUN
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Body, Tree, summary

_REPLACE_ATOMICALLY = "write a temporary file, fsync it, and rename it to {}"
# This is the advice for the causes that no added sync cures. The file's path goes in place of `{}`.
ADVICE = {
    "overwrite-in-place": _REPLACE_ATOMICALLY,
    "partial-file": _REPLACE_ATOMICALLY,
    "torn-append": "give each record a length and a checksum, and let recovery drop a bad last one",
    "failed-sync-trusted": "after a failed sync, report it or write the data again; syncing again is not enough",
}
# These causes describe the files, and so fit whatever has left them that way.
GUESSES = ("", "files-change-together", "removed-before-replaced")
_MAX_SINGLE_STRAYS = 8
_WRITES_A_FILE = CHANGES_CONTENT | {Kind.CREATE}


@dataclass(frozen=True)
class Cause:
    """Why a state is bad. All its fields are empty if that is not known."""

    name: str = ""  # This is a key of `chaoskit.core.result.CAUSES`.
    path: str = ""
    fix: str = ""
    notes: dict[int, str] = field(default_factory=dict)  # These go into the timeline, by the index of the operation.


def explain(
    trace: Trace,
    clean: Tree,
    acks_at: list[int],
    is_acceptable: Callable[[Tree], bool],
    sound: Set[str] = frozenset(),
    *,
    kind: str = "",
) -> Cause:
    """Returns the first cause that fits the state that `trace` has left.

    `clean` is what the clean run left, and `acks_at` holds the indexes of the acknowledgements in `trace`.
    `is_acceptable` asks the oracle about a changed state, and `sound` has the files that it finds good by themselves.
    `kind` is that of the violation.
    """
    old, new, left = trace.initial.files(), clean.files(), trace.final.files()
    is_readable = kind == NEXT_RUN
    if blocking := _blocking_strays(trace, clean, is_acceptable, tries_each=is_readable):
        return _leftover_file(trace, blocking)
    if cause := _ignored_fault(trace, acks_at):
        return cause
    paths = old.keys() | new.keys()
    changed = {path for path in paths if _differs(path, left, old)}
    unfinished = {path for path in paths if _differs(path, left, new)}
    if cause := _neither_old_nor_new(trace, (changed & unfinished) - sound, left):
        return cause
    if changed and unfinished and not is_readable:
        return _changed_one_by_one(trace, changed)
    return Cause()


def _differs(path: str, files: Mapping[str, Body], other_files: Mapping[str, Body]) -> bool:
    return summary(files.get(path)) != summary(other_files.get(path))


def _blocking_strays(
    trace: Trace, clean: Tree, is_acceptable: Callable[[Tree], bool], *, tries_each: bool
) -> list[str]:
    """Gives a few of the paths that neither the start nor a clean run has, without which the state is acceptable.

    Some may be needed, as new data with names that vary is. If `tries_each`, the oldest are then left out one by one.
    """
    usual = {path for tree in (trace.initial, clean) for path, _ in tree.walk()}
    nodes = {path: node for path, node in trace.final.walk() if path not in usual}
    holders = {os.path.dirname(path) for path in nodes}
    strays = sorted(nodes.keys() - holders, key=nodes.__getitem__)

    def is_cured_without(paths: list[str]) -> bool:
        return bool(paths) and is_acceptable(trace.final.without(paths))

    if not is_cured_without(strays):
        oldest = sorted(nodes, key=nodes.__getitem__)[:_MAX_SINGLE_STRAYS]
        singles = ([path] for path in oldest if tries_each and [path] != strays)
        return next(filter(is_cured_without, singles), [])
    while len(strays) > 1:
        halves = strays[: len(strays) // 2], strays[len(strays) // 2 :]
        if not (half := next(filter(is_cured_without, halves), None)):
            break
        strays = half
    return strays


def harmful_clean_up(trace: Trace, signalled_at: int) -> Cause:
    """Serves a state that was still acceptable when the signal came. It blames the last change after that."""
    last = max((index for index, op in enumerate(trace.ops) if op.changes), default=signalled_at)
    fix = "after a signal, remove only temporary files, and publish nothing that is unfinished"
    return Cause("harmful-clean-up", "", fix, {last: "this is done after the signal"})


def _leftover_file(trace: Trace, strays: list[str]) -> Cause:
    """Blames the newest of these files."""
    made_at = {
        op.path: index
        for index, op in enumerate(trace.ops)
        if op.changes and op.path in strays and op.parent and op.kind not in CHANGES_CONTENT
    }
    path = max(strays, key=lambda stray: made_at.get(stray, -1))
    fix = f"let recovery remove or ignore {escape(path)}; if it is a lock, use flock, which ends with its holder"
    notes = {made_at[path]: "this file stays behind"} if path in made_at else {}
    return Cause("leftover-file", path, fix, notes)


def _ignored_fault(trace: Trace, acks_at: list[int]) -> Cause | None:
    """Recognises a program that acknowledges after a call has failed or a write was cut short."""
    fault_at = trace.first_faulted()
    # Another thread or process may still acknowledge while a kill is under way.
    if fault_at is None or trace.ops[fault_at].error == errno.ECANCELED:
        return None
    ack_at = next((index for index in acks_at if index > fault_at), None)
    if ack_at is None:
        return None
    notes = {ack_at: "acknowledged here"}
    failed = next((op for op in trace.ops[fault_at:ack_at] if op.error and op.flags & Flag.FAULTED), None)
    if failed:
        fix = f"check the result of the {failed.kind}"
        if failed.kind not in LOOKS:
            fix += ", and of any flush or close that makes it"
        return Cause("error-ignored", failed.path, fix, notes)
    faulted = trace.ops[fault_at]
    if faulted.flags & Flag.CUT and faulted.kind is Kind.READ:
        return Cause(
            "short-read-ignored", faulted.path, "repeat the read until it returns 0, or all that is due", notes
        )
    if faulted.flags & Flag.CUT:
        return Cause("short-write-ignored", faulted.path, "repeat the write until every byte is written", notes)
    return None


def _neither_old_nor_new(trace: Trace, paths: Container[str], existing: Container[str]) -> Cause | None:
    """Blames the last operation that has written or removed one of `paths`, each of which is left half way."""
    for index in reversed(range(len(trace.ops))):
        op = trace.ops[index]
        if not op.changes:
            continue
        if op.kind in _WRITES_A_FILE and op.path in paths and op.path in existing:
            return damaged_file(trace, op.path)
        removed = op.source if op.kind is Kind.RENAME else op.path
        if removed in paths and removed not in existing:
            fix = f"rename the new file over {escape(removed)}, without removing it first"
            return Cause("removed-before-replaced", removed, fix, {index: "the old file is gone from here on"})
    return None


def damaged_file(trace: Trace, path: str) -> Cause:
    """Tells apart a new file that is incomplete, a bad tail on an old file, and damage to old content."""
    old = trace.initial.files().get(path)
    left = trace.final.files().get(path)
    changes = [at for at, op in enumerate(trace.ops) if op.changes and op.path == path and op.kind in CHANGES_CONTENT]
    truncates = [at for at in changes if trace.ops[at].kind is Kind.TRUNCATE]
    fix = _REPLACE_ATOMICALLY.format(escape(path))
    # One truncate of a new file may be part of making it, so it counts as overwritten only from the second on.
    if not changes or (old is None and len(truncates) < 2):
        return Cause("partial-file", path, fix)
    if truncates:
        return Cause("overwrite-in-place", path, fix, {truncates[-1]: "truncated: the old content is gone"})
    if isinstance(old, Content) and isinstance(left, Content) and left.starts_with(old):
        return Cause("torn-append", path, ADVICE["torn-append"], {changes[-1]: "the file ends here"})
    return Cause("overwrite-in-place", path, fix, {changes[0]: "the old content is overwritten from here on"})


def _changed_one_by_one(trace: Trace, changed: Container[str]) -> Cause:
    """Describes a state in which each file is whole, but some are new and others still old."""
    changes = [index for index, op in enumerate(trace.ops) if op.changes and op.path in changed]
    notes = {changes[-1]: "this has happened"} if changes else {}
    fix = "put them in a new directory, and switch to it with one rename"
    return Cause("files-change-together", "", fix, notes)

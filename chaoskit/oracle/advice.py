"""Chooses the hint for a cause that no tested change cures. It goes by how the program uses the file.

A rename is advised only for a file that the program writes whole, in one go. Over a file that a storage engine manages,
a rename would itself destroy data: the engine keeps it open, and its journal and its locks belong to the old one.
"""

import os
import re
from collections.abc import Sequence

from chaoskit.core.content import Content
from chaoskit.core.op import CHANGES_CONTENT, SEEN_BY_CLIENTS, SYNCS, Flag, Kind, Op
from chaoskit.core.pattern import escape
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree

# Each engine's main file has these bytes at this offset.
_MAGICS = {
    "SQLite": (0, b"SQLite format 3\0"),
    "DuckDB": (8, b"DUCK"),
    "LMDB": (16, bytes.fromhex("dec0efbe")),
    "bbolt": (16, bytes.fromhex("edda0ced")),
    "Berkeley DB": (12, bytes.fromhex("61150600")),
    "GDBM": (1, bytes.fromhex("9a5713")),
}
# Each engine manages all that is in or below a directory with an entry that matches.
_MARKERS = {
    "RocksDB or LevelDB": r"MANIFEST-\d{6}",
    "PostgreSQL": "PG_VERSION",
    "InnoDB": "ibdata1",
    "WiredTiger": r"WiredTiger\.wt",
    "Redis": r".*\.aof\.manifest",
    "etcd": r"[0-9a-f]{16}-[0-9a-f]{16}\.wal",
}
_COMPANION_SUFFIX = r"[-.](journal|wal|shm|lock)$"
_NAME_OF_A_LOG = re.compile(r"(.*[./_-])?(log|wal|journal|jsonl|ndjson|aof)", re.IGNORECASE)
_FOR_A_LOG = (
    "give each record a length and a checksum, and let recovery cut a bad last one off the file. If it is only "
    "skipped, it hides the next append, which `check --again` shows"
)
_FOR_A_LOG_AND_ITS_SNAPSHOT = "number the log's records, and let recovery skip those that the other file already holds"


def hint_for(cause: str, path: str, intended: Trace) -> str:
    """`intended` is a run without the fault, which shows all that the program means to do with the file."""
    name = escape(path)
    if about_the_engine := hint_for_an_engine(path, intended):
        return about_the_engine
    is_directory = isinstance(intended.final.bodies.get(intended.final.node_at(path)), dict)
    match cause:
        case "removed-before-replaced" if is_directory:
            return f"build the new {name} beside it, and swap the two in one call, or switch a symlink"
        case "removed-before-replaced" if _is_written_whole(path, intended):
            return f"leave {name} where it is until the new one, whole and synced, is renamed over it"
        case "partial-file" if _NAME_OF_A_LOG.fullmatch(path) and not is_directory:
            return _FOR_A_LOG
        case "partial-file" if is_directory:
            return f"fill and sync a temporary directory, and rename it to {name}"
        case "partial-file" | "overwrite-in-place" if _is_written_whole(path, intended):
            return f"write a temporary file, fsync it, rename it to {name}, and fsync the directory"
        case "partial-file":
            return f"let recovery accept an unfinished {name}"
        case "overwrite-in-place":
            return "write the change to a journal and sync that first, or write it elsewhere and switch to it last"
        case "torn-append":
            return _FOR_A_LOG
        case "files-change-together":
            return "put them in a new directory, and switch to it with one rename"
        case "attributes-set-late":
            return f"set the attributes before the file gets the name {name}"
        case "renamed-before-written":
            return f"flush and sync the file before it gets the name {name}"
    return ""


def hint_for_several(paths: Sequence[str], intended: Trace) -> str:
    """The files are out of step with each other. A log that was emptied or removed has been folded into another."""
    final = intended.final
    remaining = [path for path in paths if final.node_at(path)]
    is_folded = any(_NAME_OF_A_LOG.fullmatch(path) and not final.content(final.node_at(path)).size for path in paths)
    if not remaining:
        return ""
    if is_folded and not engine_of(remaining[0], intended):
        return _FOR_A_LOG_AND_ITS_SNAPSHOT
    return hint_for("files-change-together", remaining[0], intended)


def warning_if_managed(path: str, trace: Trace) -> str:
    """Serves a file that no reader understands. It gives nothing unless a storage engine manages that file."""
    engine = engine_of(path, trace)
    return engine and (
        f"{escape(path)} is managed by {engine}, and is judged by its bytes, so a correct commit may look like a "
        "violation."
    )


def hint_for_an_engine(path: str, intended: Trace) -> str:
    """Gives nothing unless a storage engine manages the file. Its user can change the settings, and not the calls."""
    engine, name = engine_of(path, intended), escape(path)
    removals = (op for op in intended.ops if op.kind is Kind.UNLINK or (op.kind is Kind.TRUNCATE and op.length == 0))
    if _engine_by_magic(path, intended.initial) and any(op.path == path for op in removals):
        return (
            f"{name} is a database of {engine}, and is replaced from outside: use that engine's own way to restore it"
        )
    return engine and f"{name} is managed by {engine}: look at its settings for journals, syncs and recovery"


def is_used_as_a_log(path: str, trace: Trace) -> bool:
    """Says whether the file is appended to after it was synced, or after something was acknowledged."""
    is_made = is_in_use = is_written = False
    for op in trace.ops:
        if op.path == path and op.kind is Kind.CREATE:
            is_made, is_in_use, is_written = True, False, False
        elif op.path == path and op.kind is Kind.WRITE:
            if is_in_use and (op.offset > 0 or not is_written):
                return True
            is_written = True
        elif is_made and (op.kind in SEEN_BY_CLIENTS or _syncs(op, path)):
            is_in_use = True
    return False


def _syncs(op: Op, path: str) -> bool:
    is_of_it = op.kind is Kind.SYNC or op.path in (path, os.path.dirname(path) or ".")
    return is_of_it and (op.kind in SYNCS or bool(op.flags & Flag.SYNCED))


def _is_written_whole(path: str, trace: Trace) -> bool:
    """Says whether each version of the file is written from its first byte to its last, with nothing else between."""
    size = end = 0  # The version that is being written has this size so far, and its last write ended here.
    if isinstance(old := trace.initial.bodies.get(trace.initial.node_at(path)), Content):
        size = old.size
    is_interrupted = False
    for op in trace.ops:
        if op.error:
            continue
        if op.path != path:
            is_interrupted |= op.kind is Kind.RENAME or (op.kind in CHANGES_CONTENT and op.is_point)
        elif op.kind in SYNCS:
            is_interrupted = True
        elif op.kind in (Kind.CREATE, Kind.RENAME, Kind.LINK):
            size = end = 0
        elif op.kind is Kind.TRUNCATE:
            size, end = op.length, min(end, op.length)
        elif op.kind is Kind.STORE:
            return False
        elif op.kind is Kind.WRITE:
            starts_a_version = op.offset == 0 and end in (0, size)
            if not starts_a_version and (op.offset != end or is_interrupted):
                return False
            end, is_interrupted = op.offset + op.length, False
            size = max(size, end)
    return end == size


def engine_of(path: str, trace: Trace) -> str:
    main_file = re.sub(_COMPANION_SUFFIX, "", path)
    for tree in (trace.final, trace.initial):
        stem, suffix = os.path.splitext(path)
        if suffix in (".dat", ".dir", ".bak") and tree.node_at(f"{stem}.dat") and tree.node_at(f"{stem}.dir"):
            return "dbm"
        if engine := _engine_by_magic(main_file, tree) or _engine_by_marker(path, tree):
            return engine
    return ""


def _engine_by_magic(path: str, tree: Tree) -> str:
    body = tree.bodies.get(tree.node_at(path))
    if not isinstance(body, Content):
        return ""
    return next((name for name, (offset, magic) in _MAGICS.items() if body.read(offset, len(magic)) == magic), "")


def _engine_by_marker(path: str, tree: Tree) -> str:
    for other, _ in tree.walk():
        directory, name = os.path.split(other)
        if not directory or path.startswith(f"{directory}/"):
            for engine, marker in _MARKERS.items():
                if re.fullmatch(marker, name):
                    return engine
    return ""

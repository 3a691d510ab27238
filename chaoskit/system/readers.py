"""The table of readers. Without a checker, a file that one of them understands is judged by its rows, not its bytes.

A database may be right in many forms, as when its journal is yet to be rolled back. To add a format, add to `_READERS`.
"""

import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from chaoskit.core.content import Content
from chaoskit.core.ignoring import is_ignored
from chaoskit.core.op import Op
from chaoskit.core.pattern import escape
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.oracle.saves import File, Files, Rows
from chaoskit.system import sqlite_reader

_MAX_REMEMBERED = 200


@dataclass(frozen=True)
class Reader:
    name: str
    magic: bytes  # A file of this format begins with these bytes.
    companions: str  # This regular expression matches what is added to its name for a file that belongs to it.
    is_commit: Callable[[Op, str, Content | None], bool]
    inputs_of: Callable[[Tree, str], Mapping[str, Content]]
    read: Callable[[Mapping[str, Content], str], Rows | None]


_READERS = (
    Reader(
        "SQLite",
        sqlite_reader.MAGIC,
        sqlite_reader.COMPANIONS,
        sqlite_reader.is_commit,
        sqlite_reader.inputs_of,
        sqlite_reader.read,
    ),
)


class Readers:
    """This is a Reading: see oracle/saves.py for what its public methods promise."""

    def __init__(
        self, clean: Trace, ignore_patterns: Sequence[str], home: str, require_time: Callable[[], None]
    ) -> None:
        """Copies are recovered in `home`. A database that can't be read after the clean run is judged by its bytes."""
        self.warnings: list[str] = []
        self._ignore_patterns = ignore_patterns
        self._home = home
        self._require_time = require_time
        self._remembered: dict[Hashable, Rows | None] = {}
        self._readers: dict[str, Reader] = {}
        changed = clean.changed_paths | {op.path for op in clean.ops if op.changes}
        files = clean.final.files()
        for reader in _READERS:
            # A database may have changed only in a companion, such as its log.
            for path in sorted({re.sub(f"(?:{reader.companions})$", "", path) for path in changed}):
                file = files.get(path)
                is_of_format = isinstance(file, Content) and file.read(0, len(reader.magic)) == reader.magic
                if is_of_format and not is_ignored(path, ignore_patterns):
                    self._adopt(path, reader, clean)

    def _adopt(self, path: str, reader: Reader, clean: Trace) -> None:
        self._readers[path] = reader
        rows = self.file(clean.final, path)
        if isinstance(rows, Rows) and rows.damage:
            del self._readers[path]
            self.warnings.append(
                f"{escape(path)} is judged by its bytes, since {reader.name} alone can't read it ({rows.damage}). "
                "A correct commit then looks like a violation, so give --observe."
            )

    @property
    def databases(self) -> Collection[str]:
        return self._readers.keys()

    def _owner_of(self, path: str) -> str | None:
        for database, reader in self._readers.items():
            if path.startswith(database) and re.fullmatch(reader.companions, path.removeprefix(database)):
                return database
        return None

    def files(self, tree: Tree) -> Files:
        files: Files = dict(tree.files())
        if self._ignore_patterns or self._readers:
            left_out = [path for path in files if self._owner_of(path) or is_ignored(path, self._ignore_patterns)]
            for path in (*left_out, *self._readers):
                files.pop(path, None)
            files |= {path: file for path in self._readers if (file := self.file(tree, path)) is not None}
        return files

    def file(self, tree: Tree, path: str) -> File | None:
        body = tree.bodies.get(tree.node_at(path))
        if isinstance(body, dict):
            return None
        if path not in self._readers or not isinstance(body, Content):
            return body
        reader = self._readers[path]
        inputs = reader.inputs_of(tree, path)
        key = tuple((suffix, content.digest()) for suffix, content in inputs.items())
        remembered = self._remembered
        if key not in remembered:
            self._require_time()
            if len(remembered) > _MAX_REMEMBERED:
                remembered = self._remembered = {}
            remembered[key] = reader.read(inputs, self._home)
        return remembered[key]

    def committed_by(self, op: Op, after: Tree) -> str | None:
        database = self._owner_of(op.path) if self._readers else None
        if database is None:
            return None
        body = after.bodies.get(op.node)
        companion = body if isinstance(body, Content) else None
        return database if self._readers[database].is_commit(op, op.path.removeprefix(database), companion) else None

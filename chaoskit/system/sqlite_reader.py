"""Reads an SQLite database in a state: SQLite itself recovers a copy, checks its integrity, and gives its rows."""

import hashlib
import itertools
import os
import struct
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import TYPE_CHECKING

from chaoskit.core.content import Content
from chaoskit.core.op import Kind, Op
from chaoskit.core.tree import Tree
from chaoskit.oracle.saves import Rows
from chaoskit.system import disk

if TYPE_CHECKING:
    import sqlite3

MAGIC = b"SQLite format 3\0"
# This matches what SQLite adds to a database's name for its journal, its log, its index of that, and a super-journal.
COMPANIONS = r"-(journal|wal|shm|mj[0-9A-F]+)"
_MAX_TEXT_BYTES = 1 << 20
_MAX_VALUE_BYTES = 1 << 14
_ROWS_IN_A_DIGEST = 64
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_SUPER_JOURNAL_TRAILER = struct.Struct(">II8s")  # This is the name's length, its checksum, and the magic.
_WAL_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24


def is_commit(op: Op, suffix: str, companion: Content | None) -> bool:
    """Takes an operation on a companion of the database, and that file as the operation has left it."""
    if suffix == "-journal":
        is_zeroed = op.kind is Kind.WRITE and op.offset == 0 and not any(op.data)
        return is_zeroed or op.kind in (Kind.UNLINK, Kind.TRUNCATE)
    if suffix != "-wal" or op.kind is not Kind.WRITE or companion is None:
        return False
    frame_bytes = _FRAME_HEADER_BYTES + int.from_bytes(companion.read(8, 4))
    frame_count, rest = divmod(op.offset + op.length - _WAL_HEADER_BYTES, frame_bytes)
    # Only the last frame of a commit has the database's size, in the second word of its header.
    size_at = _WAL_HEADER_BYTES + (frame_count - 1) * frame_bytes + 4
    return frame_count > 0 and rest == 0 and any(companion.read(size_at, 4))


def inputs_of(tree: Tree, path: str) -> dict[str, Content]:
    """Gives the files that recovery reads, by what is added to the database's name."""
    bodies = {suffix: tree.bodies.get(tree.node_at(path + suffix)) for suffix in ("", "-journal", "-wal")}
    inputs = {suffix: body for suffix, body in bodies.items() if isinstance(body, Content)}
    if "-journal" in inputs:
        inputs["-journal"] = _without_super_journal(inputs["-journal"], tree)
    return inputs


def _without_super_journal(journal: Content, tree: Tree) -> Content:
    """A journal of a commit to several databases counts only while the file that it names exists.

    That name is an absolute path, which SQLite must not follow from the copy. So the matter is settled here.
    """
    trailer = journal.read(max(0, journal.size - _SUPER_JOURNAL_TRAILER.size))
    if len(trailer) < _SUPER_JOURNAL_TRAILER.size or not trailer.endswith(_JOURNAL_MAGIC):
        return journal
    name_bytes = _SUPER_JOURNAL_TRAILER.unpack(trailer)[0]
    name_at = max(0, journal.size - len(trailer) - name_bytes)
    name = os.path.basename(os.fsdecode(journal.read(name_at, name_bytes)))
    plain = journal.copy()
    plain.resize(max(0, name_at - 4) if any(os.path.basename(path) == name for path, _ in tree.walk()) else 0)
    return plain


def read(inputs: Mapping[str, Content], home: str) -> Rows | None:
    """Gives None for a database with nothing in it, which SQLite can't tell from a missing one."""
    import sqlite3  # Most checks never need it.

    with tempfile.TemporaryDirectory(dir=home) as directory:
        for suffix, content in inputs.items():
            disk.write_file(f"{directory}/db{suffix}", content)
        try:
            with closing(sqlite3.connect(f"{directory}/db", isolation_level=None)) as connection:
                connection.text_factory = bytes
                return _rows_in(connection)
        except (sqlite3.Error, UnicodeError, MemoryError) as error:
            return Rows(damage=str(error))


def _rows_in(connection: "sqlite3.Connection") -> Rows | None:
    connection.execute("pragma synchronous = off")
    (verdict,) = connection.execute("pragma integrity_check(1)").fetchone()
    if verdict != b"ok":
        return Rows(damage=verdict.decode(errors="replace").splitlines()[-1])
    schema = connection.execute("select type, name, sql, rootpage > 0 from sqlite_master order by 1, 2").fetchall()
    settings = [connection.execute(f"pragma {name}").fetchone()[0] for name in ("user_version", "application_id")]
    if not schema and not any(settings):
        return None
    text = bytearray(f"{settings}\n{schema}\n".encode())
    # A virtual table has no pages. Its rows are in ordinary tables, which can be read without its module.
    tables = [name for kind, name, _, has_pages in schema if kind == b"table" and has_pages]
    row_count = 0
    for table in tables:
        text += table + b"\n"
        lines = _lines_of(connection, table)
        # The first rows of each table are kept. Of the others only digests are, and a clock may then hide a few.
        end_bytes = len(text) + _MAX_TEXT_BYTES // len(tables)
        while rows := list(itertools.islice(lines, 1 if len(text) < end_bytes else _ROWS_IN_A_DIGEST)):
            row_count += len(rows)
            text += rows[0] if len(text) < end_bytes else f"{len(rows)} {_digest(b''.join(rows))}\n".encode()
    return Rows(bytes(text), row_count)


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def _lines_of(connection: "sqlite3.Connection", table: bytes) -> Iterator[bytes]:
    quoted = table.decode().replace('"', '""')
    for row in connection.execute(f'select * from "{quoted}" not indexed'):
        yield f"{list(map(_shown, row))}\n".encode()


def _shown(value: object) -> object:
    """A value that is not text becomes one word, however it varies."""
    if not isinstance(value, bytes):
        return value
    is_text = len(value) <= _MAX_VALUE_BYTES and value.isascii() and value.decode().isprintable()
    return value if is_text else _digest(value)

"""The target for SQLite in WAL mode, through Python's sqlite3. It is a library, so it has no command."""

import sqlite3
from collections.abc import Mapping
from typing import ClassVar

from chaoskit import Phase, Target


class Sqlite(Target):
    """SQLite with journal_mode=WAL and synchronous=FULL."""

    phases = (
        Phase("sync-wal", "fsync|fdatasync", "store.db-wal"),
        Phase("write-database", "write", "store.db"),
        Phase("resize-database", "truncate", "store.db"),
        Phase("sync-database", "fsync|fdatasync", "store.db"),
        Phase("truncate-wal", "truncate", "store.db-wal"),
    )
    wal = "store.db-wal"
    lock = "store.db*"
    mutants: ClassVar = {
        "synchronous-normal": "The log is synced only at a checkpoint.",
        "synchronous-off": "Nothing is synced.",
    }

    def connect(self) -> None:
        self.database = sqlite3.connect(self.directory / "store.db", timeout=0.2, isolation_level=None)
        self.database.execute("pragma journal_mode = wal")
        synchronous = (self.mutant or "full").removeprefix("synchronous-")
        self.database.execute(f"pragma synchronous = {synchronous}")
        self.database.execute("create table if not exists entries (key text primary key, value text)")

    def write(self, key: str, value: str) -> None:
        self.database.execute("insert or replace into entries values (?, ?)", (key, value))

    def delete(self, key: str) -> None:
        self.database.execute("delete from entries where key = ?", (key,))

    def write_batch(self, changes: Mapping[str, str | None]) -> None:
        with self.database:
            self.database.execute("begin immediate")
            for key, value in changes.items():
                if value is None:
                    self.delete(key)
                else:
                    self.write(key, value)

    def read(self, key: str) -> str | None:
        found = self.database.execute("select value from entries where key = ?", (key,)).fetchone()
        return str(found[0]) if found else None

    def read_all(self) -> list[tuple[str, str]]:
        report = self.database.execute("pragma integrity_check").fetchall()
        if report != [("ok",)]:
            raise sqlite3.DatabaseError(report)
        return self.database.execute("select key, value from entries").fetchall()

    def checkpoint(self) -> None:
        is_blocked, _log_pages, _moved_pages = self.database.execute("pragma wal_checkpoint(truncate)").fetchone()
        if is_blocked:
            raise sqlite3.OperationalError("the checkpoint is blocked")

    def close(self) -> None:
        self.database.close()

"""The target for a real PostgreSQL server, version 14 or later, reached through its own protocol over loopback."""

import glob
import os
import secrets
import shutil
import socket
import struct
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from chaoskit import Phase, Target

_USER = "chaoskit"
_DATABASE = "template1"
_PROTOCOL_VERSION = 3 << 16
_PASSWORD_WANTED = struct.pack("!i", 3)
# The other databases are dropped, since each trial and each crash state is a copy of the whole directory.
_SCHEMA = """
alter database template0 is_template false
drop database template0
drop database postgres
create {persistence} table entries (key text primary key, value text not null)
"""
_UNSAFE_SETTINGS = {
    "fsync-off": "fsync",
    "synchronous-commit-off": "synchronous_commit",
    "full-page-writes-off": "full_page_writes",
}


def _program(name: str) -> str:
    """Debian keeps the server's programs out of $PATH, in a directory for each version."""
    installed = glob.glob(f"/usr/lib/postgresql/[0-9][0-9]/bin/{name}")
    return shutil.which(name) or max(installed, default=name)


def _literal(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))


def _statement(key: str, value: str | None) -> str:
    if value is None:
        return f"delete from entries where key = {_literal(key)}"
    row = f"({_literal(key)}, {_literal(value)})"
    return f"insert into entries values {row} on conflict (key) do update set value = excluded.value"


class Postgres(Target):
    """PostgreSQL with its durable defaults, and data checksums."""

    phases = (
        Phase("write-commit-log", "write", "pg_xact/*"),
        Phase("write-table", "write", "base/*/*"),
        Phase("sync-table", "fsync", "base/*/*"),
        Phase("write-checkpoint-record", "write", "pg_wal/*", after="sync-table"),
        Phase("sync-checkpoint-record", "fsync|fdatasync", "pg_wal/*", after="write-checkpoint-record"),
        Phase("write-control", "write", "global/pg_control"),
        Phase("sync-control", "fsync", "global/pg_control"),
    )
    wal = "pg_wal/0*"
    exclusive = True
    runs_as = "nobody"
    mutants: ClassVar = {
        "fsync-off": "Nothing is synced.",
        "synchronous-commit-off": "A commit does not wait for the log.",
        "full-page-writes-off": "The log can't repair a torn page.",
        "unlogged-table": "The table is emptied after a crash.",
    }

    def setup(self) -> None:
        """The user may run programs through the server, so the machine's other users are kept out by a password."""
        password = secrets.token_hex()
        reading, writing = os.pipe()
        os.write(writing, f"{password}\n".encode())
        os.close(writing)
        options = ["--no-sync", "--data-checksums", "--wal-segsize=1", "--locale=C", "--encoding=UTF8"]
        login = [f"--username={_USER}", "--auth=password", "--pwfile=/dev/stdin"]
        subprocess.run([_program("initdb"), "--pgdata=.", *options, *login], stdin=reading, check=True)
        schema = _SCHEMA.format(persistence="unlogged" if self.mutant == "unlogged-table" else "")
        single_user = [_program("postgres"), "--single", "-D", ".", "-F", "-c", "exit_on_error=on", _DATABASE]
        subprocess.run(single_user, input=schema.encode(), check=True)
        Path("password").write_text(password)

    def command(self) -> list[str]:
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": str(self.port),
            "unix_socket_directories": "",
            "shared_buffers": "2MB",
            # With these two the server makes no file in /dev/shm, and a kill leaves nothing that chaoskit can't free.
            "dynamic_shared_memory_type": "sysv",
            "min_dynamic_shared_memory": "8MB",
            "max_connections": "40",
            "deadlock_timeout": "100ms",
            # After a crash the server syncs all its files. This makes that one fault point, in place of hundreds.
            "recovery_init_sync_method": "syncfs",
        }
        if self.mutant in _UNSAFE_SETTINGS:
            settings[_UNSAFE_SETTINGS[self.mutant]] = "off"
        return [_program("postgres"), "-D", ".", *(f"--{name}={value}" for name, value in settings.items())]

    def connect(self) -> None:
        # The stream keeps the socket open once the block has ended.
        with socket.create_connection(("127.0.0.1", self.port), self.timeout_s) as connection:
            self.stream = connection.makefile("rwb")
        self.send(b"", struct.pack("!i", _PROTOCOL_VERSION) + f"user\0{_USER}\0database\0{_DATABASE}\0\0".encode())
        self.rows()

    def send(self, kind: bytes, body: bytes) -> None:
        self.stream.write(kind + struct.pack("!i", len(body) + 4) + body)
        self.stream.flush()

    def rows(self) -> list[list[str]]:
        """Reads messages until the server is ready for the next query. Each is a letter, a length and a body."""
        rows, error = [], ""
        while len(heading := self.stream.read(5)) == 5:
            kind, body = heading[:1], self.stream.read(int.from_bytes(heading[1:]) - 4)
            if kind == b"R" and body == _PASSWORD_WANTED:
                self.send(b"p", (self.directory / "password").read_bytes() + b"\0")
            elif kind == b"D":
                rows.append(_columns_in(body))
            elif kind == b"E":
                error = next(field[1:] for field in body.decode().split("\0") if field.startswith("M"))
            elif kind == b"Z" and error:
                break
            elif kind == b"Z":
                return rows
        raise OSError(error or "the server has closed the connection")

    def query(self, text: str) -> list[list[str]]:
        """The statements of one query are one transaction."""
        self.send(b"Q", text.encode() + b"\0")
        return self.rows()

    def write(self, key: str, value: str) -> None:
        self.query(_statement(key, value))

    def delete(self, key: str) -> None:
        self.query(_statement(key, None))

    def write_batch(self, changes: Mapping[str, str | None]) -> None:
        """Without the lock, a batch could delete one row of another batch, and miss the one that it has just added."""
        lock = "lock table entries in share row exclusive mode"
        self.query(";".join([lock, *(_statement(key, value) for key, value in changes.items())]))

    def read(self, key: str) -> str | None:
        return next((value for (value,) in self.query(f"select value from entries where key = {_literal(key)}")), None)

    def read_all(self) -> list[tuple[str, str]]:
        return [(key, value) for key, value in self.query("select key, value from entries")]

    def checkpoint(self) -> None:
        self.query("checkpoint")

    def close(self) -> None:
        self.stream.close()


def _columns_in(row: bytes) -> list[str]:
    """After a count of two bytes, each column is a length of four bytes and its text."""
    columns, rest = [], row[2:]
    while rest:
        end = 4 + int.from_bytes(rest[:4])
        columns.append(rest[4:end].decode())
        rest = rest[end:]
    return columns

"""A user's target: a library with a log and a snapshot. It is safe, and each mutant makes one mistake."""

import json
import os
import threading
import zlib

from chaoskit import Phase, Target


class LogStore(Target):
    phases = (Phase("publish", "rename", "snapshot"), Phase("sync-directory", ("fsync", "fdatasync"), "."))
    thread_safe = True
    mutants = dict.fromkeys(
        [
            "first-value-wins",
            "empty-means-deleted",
            "delete-not-synced",
            "batch-in-pieces",
            "checkpoint-keeps-only-the-log",
            "trusts-the-page-cache",
            "shows-before-sync",
            "keeps-the-torn-tail",
            "batch-in-pieces-of-6",
            "checkpoint-looks-before-it-locks",
        ],
        "",
    )

    def connect(self):
        self.lock, self.logged = threading.Lock(), {}
        snapshot, log = (self.read_file(name) for name in ("snapshot", "log"))
        self.rows = json.loads(snapshot or "{}")
        whole = b""
        for line in log.splitlines(keepends=True):
            if line != self.framed(line[9:-1]):
                break
            whole += line
            changes = json.loads(line[9:])
            if self.mutant == "first-value-wins":
                changes = {key: value for key, value in changes.items() if not (value and self.logged.get(key))}
            if self.mutant == "empty-means-deleted":
                changes = {key: value or None for key, value in changes.items()}
            self.apply(changes)
        if self.mutant == "trusts-the-page-cache" and log and log == whole:
            self.sync(os.open(self.directory, os.O_RDONLY))
            self.open_log()
        else:
            self.start_log(log if self.mutant == "keeps-the-torn-tail" else whole)

    def read_file(self, name):
        return (self.directory / name).read_bytes() if (self.directory / name).exists() else b""

    def framed(self, body):
        return b"%08x %s\n" % (zlib.crc32(body), body)

    def sync(self, fd):
        try:
            os.fsync(fd)
        finally:
            os.close(fd)

    def save(self, name, data):
        (self.directory / "next").write_bytes(data)
        self.sync(os.open(self.directory / "next", os.O_RDONLY))
        os.rename(self.directory / "next", self.directory / name)
        self.sync(os.open(self.directory, os.O_RDONLY))

    def start_log(self, data):
        self.save("log", data)
        self.open_log()

    def open_log(self):
        self.fd, self.is_sound = os.open(self.directory / "log", os.O_WRONLY | os.O_APPEND), True

    def apply(self, changes):
        self.logged |= changes
        self.rows = {key: value for key, value in (self.rows | changes).items() if value is not None}

    def commit(self, changes, sync=True):
        line = self.framed(json.dumps(changes).encode())
        with self.lock:
            if not self.is_sound:
                raise OSError("an earlier write has failed")
            self.is_sound = False
            if os.write(self.fd, line) < len(line):
                raise OSError("the write is short")
            if self.mutant == "shows-before-sync":
                self.apply(changes)
            if sync:
                os.fdatasync(self.fd)
            self.apply(changes)
            self.is_sound = True

    def write(self, key, value):
        self.commit({key: value})

    def delete(self, key):
        self.commit({key: None}, sync=self.mutant != "delete-not-synced")

    def write_batch(self, changes):
        size = {"batch-in-pieces": 1, "batch-in-pieces-of-6": 6}.get(self.mutant, len(changes))
        for start in range(0, len(changes), size):
            self.commit(dict(list(changes.items())[start : start + size]))

    def checkpoint(self):
        early_rows = self.rows
        with self.lock:
            if not self.is_sound:
                raise OSError("an earlier write has failed")
            self.is_sound = False
            keys = self.logged if self.mutant == "checkpoint-keeps-only-the-log" else self.rows
            if self.mutant == "checkpoint-looks-before-it-locks":
                keys = early_rows
            self.save("snapshot", json.dumps({key: self.rows[key] for key in keys if key in self.rows}).encode())
            self.start_log(b"")
            self.logged = {}

    def read_all(self):
        return self.rows

"""The target for RocksDB, through the package rocksdict. The checkpoint is a flush and a compaction."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any, ClassVar

from chaoskit import Phase, Target


class Rocksdb(Target):
    """RocksDB with WriteOptions.sync, through rocksdict."""

    phases = (
        Phase("create-next-log", "create", "*.log"),
        Phase("write-table", "write", "*.sst"),
        Phase("sync-table", "fsync|fdatasync", "*.sst"),
        Phase("sync-directory", "fsync|fdatasync", ".", after="sync-table"),
        Phase("write-manifest", "write", "MANIFEST-*"),
        Phase("sync-manifest", "fsync|fdatasync", "MANIFEST-*"),
        Phase("unlink-old-log", "unlink", "*.log"),
        Phase("unlink-old-table", "unlink", "*.sst"),
    )
    wal = "*.log"
    lock = "LOCK"
    exclusive = True
    thread_safe = True
    mutants: ClassVar = {
        "sync-false": "The log is not synced, which is the default.",
        "disable-wal": "Nothing is logged.",
    }

    def connect(self) -> None:
        self.rocksdict: Any = import_module("rocksdict")  # It is an optional extra.
        self.database = self.rocksdict.Rdict(str(self.directory), self.rocksdict.Options(raw_mode=True))
        self.write_options = self.rocksdict.WriteOptions()
        self.write_options.sync = self.mutant is None
        self.write_options.disable_wal = self.mutant == "disable-wal"

    def write(self, key: str, value: str) -> None:
        self.database.put(key.encode(), value.encode(), self.write_options)

    def delete(self, key: str) -> None:
        self.database.delete(key.encode(), self.write_options)

    def write_batch(self, changes: Mapping[str, str | None]) -> None:
        batch = self.rocksdict.WriteBatch(raw_mode=True)
        for key, value in changes.items():
            if value is None:
                batch.delete(key.encode())
            else:
                batch.put(key.encode(), value.encode())
        self.database.write(batch, self.write_options)

    def read(self, key: str) -> str | None:
        value = self.database.get(key.encode())
        return None if value is None else str(value.decode())

    def read_all(self) -> list[tuple[str, str]]:
        """An iterator that meets an error just ends, so its status must be asked for."""
        iterator, pairs = self.database.iter(), []
        iterator.seek_to_first()
        while iterator.valid():
            pairs.append((iterator.key().decode(), iterator.value().decode()))
            iterator.next()
        iterator.status()
        return pairs

    def checkpoint(self) -> None:
        self.database.flush()
        self.database.compact_range(None, None)

    def close(self) -> None:
        self.database.close()

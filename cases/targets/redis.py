"""The target for a real redis-server, version 7, with its append-only file. The checkpoint rewrites that file."""

import socket
import time
from collections.abc import Mapping
from typing import Any, ClassVar

from chaoskit import Phase, Target

_POLL_S = 0.005


class Redis(Target):
    """redis-server with appendfsync always."""

    phases = (
        Phase("create-next-log", "create", "appendonlydir/*.incr.aof"),
        Phase("write-manifest", "write", "appendonlydir/temp-*.manifest"),
        Phase("rename-manifest", "rename", "appendonlydir/*.manifest"),
        Phase("write-base", "write", "temp-rewriteaof-*"),
        Phase("fsync-base", "fsync", "temp-rewriteaof-*"),
        Phase("rename-base", "rename", "appendonlydir/*.base.rdb"),
        Phase("publish-base", "rename", "appendonlydir/*.manifest", after="rename-base"),
        Phase("sync-directory", "fdatasync", "appendonlydir", after="publish-base"),
        Phase("unlink-old-log", "unlink", "appendonlydir/*.incr.aof"),
    )
    wal = "appendonlydir/*.incr.aof"
    mutants: ClassVar = {
        "appendfsync-no": "The append-only file is never synced.",
        "appendfsync-everysec": "The append-only file is synced once a second.",
    }

    def command(self) -> list[str]:
        options = {
            "bind": "127.0.0.1",
            "port": str(self.port),
            "save": "",  # This turns snapshots off.
            "hz": "100",  # The server notices the end of a rewrite on this timer.
            "appendonly": "yes",
            "appendfsync": (self.mutant or "always").removeprefix("appendfsync-"),
        }
        command = ["redis-server"]
        for name, value in options.items():
            command += [f"--{name}", value]
        return command

    def connect(self) -> None:
        # The stream keeps the socket open once the block has ended.
        with socket.create_connection(("127.0.0.1", self.port), self.timeout_s) as connection:
            self.stream = connection.makefile("rw", encoding="utf-8", newline="")
        self.call("dbsize")  # This fails while the server is still loading its data.

    def call(self, *words: str) -> Any:
        """Sends one command in RESP, the protocol of Redis, and returns its reply."""
        self.stream.write(f"*{len(words)}\r\n" + "".join(f"${len(word.encode())}\r\n{word}\r\n" for word in words))
        self.stream.flush()
        return self.reply()

    def reply(self) -> Any:
        """Reads one reply. Its first character marks it as an error, an array, a string with a length, or one line."""
        line = self.stream.readline().rstrip()
        if not line:
            raise ConnectionError("the server has closed the connection")
        marker, rest = line[0], line[1:]
        if marker == "-":
            raise ConnectionError(line)
        if marker == "*":
            return [self.reply() for _ in range(int(rest))]
        if marker == "$":
            length = int(rest)
            if length == -1:
                return None
            return self.stream.read(length + len("\r\n")).removesuffix("\r\n")
        return rest

    def persistence_info(self) -> dict[str, str]:
        """Returns the `name:value` fields of the server's INFO on persistence."""
        fields = (line.partition(":") for line in self.call("info", "persistence").splitlines())
        return {name: value for name, _, value in fields}

    def write(self, key: str, value: str) -> None:
        self.call("set", key, value)

    def delete(self, key: str) -> None:
        self.call("del", key)

    def write_batch(self, changes: Mapping[str, str | None]) -> None:
        """A command that the server refuses makes `exec` fail too, and that ends the transaction."""
        self.call("multi")
        try:
            for key, value in changes.items():
                self.call(*(("del", key) if value is None else ("set", key, value)))
        finally:
            self.call("exec")

    def read(self, key: str) -> Any:
        return self.call("get", key)

    def read_all(self) -> dict[str, str]:
        keys = self.call("keys", "*")
        if not keys:
            return {}
        return dict(zip(keys, self.call("mget", *keys), strict=True))

    def checkpoint(self) -> None:
        self.call("bgrewriteaof")
        info = self.persistence_info()
        while info["aof_rewrite_in_progress"] == "1":
            time.sleep(_POLL_S)
            info = self.persistence_info()
        if info["aof_last_bgrewrite_status"] != "ok":
            raise OSError("the rewrite has failed")

    def close(self) -> None:
        self.stream.close()

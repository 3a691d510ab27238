"""The target for a real etcd of one member, reached through its JSON gateway. The checkpoint is a defragmentation."""

import http.client
import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any, ClassVar

from chaoskit import Phase, Target


def _encoded(**fields: str) -> dict[str, str]:
    """The gateway takes and gives keys and values in base64."""
    return {name: b64encode(text.encode()).decode() for name, text in fields.items()}


class Etcd(Target):
    """etcd 3.4 or later, one member."""

    phases = (
        Phase("create-copy", "create", "member/snap/db.tmp*"),
        Phase("write-copy", "write", "member/snap/db.tmp*"),
        Phase("sync-copy", "fdatasync", "member/snap/db.tmp*"),
        Phase("fill-copy", "write", "member/snap/db.tmp*", after="sync-copy"),
        Phase("rename-copy", "rename", "member/snap/db"),
    )
    wal = "member/wal/*.wal"
    lock = "member/**"
    exclusive = True
    mutants: ClassVar = {"unsafe-no-fsync": "Nothing is synced."}

    def command(self) -> list[str]:
        client_url = f"http://127.0.0.1:{self.port}"
        peer_url = f"http://127.0.0.1:{self.port + 1}"
        command = [
            "etcd",
            "--data-dir=.",
            "--logger=zap",
            "--log-level=warn",
            "--max-txn-ops=2048",  # By default a transaction has at most 128, which is less than a wide batch.
            # The member serves only once it has elected itself, so short timers make each start quick.
            "--heartbeat-interval=2",
            "--election-timeout=10",
            f"--listen-client-urls={client_url}",
            f"--advertise-client-urls={client_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
        ]
        if self.mutant:
            command.append("--unsafe-no-fsync")
        return command

    def connect(self) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=self.timeout_s)
        self.read("ready")  # Any read fails until the server is ready.

    def call(self, path: str, request: Mapping[str, object]) -> Any:
        self.connection.request("POST", f"/v3/{path}", json.dumps(request).encode())
        reply = json.load(self.connection.getresponse())
        if "error" in reply or "code" in reply:
            raise OSError(reply["message"])
        return reply

    def entries(self, **fields: str) -> list[tuple[str, str]]:
        """Lists the keys of a range. The gateway leaves out a value that is empty."""
        entries = self.call("kv/range", _encoded(**fields)).get("kvs", [])
        return [(b64decode(each["key"]).decode(), b64decode(each.get("value", "")).decode()) for each in entries]

    def write(self, key: str, value: str) -> None:
        self.call("kv/put", _encoded(key=key, value=value))

    def delete(self, key: str) -> None:
        self.call("kv/deleterange", _encoded(key=key))

    def write_batch(self, changes: Mapping[str, str | None]) -> None:
        requests = [
            {"request_delete_range": _encoded(key=key)}
            if value is None
            else {"request_put": _encoded(key=key, value=value)}
            for key, value in changes.items()
        ]
        self.call("kv/txn", {"success": requests})

    def read(self, key: str) -> str | None:
        return dict(self.entries(key=key)).get(key)

    def read_all(self) -> list[tuple[str, str]]:
        return self.entries(key="\0", range_end="\0")  # To etcd this range means every key.

    def checkpoint(self) -> None:
        self.call("maintenance/defragment", {})

    def close(self) -> None:
        self.connection.close()

"""The client of the reference store's daemon. It has the methods of Store, and sends each as a JSON-RPC request."""

import http.client
import json
import re
import socket
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, Self

from chaoskit.refstore.errors import INVALID_PARAMS, Busy, Cancelled, Degraded, SessionExpired, StoreError, Unreachable

__all__ = ["Client"]
_ERRORS_BY_CODE: dict[int, type[Exception]] = {
    INVALID_PARAMS: ValueError,
    Busy.code: Busy,
    Cancelled.code: Cancelled,
    Degraded.code: Degraded,
}


class _UnixConnection(http.client.HTTPConnection):
    """Speaks HTTP over a Unix socket."""

    def __init__(self, path: str, timeout_s: float) -> None:
        super().__init__("localhost", timeout=timeout_s)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self._path)


class Client:
    """One connection, for one thread. `address` is `127.0.0.1:PORT`, or else the path of a Unix socket.

    A call is never repeated: a write that got no answer may have happened.
    """

    def __init__(self, address: str, *, namespace: str = "", timeout_s: float = 5.0) -> None:
        self._path = f"/{namespace}"
        self.session = ""  # This token is sent with each call. It is empty until a session is opened.
        if re.fullmatch(r"127\.0\.0\.1:[0-9]+", address):
            self._connection = http.client.HTTPConnection(address, timeout=timeout_s)
        else:
            self._connection = _UnixConnection(address, timeout_s)

    def get(self, key: str) -> str | None:
        value: str | None = self._call("get", key)
        return value

    def put(self, key: str, value: str, sync: bool = True) -> None:
        self._call("put", key, value, sync)

    def deliver(self, batch: Sequence[tuple[str, str, str]]) -> list[int]:
        return list(self._call("deliver", batch))

    def delete(self, key: str) -> None:
        self._call("delete", key)

    def write_batch(self, changes: Mapping[str, str | None]) -> None:
        # JSON would turn any other key into a string, unseen.
        if not all(isinstance(key, str) for key in changes):
            raise ValueError("a key is a string")
        self._call("write_batch", dict(changes))

    def entries(self) -> dict[str, tuple[str, int]]:
        return {key: (value, version) for key, (value, version) in self._call("entries").items()}

    def checkpoint(self) -> int:
        return int(self._call("checkpoint"))

    def health(self) -> dict[str, int]:
        return dict(self._call("health"))

    def open_session(self) -> None:
        """Starts a new session. The old token is dropped first, because the daemon would refuse an expired one."""
        self.session = ""
        self.session = self._call("open_session")

    def cancel(self, id: object) -> bool:
        """Takes back a waiting write that was sent with this id, in the same session."""
        return bool(self._call("cancel", id))

    def post(self, body: bytes) -> Any:
        """Sends a request or a batch as it is, and returns the reply."""
        headers = {"Content-Type": "application/json", "Session": self.session}
        try:
            self._connection.request("POST", self._path, body, headers)
            response = self._connection.getresponse()
            reply = response.read()
        except (OSError, http.client.HTTPException) as error:
            self.close()
            raise Unreachable(f"the daemon gives no answer: {error}") from error
        if response.status == HTTPStatus.NOT_FOUND:
            raise SessionExpired(f"HTTP {response.status} {response.reason}")
        if response.status not in (HTTPStatus.OK, HTTPStatus.NO_CONTENT):
            raise StoreError(f"HTTP {response.status} {response.reason}")
        return json.loads(reply or "null")

    def _call(self, method: str, *params: object) -> Any:
        reply = self.post(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode())
        error = reply.get("error")
        if error:
            error_class = _ERRORS_BY_CODE.get(error["code"], StoreError)
            raise error_class(error["message"])
        return reply["result"]

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

"""Makes a server of a target that is a library, so that it can be traced and killed like any other.

    python -m chaoskit.cases.hosting (module NAME | file PATH) CLASS PORT MUTANT

A request is one line of JSON, `[method, *arguments]`. Its reply is `[true, result]` or `[false, error]`. The server
starts for every trial and every recovery, so this module imports as little as it can.
"""

import importlib
import json
import os
import runpy
import selectors
import socket
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

from chaoskit import Target


def as_pairs(found: Mapping[str, str] | Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Lists the keys and values of either form that a target's `read_all` may return."""
    match found:
        case Mapping():
            return list(found.items())
        case _:
            return [(key, value) for key, value in found]


class HostedConnection(Target):
    """The client's side, which forwards each method to the server."""

    ready = "listening"

    def connect(self) -> None:
        # The stream keeps the socket open once the block has ended.
        with socket.create_connection(("127.0.0.1", self.port), self.timeout_s) as connection:
            self._stream = connection.makefile("rw")

    def _call(self, method: str, *arguments: object) -> Any:
        print(json.dumps([method, *arguments]), file=self._stream, flush=True)
        reply = self._stream.readline()
        if not reply:
            raise RuntimeError("the process has ended")
        succeeded, result = json.loads(reply)
        if not succeeded:
            raise RuntimeError(result)
        return result

    def write(self, key: str, value: str) -> None:
        self._call("write", key, value)

    def delete(self, key: str) -> None:
        self._call("delete", key)

    def write_batch(self, changes: Mapping[str, str | None]) -> None:
        self._call("write_batch", changes)

    def read(self, key: str) -> Any:
        return self._call("read", key)

    def read_all(self) -> list[tuple[str, str]]:
        return as_pairs(self._call("read_all"))

    def checkpoint(self) -> None:
        self._call("checkpoint")

    def stop_server(self) -> None:
        """Has the server close the store and exit. That gets no reply."""
        print(json.dumps(["stop"]), file=self._stream, flush=True)

    def close(self) -> None:
        self._stream.close()


def words_for(target: type[Target], port: int, mutant: str | None) -> list[str]:
    """Tells another process which target to make. It can import a bundled one by name, and a user's own by its file."""
    module = sys.modules[target.__module__]
    source = ["module", module.__name__] if module.__name__.startswith("chaoskit.") else ["file", str(module.__file__)]
    return [*source, target.__name__, str(port), mutant or ""]


def target_from(words: Sequence[str]) -> Target:
    """Makes the target that `words_for` has described, for the store in the working directory."""
    source_kind, source, class_name, port, mutant = words
    if source_kind == "file":
        sys.path.append(str(Path(source).parent))  # The file may import its neighbours.
        names = runpy.run_path(source)
    else:
        names = vars(importlib.import_module(source))
    store: Target = names[class_name](Path.cwd(), int(port), mutant or None)
    return store


def hosted(library: type[Target]) -> type[Target]:
    """Returns a target whose command serves `library`."""

    class Hosted(HostedConnection):
        def command(self) -> list[str]:
            return [sys.executable, "-P", "-m", __name__, *words_for(library, self.port, self.mutant)]

    return Hosted


def _carry_out(store: Target, method: str, arguments: list[Any]) -> object:
    """Returns the result of a read. Other results are dropped, since they need not be JSON."""
    if method == "read":
        return store.read(*arguments)
    if method == "read_all":
        return as_pairs(store.read_all())
    if method == "stop":
        with suppress(Exception):
            store.close()
        os._exit(0)
    if method in ("write", "delete", "write_batch", "checkpoint"):
        getattr(store, method)(*arguments)
    return None


def _reply_to(store: Target, request: bytes) -> str:
    method, *arguments = json.loads(request)
    try:
        return json.dumps([True, _carry_out(store, method, arguments)])
    except Exception as error:
        return json.dumps([False, f"{type(error).__name__}: {error}"])


def _serve_one_request(store: Target, connection: socket.socket, requests: BinaryIO) -> bool:
    """Reads a request and sends its reply. Returns False if the client has left."""
    try:
        request = requests.readline()
        if not request:
            return False
        connection.sendall(_reply_to(store, request).encode() + b"\n")
    except ConnectionError:
        return False
    return True


def _serve_connection(store: Target, connection: socket.socket) -> None:
    with connection, connection.makefile("rb") as requests:
        while _serve_one_request(store, connection, requests):
            pass


def _serve_in_threads(store: Target, listener: socket.socket) -> NoReturn:
    while True:
        connection, _address = listener.accept()
        threading.Thread(target=_serve_connection, args=(store, connection), daemon=True).start()


def _serve_in_turn(store: Target, listener: socket.socket) -> NoReturn:
    """Serves every connection with one thread, since a library may allow no more."""
    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        while True:
            for readable, _ in selector.select():
                if readable.fileobj is listener:
                    connection, _address = listener.accept()
                    selector.register(connection, selectors.EVENT_READ, (connection, connection.makefile("rb")))
                    continue
                connection, requests = readable.data
                if not _serve_one_request(store, connection, requests):
                    selector.unregister(connection)
                    requests.close()
                    connection.close()


def main(words: Sequence[str]) -> NoReturn:
    """Opens the library's store in the working directory, and serves it until the process is killed."""
    store = target_from(words)
    port = store.port
    store.connect()
    with socket.create_server(("127.0.0.1", port)) as listener:
        print(HostedConnection.ready, flush=True)
        if store.thread_safe:
            _serve_in_threads(store, listener)
        _serve_in_turn(store, listener)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Carries the requests of service.py over HTTP, on a Unix socket or on loopback. The URL's path is the namespace."""

import json
import os
import re
import socket
import stat
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import BaseServer, ThreadingTCPServer, ThreadingUnixStreamServer

from chaoskit.refstore.errors import Locked
from chaoskit.refstore.service import Service
from chaoskit.refstore.store import MAX_VALUE_BYTES

_MAX_REQUEST_BYTES = 7 * MAX_VALUE_BYTES  # JSON may spell one byte of a value with six.


def _handler_for(service: Service) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1  # Buffering puts the headers and the body of a reply in one packet.

        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "")
            # A browser does not let a web page send this content type to another origin, so no page can post to us.
            if self.headers.get_content_type() != "application/json":
                self.send_error(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "send application/json")
            elif not length.isdecimal():
                self.send_error(HTTPStatus.LENGTH_REQUIRED)
            elif int(length) > _MAX_REQUEST_BYTES:
                self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            else:
                self._answer(self.rfile.read(int(length)), self.headers.get("Session", ""))

        def _answer(self, body: bytes, session: str) -> None:
            if not re.fullmatch(r"/[A-Za-z0-9_-]{0,64}", self.path):
                self.send_error(HTTPStatus.BAD_REQUEST, "a namespace is up to 64 letters, digits, _ and -")
            elif session and not service.knows(session):
                self.send_error(HTTPStatus.NOT_FOUND, "no such session")
            else:
                self._reply(service.answer(self.path.removeprefix("/"), session, body))

        def _reply(self, reply: object) -> None:
            body = json.dumps(reply).encode() if reply else b""
            self.send_response(HTTPStatus.OK if reply else HTTPStatus.NO_CONTENT)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with suppress(ConnectionError):  # A client may leave at any time.
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            """Logs nothing, because a line for each request would bury the incidents that the store logs."""

    return Handler


class _LoopbackServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def server_bind(self) -> None:
        # Without this option, the end of a long reply waits 40 ms for the client's delayed ACK.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        super().server_bind()


class _UnixServer(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128

    def server_bind(self) -> None:
        path = str(self.server_address)
        if os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode):
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(path) == 0:
                    raise Locked(f"another daemon listens on {path}")
            os.unlink(path)  # Nobody listens on it, so a killed daemon has left it behind.
        super().server_bind()
        os.chmod(path, 0o600)  # The socket does not listen yet, so no other user can have connected.


def serve(service: Service, socket_path: str | None, port: int) -> None:
    """Prints the address once it listens, and then serves until an exception ends it."""
    handler = _handler_for(service)
    server: BaseServer
    if socket_path:
        server = _UnixServer(socket_path, handler)
        address = socket_path
    else:
        server = _LoopbackServer(("127.0.0.1", port), handler)
        address = f"127.0.0.1:{server.server_address[1]}"
    with server:
        print(f"listening on {address}", flush=True)
        server.serve_forever()

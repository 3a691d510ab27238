"""The protocol of the reference store's daemon: JSON-RPC 2.0, with sessions and namespaces.

daemon.py hands the body of each HTTP request to this module, which has a Namespace carry it out.
"""

import json
import os
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any, NamedTuple

from chaoskit.refstore.errors import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    Busy,
    Cancelled,
    StoreError,
)
from chaoskit.refstore.namespace import Namespace
from chaoskit.refstore.store import Store

MAX_NAMESPACES = 256
_QUEUED_METHODS = ("put", "delete", "write_batch", "deliver")
_METHODS = (*_QUEUED_METHODS, "get", "entries", "checkpoint", "health", "open_session", "cancel")
Reply = dict[str, Any]


class _Pending(NamedTuple):
    """A request that has been started, and has not been answered yet."""

    request: Any
    outcome: Future[Any] | None  # This is None if the request is malformed.


def _error(request_id: object, code: int, message: str) -> Reply:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}


def _await_reply(pending: _Pending) -> Reply | None:
    """Waits for the request's outcome. A request without an id is a notification, which gets no reply."""
    if pending.outcome is None:
        return _error(None, INVALID_REQUEST, "a request is an object with a method")
    if "id" not in pending.request:
        return None
    request_id = pending.request["id"]
    try:
        return {"jsonrpc": "2.0", "id": request_id, "result": pending.outcome.result()}
    except CancelledError:
        return _error(request_id, Cancelled.code, "the write was cancelled, and not made")
    except NotImplementedError as problem:
        return _error(request_id, METHOD_NOT_FOUND, str(problem))
    except (TypeError, ValueError) as problem:
        return _error(request_id, INVALID_PARAMS, str(problem))
    except StoreError as problem:
        return _error(request_id, problem.code, str(problem))


class Service:
    """Answers the requests for one store. Any thread may call it."""

    namespace_class = Namespace

    def __init__(self, store: Store) -> None:
        self._store = store
        self._session_prefix = os.urandom(8).hex()
        self._namespaces: dict[str, Namespace] = {}

    def close(self) -> None:
        for namespace in list(self._namespaces.values()):
            namespace.finish()

    def knows(self, session: str) -> bool:
        """Says whether this process opened the session. A session ends at a restart, as its queued writes do."""
        return session.startswith(self._session_prefix)

    def namespace(self, name: str) -> Namespace:
        """Returns the namespace, which is created on its first use."""
        if name not in self._namespaces:
            if len(self._namespaces) >= MAX_NAMESPACES:
                raise Busy(f"{MAX_NAMESPACES} namespaces are in use")
            # If two threads get here at once, `setdefault` makes them agree on one object.
            self._namespaces.setdefault(name, self.namespace_class(self._store, name))
        return self._namespaces[name]

    def answer(self, namespace: str, session: str, body: bytes) -> Reply | list[Reply] | None:
        """Carries out one request or a batch, and returns the reply if one is due."""
        try:
            request = json.loads(body)
        except (ValueError, RecursionError):
            return _error(None, PARSE_ERROR, "the request is not JSON")
        if isinstance(request, list) and request:
            return self._answer_batch(namespace, session, request)
        return _await_reply(self._start(namespace, session, request))

    def _answer_batch(self, namespace: str, session: str, requests: list[Any]) -> list[Reply] | None:
        """Starts every request before it waits for any, so that the writes of a batch are in the queue together."""
        started = [self._start(namespace, session, request) for request in requests]
        replies = [_await_reply(pending) for pending in started]
        return [reply for reply in replies if reply] or None

    def _start(self, namespace_name: str, session: str, request: Any) -> _Pending:
        """Queues the request if it is a write, and otherwise carries it out at once."""
        if not isinstance(request, dict) or not isinstance(request.get("method"), str):
            return _Pending(request, None)
        method = request["method"]
        params = request.get("params", [])
        outcome: Future[Any] = Future()
        try:
            if method not in _METHODS:
                raise NotImplementedError(f"the methods are {', '.join(_METHODS)}")
            namespace = self.namespace(namespace_name)
            function = self._function_for(method, namespace, session)
            call = partial(function, *params) if isinstance(params, list) else partial(function, **params)
            if method in _QUEUED_METHODS:
                outcome = namespace.enqueue((session, request.get("id")), call)
            else:
                outcome.set_result(call())
        except (NotImplementedError, TypeError, ValueError, StoreError) as problem:
            outcome.set_exception(problem)
        return _Pending(request, outcome)

    def _function_for(self, method: str, namespace: Namespace, session: str) -> Callable[..., object]:
        """Finds what carries out a method. Only the two that concern sessions are not the namespace's own."""
        if method == "open_session":
            return lambda: self._session_prefix + os.urandom(8).hex()
        if method == "cancel":
            return lambda id: namespace.cancel((session, id))
        function: Callable[..., object] = getattr(namespace, method)
        return function

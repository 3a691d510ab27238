"""The exceptions that the reference store and its client raise, and the JSON-RPC codes that carry them."""

# JSON-RPC 2.0 itself defines these codes.
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602


class StoreError(Exception):
    """The base of the store's errors. `code` is the JSON-RPC error code with which the daemon reports one."""

    code = -32000


class Degraded(StoreError):
    """A file operation has failed. Reads work; writes are refused until a checkpoint succeeds."""

    code = -32001


class Busy(StoreError):
    """The queue is full. The write was not made."""

    code = -32002


class Cancelled(StoreError):
    """The write was cancelled while it waited, and was not made."""

    code = -32003


class SessionExpired(StoreError):
    """The daemon has restarted since the session was opened."""


class Corrupt(StoreError):
    """The directory is damaged or of another format. It is left as it is."""


class Locked(StoreError):
    """Another process has the store open."""


class Unreachable(StoreError):
    """The daemon gave no answer. A write may or may not have happened."""

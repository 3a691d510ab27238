"""What a user says of their store, so that the cases of `chaoskit run` can start it, write to it and read it back.

This is public API, and an input to the record stage.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from chaoskit.core.default_model import DEFAULT_MODEL
from chaoskit.core.rule import Phase

# A target may have a helper of its own by one of these names. It is the hook only if it takes so many arguments.
_HOOK_ARGUMENTS = {"setup": 0, "delete": 1, "write_batch": 1}


class Target:
    """Subclass this. An instance is one connection to the store in `directory`.

    A server defines `command`. Without it the store is a library, and chaoskit calls the other methods in a
    process of its own. A method that raises has not acknowledged anything. A case that needs a method or an attribute
    which the subclass does not define is reported as n/a.
    """

    # The phases are counted from the start of `checkpoint`, or from the first `write` if there is no `checkpoint`.
    phases: ClassVar[Sequence[Phase]] = ()
    # The store keeps files in these further directories too, such as a log on another disk. It sees a private copy of
    # each at that very path. A phase, `wal` and `lock` name the files there by their absolute paths.
    directories: ClassVar[Sequence[str]] = ()
    wal: ClassVar[str | None] = None  # This pattern matches the log that the store keeps open.
    lock: ClassVar[str | None] = None  # This pattern matches the files that the store keeps locked.
    exclusive: ClassVar[bool] = False  # While the store is open, it keeps a second opener out.
    reads_while_saving: ClassVar[bool] = False  # The store answers reads while a write to the disk is stuck.
    thread_safe: ClassVar[bool] = False  # Several threads may call one instance of this library at once.
    runs_as: ClassVar[str | None] = None  # If root runs chaoskit, `setup` and the store run as this user.
    ready: ClassVar[str | None] = None  # `connect` is not called until stdout matches this regular expression.
    models: ClassVar[Sequence[str]] = (DEFAULT_MODEL,)  # The store claims to survive power loss under these models.
    # A mutant is a variant of the store with a deliberate bug, which the cases must catch. This describes each by its
    # name. An instance acts as the one that `self.mutant` names.
    mutants: ClassVar[Mapping[str, str]] = {}

    def __init__(self, directory: Path, port: int, mutant: str | None = None) -> None:
        self.directory = directory
        self.port = port  # This port is free on the loopback interface, and so is `port + 1`.
        self.mutant = mutant
        self.timeout_s = 5.0  # `connect` should give this timeout to its client.

    def setup(self) -> None:
        """Prepares the empty `directory`, as initdb does. It runs once, and each trial gets a copy of the result."""

    def command(self) -> Sequence[str]:
        """Returns the command that runs the server in the foreground. Its working directory is `directory`."""
        raise NotImplementedError

    def connect(self) -> None:
        """Opens the store. For a server, this is tried until it no longer raises."""
        raise NotImplementedError

    def write(self, key: str, value: str) -> None:
        """Returning is the promise that the write is durable. It replaces the key's earlier value.

        If the store can't replace a value, chaoskit finds that out beforehand, and then writes no key twice.
        """
        raise NotImplementedError

    def delete(self, key: str) -> None:
        """Returning is the promise that the key is gone for good."""
        raise NotImplementedError

    def write_batch(self, changes: Mapping[str, str | None]) -> None:
        """Gives each key its value, or deletes it for None. A crash must leave all of the changes, or none."""
        raise NotImplementedError

    def read_all(self) -> Mapping[str, str] | Iterable[tuple[str, str]]:
        """Returns every key with its value. If it returns pairs, a key that is there twice is noticed."""
        raise NotImplementedError

    def read(self, key: str) -> str | None:
        """Returns the value of one key, or None. Override this if there is a quicker way than to read them all."""
        return dict(self.read_all()).get(key)

    def checkpoint(self) -> object:
        """Compacts the store, and returns when that is done."""
        raise NotImplementedError

    def close(self) -> None:
        """Ends the connection."""

    @classmethod
    def defines(cls, method: str) -> bool:
        """Says whether the subclass has its own version of this method."""
        own = getattr(cls, method, None)
        if own is getattr(Target, method, None):
            return False
        if method not in _HOOK_ARGUMENTS:
            return True
        import inspect  # A library's process imports this module at every start, and need not wait for this.

        arguments = [None] * _HOOK_ARGUMENTS[method]
        is_plain_method = inspect.isfunction(inspect.getattr_static(cls, method))
        try:
            inspect.signature(getattr(cls, method)).bind(*([cls] if is_plain_method else []), *arguments)
        except TypeError:
            return False
        return True

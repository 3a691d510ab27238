"""What a user says of their store, so that the bundled cases can attack it."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from chaoskit.core.result import DEFAULT_MODEL
from chaoskit.core.rule import Phase


class Target:
    """Subclass this. An instance is one connection to the store in `directory`.

    A server defines `command`. Without it the store is a library, and chaoskit calls the other methods in a
    process of its own. A method that raises has not acknowledged. What is not defined is reported as n/a.
    """

    phases: ClassVar[Sequence[Phase]] = ()  # counted from the start of `checkpoint`, or else of the first `write`
    wal: ClassVar[str | None] = None  # the pattern of the log that it keeps open
    lock: ClassVar[str | None] = None  # the pattern of the files that it keeps locked
    exclusive: ClassVar[bool] = False  # a second opener is kept out
    reads_while_saving: ClassVar[bool] = False  # a stuck disk holds up no reader
    ready: ClassVar[str | None] = None  # a regular expression for stdout, to wait for before `connect`
    models: ClassVar[Sequence[str]] = (DEFAULT_MODEL,)  # those that it claims to survive
    mutants: ClassVar[Mapping[str, str]] = {}  # described by name; `mutant` says which one to be

    def __init__(self, directory: Path, port: int, mutant: str | None = None) -> None:
        self.directory = directory
        self.port = port  # a free one on loopback, and so is `port + 1`
        self.mutant = mutant
        self.timeout_s = 5.0  # for `connect` to give to its client

    def command(self) -> Sequence[str]:
        """Starts the server, in the foreground. Its working directory is `directory`."""
        raise NotImplementedError

    def connect(self) -> None:
        """Opens the store. For a server, this is tried until it no longer raises."""
        raise NotImplementedError

    def write(self, key: str, value: str) -> None:
        """Returning is the promise that the write is durable. No key is written twice."""
        raise NotImplementedError

    def read_all(self) -> Mapping[str, str] | Iterable[tuple[str, str]]:
        raise NotImplementedError

    def read(self, key: str) -> str | None:
        """Define this if there is a quicker way."""
        return dict(self.read_all()).get(key)

    def checkpoint(self) -> object:
        """Compacts the store, and returns when that is done."""
        raise NotImplementedError

    def close(self) -> None:
        """Ends the connection."""

    @classmethod
    def defines(cls, method: str) -> bool:
        return getattr(cls, method, None) is not getattr(Target, method, None)

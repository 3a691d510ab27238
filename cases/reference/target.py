"""The reference store as a Target: how the scripts start it and talk to it, and the phases of its checkpoint."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import ClassVar

from chaoskit import Phase, Target
from chaoskit.refstore import Store
from chaoskit.refstore.__main__ import main
from chaoskit.refstore.client import Client

from ..connections import errors_as_refusals
from . import reopening
from .mutants import MUTANTS, client_class, mutant_main, store_class

_DAEMON = "chaoskit.refstore"
_MUTANT_DAEMON = "chaoskit.cases.reference.mutants"
_PHASES = (
    Phase("create-staging-dir", "mkdir", "checkpoints/staging-*"),
    Phase("create-blob-dir", "mkdir", "checkpoints/*/blobs"),
    Phase("write-blob", "write", "checkpoints/*/blobs/*"),
    Phase("fsync-blob", "fsync", "checkpoints/*/blobs/*"),
    Phase("fsync-blob-dir", "fsync", "checkpoints/*/blobs"),
    Phase("write-manifest", "write", "checkpoints/*/manifest.json"),
    Phase("fsync-manifest", "fsync", "checkpoints/*/manifest.json"),
    Phase("fsync-staging-dir", "fsync", "checkpoints/staging-*"),
    Phase("rename-checkpoint", "rename", "checkpoints/gen-*"),
    Phase("fsync-checkpoint-parent", "fsync", "checkpoints", after="rename-checkpoint"),
    Phase("write-current", "write", "CURRENT*"),
    Phase("fsync-current", "fsync", "CURRENT*"),
    Phase("rename-current", "rename", "CURRENT"),
    Phase("fsync-current-parent", "fsync", ".", after="write-current"),
    Phase("confirm-current", "read", "CURRENT", after="write-current"),
)
PHASE_NAMES = [phase.name for phase in _PHASES]
# The call of this phase publishes the new generation. A fault at a phase strikes before its call is made.
PUBLISHING_PHASE = "rename-current"
PHASES_UP_TO_PUBLICATION = PHASE_NAMES[: PHASE_NAMES.index(PUBLISHING_PHASE) + 1]
PHASES_AFTER_PUBLICATION = PHASE_NAMES[len(PHASES_UP_TO_PUBLICATION) :]


class Refstore(Target):
    """The reference store, chaoskit.refstore."""

    phases = _PHASES
    wal = "wal/*.log"
    lock = "LOCK.*"
    exclusive = True
    reads_while_saving = True
    ready = "listening on"
    models: ClassVar = ("linux", "posix")
    mutants: ClassVar = {name: mutant.__doc__ or "" for name, mutant in MUTANTS.items()}
    store: Client | Store  # This is a client of the daemon, unless the store is opened in this process.

    def _command_with(self, *options: str) -> list[str]:
        module = [_MUTANT_DAEMON, self.mutant] if self.mutant else [_DAEMON]
        return [sys.executable, "-P", "-m", *module, str(self.directory), *options]

    @staticmethod
    def warm_modules() -> dict[str, Callable[[Sequence[str]], int]]:
        """The daemon does far less work in a trial than Python does to start it, so it is forked where it can be."""
        import_module("chaoskit.refstore.daemon")  # Otherwise each fork would import it.
        return {_DAEMON: main, _MUTANT_DAEMON: mutant_main, reopening.__name__: reopening.main}

    def command(self) -> list[str]:
        return self._command_with("--port", str(self.port))

    def probe_command(self) -> list[str]:
        """Gives the command that prints the directory's format."""
        return self._command_with("--probe")

    def client(self, namespace: str = "") -> Client:
        return client_class(self.mutant)(f"127.0.0.1:{self.port}", namespace=namespace, timeout_s=self.timeout_s)

    def connect(self) -> None:
        self.store = self.client()

    def write(self, key: str, value: str) -> None:
        self.store.put(key, value)

    def delete(self, key: str) -> None:
        self.store.delete(key)

    def write_batch(self, changes: Mapping[str, str | None]) -> None:
        self.store.write_batch(changes)

    def read(self, key: str) -> str | None:
        return self.store.get(key)

    def read_all(self) -> dict[str, str]:
        return {key: value for key, (value, _) in self.store.entries().items()}

    def checkpoint(self) -> int:
        return self.store.checkpoint()

    def close(self) -> None:
        self.store.close()


@contextmanager
def opened_in_process(directory: Path, mutant: str | None, host: str | None = None) -> Iterator[Refstore]:
    """Runs the daemon's own Store in this process, where it opens a hundred times sooner.

    Raises Refused if the store does not open. `host` makes it pose as an opener on that host.
    """
    connection = Refstore(directory, 0, mutant)
    with errors_as_refusals():
        connection.store = store_class(mutant)(directory, host=host)
    with closing(connection):
        yield connection


def without_log_prefix(log_line: str) -> str:
    """Shortens a line of the daemon's log for a finding, by dropping the time and the path. No verdict rests on it."""
    return log_line.rpartition(": ")[2]

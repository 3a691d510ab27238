"""The questions that the engine asks the bundled cases, in order to plan a `run` and to report on it.

The answers are in cases/catalogue.py and cases/descriptions.py, so that the engine knows no particular store.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, cast

from chaoskit.core.calls import Entries
from chaoskit.targets.target import Target


class LoadGate(Protocol):
    """How a sign-off judges one load gate from the figures that its trial has measured."""

    @property
    def question(self) -> str: ...

    @property
    def threshold(self) -> str: ...

    @property
    def sample(self) -> str:
        """The name of the figure that counts the gate's sample."""

    @property
    def minimum_sample(self) -> int: ...

    @property
    def failures(self) -> Sequence[str]:
        """The names of the figures that count against the gate."""


class Descriptions(Protocol):
    """The module chaoskit.cases.descriptions, which is quick to import."""

    # The invariant of each scenario and load gate, by id.
    SCENARIOS: Mapping[str, str]
    LOAD_GATES: Mapping[str, LoadGate]
    # The title of each kind of finding that only a case script raises.
    KINDS: Mapping[str, str]
    # This file explains those and all other kinds and causes. report/guide.py reads it.
    GUIDE: Path
    # What `chaoskit report` counts in logs by default. Each value has the keys of a [logs.incidents.NAME] table.
    INCIDENTS: Mapping[str, Mapping[str, str | float]]


class StoreAccess(Protocol):
    """Starts and reaches the target's store for a round of exploration. A `program` is a chaoskit.Program."""

    def new_connection(self, directory: Path, port: int | None = None) -> Target:
        """Gives one that is not connected yet. Its `command` starts the server, even if the store is a library."""

    def come_up(self, program: Any, connection: Target, timeout_s: float) -> Entries | str:
        """Connects to the started server, and reads all of it. If that fails, it gives the reason instead."""

    def ask_to_stop(self, program: Any, connection: Target) -> None:
        """Has the server shut down as its user would, and does not wait for that. The connection is closed."""

    def recover(self, directory: Path, timeout_s: float, *, goes_on: bool) -> Entries:
        """Reads a stopped store back. With `goes_on` it must take further work too. Raises Violation if it fails."""


class Catalogue(Protocol):
    """The module chaoskit.cases.catalogue. Where a method takes a `case`, that is a chaoskit.Case."""

    DEFAULT_TARGET: str
    TARGETS: Mapping[str, type[Target]]
    # These targets, by name, make the same operations in every run, so each planned fault must fire.
    DETERMINISTIC_TARGETS: Container[str]
    # These are recovered without starting a process, so many more crash states can be tried.
    QUICKLY_RECOVERED_TARGETS: Container[str]

    def fits_in_memory(self, target_name: str, trial_id: str) -> bool:
        """Says whether the trial's files are small enough for /dev/shm. An empty id asks about most trials."""

    def warm_modules(self, target_name: str) -> Mapping[str, Callable[[Sequence[str]], int]]:
        """Gives the modules that the target runs with `python -P -m`, and that are safe to fork from a warm parent.

        Each comes with its main function, which takes the arguments.
        """

    def lacks(self, target: type[Target], fault_or_scenario: str) -> str | None:
        """Says why the fault or scenario does not apply to the target, if it does not."""

    def missing_for(self, target: type[Target]) -> str:
        """If a well-known program that the target needs is not installed, this says how to install it."""

    def why_it_cannot_take(self, case: Any, values: Sequence[str], key_count: int) -> str:
        """Writes the values in turn to so many keys, without any fault. Gives nothing if the target is fit for that."""

    def access(self, case: Any) -> StoreAccess: ...

    def likely_catch(self, target: type[Target], mutant: str) -> str:
        """Gives the beginning of the ids of the trials that are to be tried first on the mutant."""

    def exercise(self, case: Any) -> None:
        """Does the work of a trial without any fault, so that its fault points can be found."""

    def fill(self, case: Any) -> None:
        """Does the work after which files are damaged at rest, and kills the store."""

    def held(self, case: Any) -> AbstractContextManager[Any]:
        """Does the work up to the case's point, and keeps the store paused there. Gives the chaoskit.Armed pause."""


def catalogue() -> Catalogue:
    """Imports the module by name, like a plugin, because the cases themselves import this package."""
    return cast(Catalogue, import_module("chaoskit.cases.catalogue"))


def descriptions() -> Descriptions:
    return cast(Descriptions, import_module("chaoskit.cases.descriptions"))

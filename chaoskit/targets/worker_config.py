"""What the process that plans a `run` tells those that run its case scripts. It travels as JSON."""

import time

import msgspec

from chaoskit.core.budget import Budget
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Crash
from chaoskit.system.places import Places


class Confinement(msgspec.Struct, frozen=True):
    """What it takes to keep the store from the user's files, as far as that has been found out."""

    places: Places = ()
    traces_helpers: bool = False


class WorkerConfig(msgspec.Struct, frozen=True):
    request: RunRequest
    confinement: Confinement = Confinement()
    holds_syncs: bool = False  # The power cuts are built from a run whose syncs return late.
    trial_ids: list[str] = []  # These are in the order in which to try them.
    power_cut_parts: list[list[str]] = []  # The power cuts among them are split like this, for the workers to share.
    damage_parts: list[list[str]] = []  # So are the damages at rest.
    temporary_names: list[str] = []  # These are the patterns of the names that differed between the clean runs.
    deadline: float | None = None  # This is in seconds since the epoch, so that it holds on a remote worker too.
    keep: str | None = None  # Under `repro`, the damaged directory is copied to this path.
    crashes: list[Crash] = []  # Under `repro`, only the state that these crashes lead to is judged.
    stacks: bool = False  # With this, a paused program can be asked for its call site.

    @property
    def worker_count(self) -> int:
        return len(self.request.tx) or min(self.request.jobs, len(self.trial_ids))

    def budget(self) -> Budget:
        """Gives what is left of the sweep's budget."""
        return Budget(None if self.deadline is None else self.deadline - time.time())

"""What the process that plans a `run` tells those that run its case scripts. It travels as JSON."""

import time

import msgspec

from chaoskit.core.budget import Budget
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Crash
from chaoskit.core.story import Act
from chaoskit.system.places import Places
from chaoskit.workload.generator import Abilities

_TIMEOUT_S = {"quick": 120.0, "nightly": 900.0}


class Confinement(msgspec.Struct, frozen=True):
    """What it takes to keep the store from the user's files, as far as that has been found out."""

    places: Places = ()
    traces_helpers: bool = False


class WorkerConfig(msgspec.Struct, frozen=True):
    request: RunRequest
    confinement: Confinement = Confinement()
    abilities: Abilities = Abilities()
    template: str | None = None  # This directory holds what the target's `setup` has left.
    reached_phases: list[str] = []  # The clean run has come to these.
    holds_syncs: bool = False  # The power cuts are built from a run whose syncs return late.
    trial_ids: list[str] = []  # These are in the order in which to try them.
    has_own_scripts: bool = False  # They are those of the user's scripts, which get a pytest session to themselves.
    power_cut_parts: list[list[str]] = []  # The power cuts among them are split like this, for the workers to share.
    damage_parts: list[list[str]] = []  # So are the damages at rest.
    temporary_names: list[str] = []  # These are the patterns of the names that differed between the clean runs.
    deadline: float | None = None  # This is in seconds since the epoch, so that it holds on a remote worker too.
    keep: str | None = None  # Under `repro`, the damaged directory is copied to this path.
    crashes: list[Crash] = []  # Under `repro`, only the state that these crashes lead to is judged.
    story: list[Act] = []  # Under `repro`, this is played in place of the round that the id's seed would give.
    # A round that fails with one of these kinds and keys has been shrunk already. A worker adds to its own copy.
    shrunk_groups: list[tuple[str, str]] = []
    stacks: bool = False  # With this, a paused program can be asked for its call site.

    @property
    def worker_count(self) -> int:
        return len(self.request.tx) or min(self.request.jobs, len(self.trial_ids))

    @property
    def trial_timeout_s(self) -> float:
        return self.request.timeout_s or _TIMEOUT_S[self.request.profile]

    def budget(self) -> Budget:
        """Gives what is left of the sweep's budget."""
        return Budget(None if self.deadline is None else self.deadline - time.time())

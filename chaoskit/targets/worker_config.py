"""What the process that plans a `run` tells those that run its case scripts. It travels as JSON."""

import msgspec

from chaoskit.core.request import RunRequest
from chaoskit.core.result import Crash


class WorkerConfig(msgspec.Struct, frozen=True):
    request: RunRequest
    trial_ids: list[str] = []
    temporary_names: list[str] = []  # These are the patterns of the names that differed between the clean runs.
    deadline: float | None = None  # This is in seconds since the epoch, so that it holds on a remote worker too.
    keep: str | None = None  # Under `repro`, the damaged directory is copied to this path.
    crashes: list[Crash] = []  # Under `repro`, only the state that these crashes lead to is judged.
    stacks: bool = False  # With this, a paused program can be asked for its call site.

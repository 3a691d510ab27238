"""What the process that plans a `run` tells those that run its case scripts. It travels as JSON."""

import msgspec

from chaoskit.core.request import RunRequest
from chaoskit.core.result import Crash


class WorkerConfig(msgspec.Struct, frozen=True):
    request: RunRequest
    trial_ids: list[str] = []
    temporary_names: list[str] = []  # These are the patterns of the names that differed between the clean runs.
    deadline: float | None = None  # This is in seconds since the epoch, which another machine can tell too.
    keep: str | None = None  # `repro` wants the damaged directory here.
    crashes: list[Crash] = []  # `repro` wants only this state judged.
    stacks: bool = False  # The program is to be asked for a call site.

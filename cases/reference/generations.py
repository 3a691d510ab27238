"""The reference store's promise of exact generations, which is judged before each recovery.

Replaying the log makes the old and the new checkpoint look alike to a client. So this module keeps its own record of
what each checkpoint was to save, and compares that with the files.
"""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

from chaoskit import Violation

from .on_disk import published_checkpoint

OLD = 1  # A trial starts at this generation.
NEW = 2  # The trial's checkpoint makes this one.


class Generations:
    """The checkpoints that the client has asked for, and which of them a recovery may find."""

    def __init__(self) -> None:
        self._contents: dict[int, dict[str, str]] = {}
        self._times_written: dict[int, dict[str, int]] = {}
        self._acknowledged: set[int] = set()
        self._allowed: set[int] = set()

    def attempt(self, acknowledged_writes: dict[str, str], times_written: Mapping[str, int]) -> None:
        """Notes that a checkpoint of these writes is asked for. From now on the disk may hold it."""
        generation = max(self._contents, default=0) + 1
        self._contents[generation] = acknowledged_writes
        self._times_written[generation] = dict(times_written)
        self._allowed.add(generation)

    def acknowledge(self, generation: int) -> None:
        """Notes the generation that the store says it has saved. From now on a recovery must find that one.

        A retry has the number of the failed attempt if that attempt left nothing on disk.
        """
        self._acknowledged.add(generation)
        self.allow_only(generation)

    def allow_only(self, generation: int) -> None:
        self._allowed = {generation}

    def require_on_disk(self, directory: Path, promises: Sequence[Hashable] | None) -> None:
        """Requires an allowed generation that is whole. `promises` are those made before a power loss, if any."""
        allowed = self._allowed if promises is None else self._allowed_after_power_loss(promises)
        generation, entries = published_checkpoint(directory)
        if generation not in allowed:
            expected = " or ".join(map(str, sorted(allowed)))
            raise Violation("wrong-generation", f"recovered generation {generation}, expected {expected}")
        values = {key: value for key, (value, _) in entries.items()}
        times_written = self._times_written[generation]
        has_replayed = any(version > times_written.get(key, 1) for key, (_, version) in entries.items())
        if values != self._contents[generation] or has_replayed:
            raise Violation("broken-checkpoint", f"generation {generation} does not hold what it was to save")

    def _allowed_after_power_loss(self, promises: Sequence[Hashable]) -> set[int]:
        """Allows the last generation that had been acknowledged when the power went, and every later one."""
        oldest = max(self._acknowledged.intersection(promises), default=OLD)
        return {generation for generation in self._contents if generation >= oldest}

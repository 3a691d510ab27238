"""All that happens in one run of a case script. The script fills this in through its Case, and attempts.py reads it."""

import itertools
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from chaoskit.core.result import Evidence
from chaoskit.core.run import Run, Volume
from chaoskit.core.schedule import Schedule
from chaoskit.core.tree import Tree
from chaoskit.interpose.process_tree import Firing
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.sweep.search_result import SearchResult
from chaoskit.sweep.verify import VerifiedRun, verify
from chaoskit.system import disk
from chaoskit.system.scratch import Scratch
from chaoskit.targets.worker_config import WorkerConfig
from chaoskit.workload.promises import Promises


@dataclass
class Figures:
    """What the script has measured, for the report."""

    recovery_s: float | None = None
    measures: dict[str, float] = field(default_factory=dict)
    latencies_ms: list[float] = field(default_factory=list)
    evidence: dict[str, Evidence] = field(default_factory=dict)


class CaseRun:
    """One run of a script, for one schedule or for all the power-loss schedules. Closing it ends its programs."""

    def __init__(self, scratch: Scratch, schedules: Sequence[Schedule], config: WorkerConfig) -> None:
        self.scratch = scratch
        self.schedules = schedules
        self.config = config
        self.usage = scratch.meter()
        self.recordings: list[Recording] = []
        # Each note comes with the count of the operations that its program had made by then.
        self.notes: dict[Recording, list[tuple[int, str]]] = {}
        self.promises = Promises()
        # These are the indexes in the last program's trace between which the target's phases lie.
        self.phases_start = 0
        self.phases_end: int | None = None
        self.searches: dict[Schedule, SearchResult] = {}
        self.untried: set[Schedule] = set()  # The budget has ended before the search came to these power cuts.
        self.ports: set[int] = set()  # These have been handed to the script, so its store may serve them.
        self.figures = Figures()
        self._left_by_latest: Tree | None = None
        self._directory_numbers = itertools.count(1)
        self._resources = ExitStack()

    @property
    def latest(self) -> Recording:
        return self.recordings[-1]

    def new_directory(self) -> Path:
        directory = self.scratch.root / f"data-{next(self._directory_numbers)}"
        directory.mkdir()
        return directory

    def new_recording(self, command: Sequence[str], directory: Path, *, reads: bool = False) -> Recording:
        options = RecordingOptions(self.config.request.interposer, reads=reads, stacks=self.config.stacks)
        return Recording(self.scratch, command, Volume(directory, *disk.load(directory)), os.environ, options)

    def add_program(self, command: Sequence[str], directory: Path, *, reads: bool) -> Recording:
        self.recordings.append(self._resources.enter_context(self.new_recording(command, directory, reads=reads)))
        self.promises.begin_next_run()
        self._left_by_latest = None
        return self.latest

    def note_what_is_left(self) -> None:
        """Saves the files that the last program has left, if it has ended.

        The verify stage compares the trace with these files, so they must be read before a recovery changes them.
        """
        if self.recordings and self.latest.processes.ended and self._left_by_latest is None:
            # A file may vanish if another of the script's programs is at work there. Nothing is saved then, and
            # `verified_run` reads the directory itself.
            with suppress(FileNotFoundError):
                self._left_by_latest = disk.load(self.latest.volume.root)[0]

    def verified_run(self) -> VerifiedRun:
        """Ends the last program. Raises Inconclusive unless its trace rebuilds what it has left."""
        self.latest.processes.kill()
        left = self._left_by_latest or disk.scan(self.latest.volume.root)[0]
        return verify(Run(self.latest.trace(), self.promises.history()), left)

    def current_pause(self) -> Firing:
        """Gives the firing of the rule that has paused the last program."""
        return next(firing for rule, firing in reversed(self.latest.firings) if rule.fault.pauses and firing.count)

    def keep(self, directory: Path) -> None:
        """Under `repro`, copies the directory to where the user can inspect it. Otherwise it does nothing."""
        if self.config.keep:
            disk.copy(directory, Path(self.config.keep))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

"""All that happens in one run of a case script. The script fills this in through its Case, and attempts.py reads it."""

import itertools
import os
from collections.abc import Sequence, Set
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from chaoskit.core.errors import Inconclusive, StartAgain
from chaoskit.core.op import Kind
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Evidence
from chaoskit.core.run import Run, Start
from chaoskit.core.schedule import Schedule
from chaoskit.core.tree import Tree
from chaoskit.interpose.forks import WarmParent
from chaoskit.interpose.launch import Watch
from chaoskit.interpose.process_tree import Firing
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.interpose.view import View
from chaoskit.sweep.recovery_faults import Replaying
from chaoskit.sweep.search_result import SearchResult
from chaoskit.sweep.verdict import Attempt
from chaoskit.sweep.verify import VerifiedRun, verify
from chaoskit.system import disk, users
from chaoskit.system.private_copies import PrivateCopies, copy_places, renamed_in
from chaoskit.system.scratch import Scratch
from chaoskit.targets.loader import load_target
from chaoskit.targets.worker_config import WorkerConfig
from chaoskit.workload.promises import Promises


def scratch_for(request: RunRequest, *, small: bool = False, parent: WarmParent | None = None) -> Scratch:
    user = users.user_named(load_target(request).runs_as if os.geteuid() == 0 else None, "the target's runs_as")
    return Scratch(small=small, parent=parent, max_memory_bytes=request.max_memory_bytes, user=user)


@dataclass
class Figures:
    """What the script has measured, for the report."""

    recovery_s: float | None = None
    measures: dict[str, float] = field(default_factory=dict)
    latencies_ms: list[float] = field(default_factory=list)
    evidence: dict[str, Evidence] = field(default_factory=dict)


class CaseRun:
    """One run of a script, for one schedule or for many power cuts or damages. Closing it ends its programs."""

    def __init__(self, scratch: Scratch, schedules: Sequence[Schedule], config: WorkerConfig) -> None:
        self.scratch = scratch
        scratch.traces_helpers = config.confinement.traces_helpers
        self.volumes = [place.root for place in config.confinement.places]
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
        self.attempts: dict[Schedule, Attempt] = {}  # The engine itself has judged these damages, or this round.
        self.replaying: Replaying | None = None  # Under `repro`, this is the fault that is to strike a recovery.
        self.untried: set[Schedule] = set()  # The budget has ended before these power cuts or damages were tried.
        self.ports: set[int] = set()  # These have been handed to the script, so its store may serve them.
        self.notes_opens = False
        self.is_concluded = False
        self.has_killed = False  # The script has killed one of its programs.
        self.figures = Figures()
        self._left_by_latest: Tree | None = None
        self._pristine = scratch.root / "pristine"
        self._directory_numbers = itertools.count(1)
        self._resources = ExitStack()

    @property
    def latest(self) -> Recording:
        return self.recordings[-1]

    @cached_property
    def _private_copies(self) -> PrivateCopies:
        """Each directory of the script gets copies of its own, which are copied from these."""
        self._pristine.mkdir()
        return copy_places(self.config.confinement.places, self._pristine, self.scratch, self.config.request.interposer)

    def new_directory(self) -> Path:
        directory = self.scratch.root / f"data-{next(self._directory_numbers)}"
        if self.volumes:
            disk.copy(self._pristine, directory, self._private_copies.paths)
        else:
            directory.mkdir()
        users.hand_over(self.scratch.user, directory)
        return directory

    def new_store(self) -> Path:
        directory = self.new_directory()
        if self.config.template:
            disk.copy(Path(self.config.template), directory, self.volumes)
        return directory

    def view_of(self, directory: Path) -> View:
        return self._private_copies.view_from(View(), directory) if self.volumes else View()

    def new_recording(self, command: Sequence[str], directory: Path, looks: Set[Kind] = frozenset()) -> Recording:
        holds_syncs = self.schedules[0].holds_syncs or (self.config.holds_syncs and self.schedules[0].cuts_power)
        options = RecordingOptions(
            self.config.request.interposer,
            looks=frozenset(looks),
            watch=Watch.OPENS if self.notes_opens else None,
            stacks=self.config.stacks,
            holds_syncs=holds_syncs,
        )
        start = Start(directory, *disk.load(directory, self.volumes), disk.copies_of(self.volumes, directory))
        return Recording(self.scratch, command, start, os.environ, options, self.view_of(directory))

    def require_unstopped(self, *others: Recording) -> None:
        """If the fence has stopped a program, this raises that. The script may have taken it for a failure."""
        recordings = [*self.recordings, *others]
        for recording in recordings:
            with suppress(StartAgain, Inconclusive):
                recording.processes.flush()
        if self.scratch.first_stop:
            raise self.scratch.first_stop
        for recording in recordings if self.volumes else ():
            self._private_copies.require_unmoved(renamed_in(recording.trace()))

    def add_program(self, command: Sequence[str], directory: Path, looks: Set[Kind]) -> Recording:
        self.recordings.append(self._resources.enter_context(self.new_recording(command, directory, looks)))
        self.promises.begin_next_run()
        self._left_by_latest = None
        return self.latest

    def note_kill(self) -> None:
        self.has_killed = True
        self.note_what_is_left()

    def note_what_is_left(self) -> None:
        """Saves the files that the last program has left, if it has ended.

        The verify stage compares the trace with these files, so they must be read before a recovery changes them.
        """
        if self.recordings and self.latest.processes.ended and self._left_by_latest is None:
            # A file may vanish if another of the script's programs is at work there. Nothing is saved then, and
            # `verified_run` reads the directory itself.
            with suppress(FileNotFoundError):
                self._left_by_latest = disk.load(self.latest.start.root, self.volumes)[0]

    def verified_run(self) -> VerifiedRun:
        """Ends the last program. Raises Inconclusive unless its trace rebuilds what it has left."""
        left = self.left_by_latest()
        return verify(Run(self.latest.trace(), self.promises.history()), left)

    def left_by_latest(self) -> Tree:
        """Ends the last program, and gives the files that it has left."""
        self.latest.processes.kill()
        return self._left_by_latest or disk.scan(self.latest.start.root, self.volumes)[0]

    def add_search(self, schedule: Schedule, result: SearchResult) -> None:
        self.searches[schedule] = self.searches.get(schedule, SearchResult()) + result

    def current_pause(self) -> Firing:
        """Gives the firing of the rule that has paused the last program."""
        return next(firing for rule, firing in reversed(self.latest.firings) if rule.fault.pauses and firing.count)

    def keep(self, directory: Path) -> None:
        """Under `repro`, copies the directory to where the user can inspect it. Otherwise it does nothing."""
        if self.config.keep:
            disk.copy(directory, Path(self.config.keep), self.volumes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

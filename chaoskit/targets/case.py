"""What a case script is given: directories, a fault to inject, and a way to start programs.

In `run` the script is the workload. It executes the trial through this class, and `lose_power` takes its run through
the verify and search stages.
"""

import itertools
import os
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from chaoskit.core import evidence
from chaoskit.core.errors import UsageError
from chaoskit.core.op import LOOKS
from chaoskit.core.run import Start
from chaoskit.core.schedule import CLEAN
from chaoskit.core.timeline import printable
from chaoskit.core.tree import Tree
from chaoskit.interpose.recording import Recording, RecordingOptions
from chaoskit.oracle import ledger_file
from chaoskit.oracle.ledger import Ledger
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.damages import try_damages
from chaoskit.targets.loader import load_target
from chaoskit.targets.power_cuts import PowerCuts
from chaoskit.targets.program import Program
from chaoskit.targets.second_faults import strike_recovery
from chaoskit.targets.system import Recover, TargetSystem

# A case may have this many ports at once. After that, the oldest is given back.
_PORTS_AT_ONCE = 32


class Case:
    """One trial, as its script sees it.

    The script fails the trial by raising Violation, or gives up by raising Inconclusive. If it returns, the trial
    passes, provided that its fault has fired. Many power-loss trials are built from one recording, and share one
    case.
    """

    def __init__(self, case_run: CaseRun) -> None:
        request = case_run.config.request
        self.target = load_target(request)
        self.mutant = request.mutant
        self.seed = request.seed
        self.full_size = request.profile == "nightly"
        able = case_run.config.abilities
        offered = {"overwrite": able.overwrites, "delete": able.deletes, "batch": able.batches}
        # The target can take these kinds of write, besides that of a new key.
        self.changes = frozenset(kind for kind, is_offered in offered.items() if is_offered and request.changes_keys)
        self._run = case_run
        self._schedule = case_run.schedules[0]
        self._is_in_a_crash_state = False
        self._port_slots = itertools.cycle(range(_PORTS_AT_ONCE))

    @property
    def fault(self) -> str:
        """The fault to inject, such as `enospc`."""
        return str(self._schedule.first_fault or "")

    @property
    def point(self) -> str:
        """Where to inject it: the name of a phase, or `OP:PATH#N`."""
        if not self._schedule.rules:
            return ""
        first = self._schedule.rules[0]
        return first.phase or str(first.point)

    def new_directory(self) -> Path:
        """Gives an empty directory that is removed with the trial."""
        return self._run.new_directory()

    def new_store(self) -> Path:
        """Gives a directory as the target's `setup` has left it. Without that hook it is empty."""
        return self._run.new_store()

    def program(self, command: Sequence[str], directory: Path, *, reads: bool = False) -> Program:
        """Gives a recorded program that is not started yet, so that rules can be armed first.

        Seeing opens, reads, locks and closes is slow, so it is done only with `reads`, or if the point needs it.
        """
        # The clean run must show every operation that a phase may name.
        looks = (
            LOOKS if reads or self._schedule == CLEAN else {kind for each in self._run.schedules for kind in each.looks}
        )
        recording = self._run.add_program(command, directory, looks)
        return Program(recording, self.target.phases, after_kill=self._run.note_kill)

    @contextmanager
    def unwatched(self, command: Sequence[str], directory: Path) -> Iterator[Program]:
        """Gives a started program that runs at nearly full speed, takes no rule, and is killed when the block ends."""
        start, options = Start(directory, Tree(), {}), RecordingOptions(interposer=None)
        with Recording(
            self._run.scratch, command, start, os.environ, options, self._run.view_of(directory)
        ) as recording:
            recording.processes.start()
            yield Program(recording, ())

    def free_port(self) -> int:
        """Gives a port that is free on the loopback interface. `port + 1` is free too."""
        port = self._run.scratch.next_port((self, next(self._port_slots)))
        self._run.ports |= {port, port + 1}
        return port

    def phases_begin(self) -> None:
        """Marks the place in the last program's trace from which the target's phases are looked for.

        Arm a rule at a phase right after this call, so that the rule counts operations from the same place.
        """
        self._run.phases_start = len(self._run.latest.trace().ops)

    def phases_end(self) -> None:
        """Marks the place in the last program's trace at which the target's phases are over."""
        self._run.phases_end = len(self._run.latest.trace().ops)

    def measure(self, latencies_ms: Sequence[float] = (), /, **figures: float) -> None:
        """Puts figures in the report, and latencies that it plots."""
        self._run.figures.measures |= figures
        self._run.figures.latencies_ms += latencies_ms

    def keep_history(self, ledger: Ledger, found: Iterable[tuple[str, str]]) -> None:
        """Adds the ledger and the pairs that were read back to the report, so that `chaoskit judge` can judge them."""
        self._run.figures.evidence["history"] = evidence.pack(ledger_file.encode(ledger, found))

    def note(self, event: str) -> None:
        """Adds something that the case has done or seen to the timeline of a finding."""
        latest = self._run.latest
        text = printable(event.replace(f"{latest.start.root}/", ""))
        self._run.notes.setdefault(latest, []).append((len(latest.trace().ops), text))

    def promised(self, promise: Hashable) -> None:
        """Notes an acknowledgement that the client has just read, so that `lose_power` holds the store to it.

        A client may read its answer late, so the promise counts from when the program last answered.
        """
        self._run.promises.add(promise, self._run.latest.trace().ops if self._run.recordings else [], self._run.ports)

    def lose_power(self, recover: Recover, restart: Callable[[Path], Sequence[str]] | None = None) -> None:
        """Builds the states that a power loss could leave in the last program's run, and has each recovered.

        A power-loss trial cuts the power at its point, a trial of another fault after that fault, and a scenario at
        every point. For each state `recover(directory, promises)` is called, with what had been promised by then. For
        --depth 2, `restart(directory)` gives a command that recovers the store and exits.

        The program's trace must rebuild its directory as that was when the program was killed, or the trial is
        inconclusive. So kill it before anything else touches the directory.
        """
        with self._in_crash_states():
            for schedule, result in PowerCuts(self._run, TargetSystem(self._run, recover, restart)).search().items():
                self._run.add_search(schedule, result)

    def strike_recovery(self, recover: Recover, restart: Callable[[Path], Sequence[str]]) -> None:
        """With --depth 2, strikes the recovery of what the last program has left. Otherwise it does nothing.

        It runs `restart(directory)` with each further fault, and calls `recover` for what that leaves, as `lose_power`
        does. Kill the program first.
        """
        with self._in_crash_states():
            strike_recovery(self._run, lambda: TargetSystem(self._run, recover, restart))

    def damage_files(self, read_back: Callable[[Path], bool]) -> None:
        """Does each damage of a `corrupt` trial to a copy of what the last program has left. Kill that first.

        `read_back(directory)` opens the store there. It returns True for the right data, and False if the store
        refuses loudly. For anything else it raises Violation.
        """
        with self._in_crash_states():
            try_damages(self._run, read_back)

    @contextmanager
    def _in_crash_states(self) -> Iterator[None]:
        if self._run.is_concluded:
            raise UsageError("the trial has its verdict already. Judge crash states in the test, not in a teardown.")
        self._is_in_a_crash_state = True
        try:
            yield
        finally:
            self._is_in_a_crash_state = False

    @contextmanager
    def recovering(self, directory: Path) -> Iterator[None]:
        """Wraps a recovery of `directory` and times it. The report shows the trial's longest recovery.

        Under `repro`, the damaged directory is first copied for the user. Inside `lose_power` this does nothing.
        """
        if self._is_in_a_crash_state:
            yield
            return
        self._run.note_what_is_left()
        self._run.keep(directory)
        started = time.monotonic()
        yield
        figures = self._run.figures
        figures.recovery_s = max(figures.recovery_s or 0, round(time.monotonic() - started, 4))

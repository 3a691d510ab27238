"""What a case script is given: directories, a fault to inject, and a way to start programs."""

import itertools
import os
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec

from chaoskit.core import evidence
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.naming import Naming
from chaoskit.core.op import Kind
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Crash, Trial, Usage
from chaoskit.core.rule import Rule
from chaoskit.core.timeline import printable
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.oracle import ledger_file
from chaoskit.oracle.ledger import Ledger
from chaoskit.sweep.case_crashes import CaseCrashes, Recover
from chaoskit.sweep.case_trials import Proceedings
from chaoskit.sweep.crashes import Result
from chaoskit.sweep.program import Program, Recording
from chaoskit.sweep.target import catalogue, load_target
from chaoskit.sweep.trial import require_memory
from chaoskit.system import disk
from chaoskit.system.scratch import Scratch

_RESTART_S = 60.0
_PORTS_AT_ONCE = 32


class Orders(msgspec.Struct):
    """What the process that plans a run tells those that run its cases."""

    request: RunRequest
    ids: list[str] = []
    temporary_names: list[str] = []
    deadline: float | None = None  # in seconds since the epoch
    keep: str | None = None  # where `repro` wants the damaged directory
    crashes: list[Crash] = []  # the one state that it wants judged
    stacks: bool = False


class Case:
    """A trial. The script raises Violation or Inconclusive, or else it passes if its fault has fired.

    All the trials of power-loss come from one recording, so they are one case.
    """

    def __init__(self, scratch: Scratch, subject: Sequence[Rule] | str, orders: Orders) -> None:
        """`subject` is the rules of its trials, or the id of its scenario."""
        self._scratch, self._orders, self._usage = scratch, orders, scratch.meter()
        self._rules, self._scenario = ([], subject) if isinstance(subject, str) else (subject, "")
        self._keep = Path(orders.keep) if orders.keep else None
        self._resources = ExitStack()
        self._directories = self._phases_at = self._phases_end = 0
        self._recordings: list[Recording] = []
        self._events: dict[Recording, list[tuple[int, str]]] = {}
        self._promises: list[tuple[int, Hashable]] = []
        self._crashed: dict[Rule | str, Result] = {}
        self._is_crashing = False
        self._port_turns = itertools.cycle(range(_PORTS_AT_ONCE))
        self._figures = Trial(id="", fault=None, phase=None, fired=False, verdict="pass")
        self.target = load_target(orders.request)
        self.mutant, self.seed = orders.request.mutant, orders.request.seed
        self.full_size = orders.request.profile == "nightly"

    @property
    def fault(self) -> str:
        """The fault to inject, such as `enospc`."""
        return str(self._rules[0].fault) if self._rules else ""

    @property
    def point(self) -> str:
        """Where to inject it: the name of a phase, or `OP:PATH#N`."""
        return (self._rules[0].phase or str(self._rules[0].point)) if self._rules else ""

    def new_directory(self) -> Path:
        """An empty directory that is removed with the trial."""
        self._directories += 1
        (directory := self._scratch.root / f"data-{self._directories}").mkdir()
        return directory

    def program(self, command: Sequence[str], directory: Path, *, reads: bool = False) -> Program:
        """A recorded program that is not started yet, so that rules can be armed first.

        Seeing opens, reads and locks is slow, so it is done only with `reads`, or if the trial's point needs it.
        """
        reads |= not (self._rules or self._scenario) or any(rule.needs_reads for rule in self._rules)
        self._recordings.append(self._resources.enter_context(self._recording(command, directory, reads)))
        return Program(self._recordings[-1], self.target.phases)

    @contextmanager
    def unwatched(self, command: Sequence[str], directory: Path) -> Iterator[Program]:
        """A started program that runs at full speed, takes no rule, and is killed when the block ends."""
        with Recording(self._scratch, command, directory, (Tree(), {}), os.environ, interposer=None) as recording:
            recording.start()
            yield Program(recording, ())

    def free_port(self) -> int:
        """On loopback. The next one is free too."""
        return self._scratch.next_port((self, next(self._port_turns)))

    def phases_begin(self) -> None:
        """Phases count from here in the last program, as do those of a rule that is armed now."""
        self._phases_at = len(self._recordings[-1].trace().ops)

    def phases_end(self) -> None:
        self._phases_end = len(self._recordings[-1].trace().ops)

    def measure(self, latencies_ms: Sequence[float] = (), /, **figures: float) -> None:
        """Puts figures in the report, and latencies that it plots."""
        self._figures.measures |= figures
        self._figures.latencies_ms += latencies_ms

    def keep_history(self, ledger: Ledger, found: Iterable[tuple[str, str]]) -> None:
        """Saves it in the report, from where `chaoskit judge` judges it again."""
        self._figures.evidence["history"] = evidence.pack(ledger_file.encode(ledger, found))

    def _recording(self, command: Sequence[str], directory: Path, reads: bool) -> Recording:
        initial, stacks = disk.load(directory), self._orders.stacks
        return Recording(
            self._scratch,
            command,
            directory,
            initial,
            os.environ,
            reads=reads,
            stacks=stacks,
            interposer=self._orders.request.interposer,
        )

    def note(self, event: str) -> None:
        """Adds something that the case has done or seen to the timeline of a finding."""
        latest = self._recordings[-1]
        text = printable(event.replace(f"{latest.directory}/", ""))
        self._events.setdefault(latest, []).append((len(latest.trace().ops), text))

    def promised(self, promise: Hashable) -> None:
        """Call this when the client has read an acknowledgement. It is dated to the program's last output."""
        ops = self._recordings[-1].trace().ops if self._recordings else []
        told = (at for at in reversed(range(len(ops))) if ops[at].kind in (Kind.SEND, Kind.PRINT))
        self._promises.append((next(told, -1), promise))

    def lose_power(self, recover: Recover, restart: Callable[[Path], Sequence[str]] | None = None) -> None:
        """Cuts the last program's power: at the trial's point for power-loss, and otherwise after its fault.

        For each state `recover(directory, promises)` is called, with what had been promised by then. For
        --depth 2, `restart(directory)` gives a command that recovers the store and exits.
        """

        def record(directory: Path) -> Trace:
            assert restart
            with self._recording(restart(directory), directory, reads=False) as recording:
                recording.family.start()
                recording.family.wait(lambda: False, _RESTART_S)
                return recording.trace()

        latest, orders, rule = self._recordings[-1], self._orders, self._rules[0] if self._rules else self._scenario
        latest.family.kill()
        naming = Naming([], orders.temporary_names)
        crashes = CaseCrashes(
            orders.request,
            naming,
            latest.trace(),
            self._promises,
            recover,
            restart and record,
            self.new_directory(),
            self.target.models,
        )
        self._is_crashing = True
        if orders.crashes:
            self._crashed[rule], tree = crashes.recorded_state(orders.crashes)
            crashes.build(tree)
            self._preserve(crashes.directory)
        elif isinstance(rule, str):
            self._crashed[rule] = crashes.everywhere()
        elif rule.fault.name == "power-loss":
            self._crashed |= crashes.at_points(self._rules, self._phases_at).items()
        else:
            self._crashed[rule] = crashes.after_fault(rule)
        if self._keep and not orders.crashes and (findings := self._crashed.get(rule, Result()).findings):
            crashes.build(crashes.recorded_state(findings[0].crashes)[1])
            self._preserve(crashes.directory)
        self._is_crashing = False

    @contextmanager
    def recovering(self, directory: Path) -> Iterator[None]:
        """Times a recovery for the report, which shows the longest. `repro` keeps the directory as it is now."""
        if not self._is_crashing:
            self._preserve(directory)
        started = time.monotonic()
        yield
        if not self._is_crashing:
            self._figures.recovery_s = max(self._figures.recovery_s or 0, round(time.monotonic() - started, 4))

    def _preserve(self, directory: Path) -> None:
        if self._keep:
            disk.copy(directory, self._keep)

    def _conclude(self, outcome: Violation | Inconclusive | None) -> list[Trial]:
        if self._keep and self._recordings and not self._keep.exists():
            self._preserve(self._recordings[-1].directory)
        for recording in self._recordings:
            recording.family.kill()
        subjects: Sequence[Rule | str] = self._rules or [self._scenario]
        proceedings = Proceedings(self._recordings, self._events, outcome, bool(self._keep), self._phases_at)
        trials = [proceedings.trial(subject, self._crashed.get(subject)) for subject in subjects]
        usage, figures = self._usage(), self._figures
        for trial in trials:
            trial.usage = Usage(
                round(usage.wall_s / len(trials), 4), round(usage.cpu_s / len(trials), 4), usage.peak_bytes
            )
            trial.recovery_s, trial.measures, trial.latencies_ms = (
                figures.recovery_s,
                figures.measures,
                figures.latencies_ms,
            )
            trial.invariant = catalogue().SCENARIOS.get(trial.id, "")
            trial.diagnostic = trial.id.startswith("load:") and not self.full_size
            require_memory(trial, self._orders.request)
            trial.evidence = dict(figures.evidence)
        if self._recordings and (failed := [trial for trial in trials if trial.verdict != "pass"]):
            log = b"".join(recording.errors() for recording in self._recordings)
            failed[0].evidence |= evidence.of_run(self._recordings[-1].trace(), log)
        return trials

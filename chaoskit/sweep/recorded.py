"""The runner of `pytest --chaos`. Its program is a test, which has run already and is not run again.

So every state is built from that one recording, for a kill as for a power loss. A test acknowledges nothing. The ends
of its statements take the place of acknowledgements, as the moments at which its files are as it means them to be.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec.structs import replace as replace_fields

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.content import Content
from chaoskit.core.default_model import DEFAULT_MODEL
from chaoskit.core.errors import Inconclusive, NotApplicable, StartAgain, Violation
from chaoskit.core.fault import KILL, POWER_LOSS
from chaoskit.core.history import Ack, Acknowledged, History
from chaoskit.core.ignoring import is_ignored
from chaoskit.core.naming import Naming
from chaoskit.core.notices import Notices
from chaoskit.core.op import CHANGES_CONTENT, CHANGES_NAMES, TWO_NAMES, Kind
from chaoskit.core.pattern import some_paths
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import Chart, Finding, Trial
from chaoskit.core.rule import Point, locate
from chaoskit.core.run import Observation, Run, State
from chaoskit.core.schedule import Schedule
from chaoskit.core.timeline import quoted
from chaoskit.core.trace import Trace
from chaoskit.crash.aim import Aim
from chaoskit.oracle.advice import engine_of, warning_if_managed
from chaoskit.oracle.observed import ObserveOracle
from chaoskit.oracle.protocol import ACCEPTED, Outcome
from chaoskit.oracle.saves import Saves, saves_of, settled_among
from chaoskit.oracle.versions import SavedVersionOracle
from chaoskit.sweep.execute import Executor
from chaoskit.sweep.expectations import Expectations
from chaoskit.sweep.explain import RealFault
from chaoskit.sweep.floor import Ranking
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.originals import Originals
from chaoskit.sweep.pipeline import Deliver
from chaoskit.sweep.plan import Plan, PointPlan, ops_done_at_kill
from chaoskit.sweep.pool import Pool
from chaoskit.sweep.power_cuts import PowerCuts
from chaoskit.sweep.progress import Progress
from chaoskit.sweep.recoveries import Recoveries
from chaoskit.sweep.search import CrashSearch
from chaoskit.sweep.verdict import Attempt, conclude
from chaoskit.sweep.verify import VerifiedRun, verify
from chaoskit.system.protocol import System
from chaoskit.system.readers import Readers

RAISED = "raises "  # What `observe` prints begins with this if it has raised.
_IN_THE_BACKGROUND = (
    "another thread or process writes while the test goes on. The end of each statement is taken for a good state, "
    "although it may fall in the middle of a save."
)
_CONCURRENT = "a sync has run beside other work. A race with a slow sync shows only under `chaoskit.Check`."


@dataclass(frozen=True)
class Recorded:
    trace: Trace
    statement_ends: Sequence[int]  # Each is the index of a statement's last operation.
    unsure_ends: Sequence[int]  # At these of them, another thread may be in the middle of a save.
    directory: Path  # The test has run here.
    site_of: Callable[[int], str]  # This says where in the code the operation at an index was made.


def require_saves(trace: Trace, ignore_patterns: Sequence[str]) -> None:
    """Raises NotApplicable unless a crash could harm some file that is there at the end, and is no mere lock file."""
    changed = {op.node for op in trace.ops if op.is_point and op.changes and op.kind in CHANGES_CONTENT | CHANGES_NAMES}
    if not changed:
        writes = any(op.changes and op.kind is Kind.CREATE for op in trace.ops)
        raise NotApplicable("it writes only its input" if writes else "it writes nothing in tmp_path")
    held_something = {op.node for op in trace.ops if op.changes and (op.kind in CHANGES_CONTENT or op.replaced)}
    kept = (
        node
        for path, file in trace.final.files().items()
        if (node := trace.final.node_at(path)) in held_something or not isinstance(file, Content)
        if not is_ignored(path, ignore_patterns)
    )
    if changed.isdisjoint(kept):
        raise NotApplicable("it keeps nothing that it has saved")


class RecordedRunner:
    """This is a Runner: see pipeline.py for what its public methods promise. The system only recovers states."""

    def __init__(self, system: System, recorded: Recorded, beyond_the_floor_s: float) -> None:
        self._beyond_the_floor_s = beyond_the_floor_s
        self._system = system
        self._recorded = recorded
        self._naming = Naming([recorded.trace.ops])

    @property
    def request(self) -> CheckRequest:
        return self._system.request

    @property
    def notices(self) -> Notices:
        return self._system.notices

    def start_again(self, reason: StartAgain) -> None:
        raise Inconclusive("`observe` changes a file outside the directory that it is given, and was stopped.")

    def prepare(self, budget: Budget) -> None:
        system, trace = self._system, self._recorded.trace
        system.timeouts.budget = budget
        system.adapt_to(trace)
        self.notices.warn(*trace.notes(Kind.CAVEAT), *([_CONCURRENT] if trace.indexes_of(Kind.CONCURRENT) else []))
        self.notices.note_ignored(op.path for op in trace.ops if op.changes)
        ends = settled_among(trace, self._recorded.statement_ends)
        readers = Readers(trace, self.notices.ignore_patterns, system.home, system.timeouts.require_time)
        if self.request.observe is None:
            self._judge_by_files(ends, readers)
        else:
            self._judge_by_observe(ends, readers)

    def _saves_at(self, ends: Sequence[int], readers: Readers) -> Saves:
        """`saves_of` takes acknowledgements for good states only if there are over two, so the end is given thrice."""
        trace = self._recorded.trace
        return saves_of(trace, [*ends, *[len(trace.ops)] * 3], readers)

    def _judge_by_files(self, ends: Sequence[int], readers: Readers) -> None:
        sure_ends = sorted(set(ends).difference(self._recorded.unsure_ends))
        saves = self._saves_at(sure_ends, readers)
        self.notices.warn(*self._given_up(sure_ends), *readers.warnings, *self._engines(readers))
        self._run = self._acknowledged_at([save.position for each in saves.versions.values() for save in each[1:]])
        positions = self._run.history.acknowledged_at
        self._after_kill = Judge(self._system, SavedVersionOracle(saves, readers, positions, allows_older=False))
        self._after_power_loss = Judge(self._system, SavedVersionOracle(saves, readers, positions, allows_older=True))

    def _judge_by_observe(self, ends: Sequence[int], readers: Readers) -> None:
        """The unsure ends are kept, since `observe` would have nothing else to go by."""
        if self._recorded.unsure_ends:
            self.notices.warn(_IN_THE_BACKGROUND)
        saves = self._saves_at(ends, readers)
        self._run = self._acknowledged_at(ends)
        self._learn_observe(SavedVersionOracle(saves, readers, self._run.history.acknowledged_at, allows_older=True))

    def _given_up(self, ends: Sequence[int]) -> list[str]:
        """Names the files that the test has had between two statements, and does not keep."""
        trace, made_at, gone = self._recorded.trace, dict[int, int](), []
        for index, op in enumerate(trace.ops):
            if op.changes and op.kind is Kind.WRITE:
                made_at.setdefault(op.node, index)
            elif op.changes and op.kind is Kind.UNLINK and op.node in made_at and not trace.final.node_at(op.path):
                has_lasted = bisect_left(ends, made_at[op.node]) < bisect_left(ends, index)
                gone += [op.path] if has_lasted and not engine_of(op.path, trace) else []
        text = f"not judged, since the test does not keep it: {some_paths(list(dict.fromkeys(gone)))}."
        return [f"{text} To test that its data is safe elsewhere first, give `observe`."] if gone else []

    def _engines(self, readers: Readers) -> list[str]:
        trace = self._recorded.trace
        unread = (path for path in readers.files(trace.final) if path not in readers.databases)
        return [warning for path in unread if (warning := warning_if_managed(path, trace))][:1]

    def _acknowledged_at(self, positions: Sequence[int]) -> VerifiedRun:
        trace = self._recorded.trace
        last = len(trace.ops) - 1
        ordered = sorted({min(position, last) for position in (*positions, last)})
        acks = tuple(Acknowledged(position, Ack(str(number))) for number, position in enumerate(ordered))
        # The whole trace was compared with the directory when the test ended. This one may lack its last removals.
        return verify(Run(trace, History(acknowledged=acks)), trace.final)

    def _learn_observe(self, files: SavedVersionOracle) -> None:
        system, run = self._system, self._run
        recoveries = Recoveries(Originals(self.request, run.trace), output_counts=True)
        with system.timeouts.learning():
            first = system.recover(run.initial_state())
            last, again = (system.recover(run.final_state(), watch=watch) for watch in (False, True))
        self._require_sound(last, again)
        expectations = Expectations(run, recoveries, first, last)
        assert first.checker and last.checker
        counts = range(len(run.history.acks), 0, -1)
        if all(expectations.output(system, count) == first.checker.output for count in counts):
            raise Inconclusive(f"`observe` always gives {quoted(last.checker.output)}. Make it return what is stored.")
        self._after_kill = Judge(system, ObserveOracle(run.history.acks, durable=True), recoveries, expectations)
        replaced = _only_replaced(run.trace)

        def unless_it_hides_damage(_: Judge, state: State) -> Outcome:
            """A program may take a damaged file for an empty store, which looks like its first version."""
            damaged = replaced.intersection(state.tree.files()) - files.sound_paths(state.tree)
            return self._after_kill.judge(state) if damaged else ACCEPTED

        oracle = ObserveOracle(run.history.acks, durable=False)
        self._after_power_loss = Judge(
            system, oracle, recoveries, expectations, further_tests=(unless_it_hides_damage,)
        )

    def _require_sound(self, last: Observation, watched: Observation) -> None:
        assert last.checker and watched.checker and watched.footprint
        if last.checker.status != 0:
            raise Inconclusive(f"on what the test has left, {last.checker.describe_without_fault('`observe`')}")
        if last.checker.output.startswith(RAISED.encode()):
            raise Inconclusive(f"on what the test has left, `observe` {last.checker.output.decode().strip()}")
        if last.checker.output != watched.checker.output:
            raise Inconclusive("`observe` gives something else each time. Leave out what depends on the present time.")
        if any(Path(path).is_relative_to(self._recorded.directory) for path in watched.footprint.outside):
            raise Inconclusive(
                "`observe` reads the test's own tmp_path, which no crash has touched. The data may hold that path. "
                "Make it read only the directory that it is given."
            )
        if not watched.footprint.paths:
            left = some_paths(list(self._run.trace.final.files()))
            raise Inconclusive(
                "`observe` reads no file in the directory that it is given, so it proves nothing. That directory is a "
                f"copy of the whole tmp_path, where the test has left {left}."
            )

    def plan(self) -> Plan:
        ops, history = self._run.trace.ops, self._run.history
        model = self.request.model or DEFAULT_MODEL
        self._aim = Aim(self._run.trace, history.acknowledged_at, model, self._naming.pattern)
        points = PointPlan([ops], [KILL, POWER_LOSS], self._naming, self._aim)
        self._indexes = points.indexes
        self._floor = Ranking(ops, self._aim, points.indexes).floor
        return Plan(points.schedules, floor=self._floor, left_out=points.left_out)

    def replan(self) -> None:
        """There is no further run to plan by."""

    def execute(self, schedules: Sequence[Schedule], budget: Budget, progress: Progress, deliver: Deliver) -> None:
        def take(attempt: Attempt) -> None:
            deliver(conclude(attempt, self.request))

        model = self.request.model or DEFAULT_MODEL
        search = CrashSearch(self._after_power_loss, self.request, [model], self._naming, self._run.run)
        executor = Executor(self._system, self._run, self._aim, search, None)
        indexes = {each: self._indexes[each] for each in schedules if each.ends_in_a_power_cut}
        power_cuts = PowerCuts(executor, Pool([self._system]), indexes, self._floor.keys(), budget, progress)
        power_cuts.search.try_floor()
        kills = [each for each in schedules if each not in indexes]
        with suppress(BudgetSpent):
            for schedule in (each for each in kills if each in self._floor):
                budget.require_time()
                take(self._kill(schedule))
            end = time.monotonic() + self._beyond_the_floor_s
            for schedule in (each for each in kills if each not in self._floor and time.monotonic() < end):
                budget.require_time()
                take(self._kill(schedule))
            power_cuts.search.try_the_rest(max(end, time.monotonic() + self._beyond_the_floor_s / 2))
        power_cuts.deliver(take)

    def _kill(self, schedule: Schedule) -> Attempt:
        done = ops_done_at_kill(self._run.trace.ops, self._indexes[schedule], schedule.rule.fault)
        attempt = Attempt(schedule=schedule, fired=True, derived=True)
        outcome = self._after_kill.judge(self._run.state_after(done))
        if not isinstance(outcome, Violation):
            return replace(attempt, outcome=outcome)
        killed = RealFault(self._run.up_to(done).run, schedule.rule, self._after_kill, self._naming, self._run.run)
        first, *more = (
            replace_fields(finding, blamed=finding.blamed or str(schedule.rule.point))
            for finding in killed.findings_for(outcome)
        )
        return replace(attempt, outcome=first, more_findings=more)

    def doubts(self, trials: Sequence[Trial], budget: Budget) -> list[str]:
        """`prepare` has tested the checker."""
        return []

    def chart(self, trials: Sequence[Trial]) -> Chart | None:
        return None

    def call_site(self, trial: Trial, finding: Finding, budget: Budget) -> str:
        index = locate([Point.parse(finding.blamed)], self._run.trace.ops)
        return "" if index is None else self._recorded.site_of(index)


def _only_replaced(trace: Trace) -> set[str]:
    """These files get all their versions by a rename or a link, and are never written under their name."""
    written = {op.path for op in trace.ops if op.is_point and op.kind in CHANGES_CONTENT}
    return {op.path for op in trace.ops if op.kind in TWO_NAMES} - written

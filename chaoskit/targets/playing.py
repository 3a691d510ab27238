"""Plays the acts of a round on the real store, life after life, and judges each recovery by the history of its calls.

A kill or a stop leaves the page cache as it is, so the traces of the lives since the last power cut are joined. While
a round is explored, the power is also cut, on copies, at some points of every life.
"""

import itertools
import random
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from chaoskit.core.budget import Budget
from chaoskit.core.calls import Recovered
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.fault import Fault, OnDisk
from chaoskit.core.naming import Naming
from chaoskit.core.op import Op
from chaoskit.core.result import Finding, Model
from chaoskit.core.rule import Rule
from chaoskit.core.run import Run
from chaoskit.core.story import Act, Calls, Ending, Restart
from chaoskit.core.trace import joined
from chaoskit.core.tree import Tree
from chaoskit.crash.aim import Aim
from chaoskit.crash.choices import any_choice
from chaoskit.crash.explore import CrashState
from chaoskit.crash.moments import BEFORE_FIRST_POINT, Moment, point_before, unsynced_at
from chaoskit.oracle.key_values import KeyValueOracle, first_violation
from chaoskit.sweep.explain_crash import Explaining
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.search import CrashSearch, points_from
from chaoskit.sweep.search_run import Scope
from chaoskit.sweep.verify import VerifiedRun, verify
from chaoskit.system import disk
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.catalogue import StoreAccess, catalogue
from chaoskit.targets.life import Life
from chaoskit.targets.loader import load_target
from chaoskit.targets.system import EntriesSystem
from chaoskit.workload.call_log import CallLog

# Besides those that the life itself names, the power is cut at so many points of each. A store that is recovered
# without starting a process gets the larger number.
_POINTS_IN_A_LIFE = 3
_POINTS_IF_QUICK = 6
_MAX_POINTS_AIMED_AT = 8
# A call beside a held one gets this long to end. A replay is more patient, since it is not to depend on timing.
_PATIENCE_S = 0.03
_PATIENCE_IN_A_REPLAY_S = 0.1


@dataclass(frozen=True)
class Stage:
    """All that the plays of one round have in common."""

    case_run: CaseRun
    access: StoreAccess
    model_name: str
    budget: Budget


class Failure(Exception):
    """The store has broken a promise."""

    def __init__(
        self,
        violation: Violation,
        acts: Sequence[Act],
        story: Sequence[str],
        files: Tree,
        explain: Callable[[], Finding | None] = lambda: None,
    ) -> None:
        """`acts` lead to it directly. `files` are what the last recovery has found. `explain` seeks a missing sync."""
        super().__init__(str(violation))
        self.violation = violation
        self.acts = acts
        self.story = story
        self.files = files
        self.explain = explain


class _Found(BaseException):
    """Ends a search at its first failing state."""

    def __init__(self, moment: Moment, violation: Violation) -> None:
        self.moment = moment
        self.violation = violation


@dataclass
class Play:
    """One playing of some acts. With `exploring`, it also cuts the power at points that this chooses."""

    stage: Stage
    acts: Sequence[Act]
    exploring: random.Random | None = None
    figures: Counter[str] = field(default_factory=Counter)
    states: int = 0

    def __post_init__(self) -> None:
        self._case_run = self.stage.case_run
        self._log = CallLog()
        self._keys = {key for act in self.acts if isinstance(act, Calls) for call in act.calls for key, _ in call.keys}
        self._position = 0  # This counts the operations of all the lives that have ended.
        self._past: VerifiedRun | None = None  # These are the lives since the last power cut.
        self._has_lost_a_sync = False

    def run(self) -> None:
        """Raises Failure at the first broken promise."""
        directory = self._case_run.new_store()
        try:
            restarts = [index for index, act in enumerate(self.acts) if isinstance(act, Restart)]
            for begins_after, ends_at in itertools.pairwise([-1, *restarts]):
                self.stage.budget.require_time()
                files = self._live(directory, begins_after, ends_at)
            self._recover_at_last(directory, files)
        finally:
            disk.remove_with_copies(directory)
        self.figures["acknowledged"] = self._log.acknowledged_writes

    def _live(self, directory: Path, begins_after: int, ends_at: int) -> Tree:
        """Plays the acts between two restarts. Gives the files from which the next life starts."""
        restart = self.acts[ends_at]
        assert isinstance(restart, Restart)
        own_acts = self.acts[max(0, begins_after) : ends_at]
        looks = {kind for act in own_acts if act.fault for kind in Rule.parse(act.fault).looks}
        connection = self.stage.access.new_connection(directory)
        patience_s = _PATIENCE_S if self.exploring else _PATIENCE_IN_A_REPLAY_S
        with (
            self._case_run.new_recording(connection.command(), directory, looks) as recording,
            closing(Life(recording, self.stage.access, connection, self._log, self._position, patience_s)) as life,
        ):
            self._start(life, begins_after, recording.start.initial)
            last_act_began = self._position
            for self._log.act_index in range(begins_after + 1, ends_at):
                act = self.acts[self._log.act_index]
                assert isinstance(act, Calls)
                last_act_began = self._position + len(recording.trace().ops)
                life.make(act)
            life.end(restart.ending)
            self._case_run.require_unstopped(recording)
            trace, fired = recording.trace(), life.fired
        left = disk.load(directory, self._case_run.volumes)[0]
        self._require_right([*self.acts[:ends_at], Restart(Ending.STOPPED)], left, life, is_first=begins_after < 0)

        self._count(fired, restart)
        began, self._position = self._position, self._position + len(trace.ops)
        trace = joined(self._past.trace, trace) if self._past else trace
        origin = self._position - len(trace.ops)
        run = self._past = verify(Run(trace, self._log.history(origin)), left)
        if self.exploring:
            self._cut_power_at(run, self._sample(run, began - origin, [at - origin for at in life.telling_positions]))
        elif restart.cut_at:
            self._cut_power_at(run, _points_like(restart.cut_at, run, last_act_began - origin))
        self._log.act_index = ends_at
        self._log.remark(self._position - 1, str(restart.ending))
        return self._lose_power(run, directory, restart.loss_seed) if restart.ending is Ending.POWER_CUT else left

    def _start(self, life: Life, begins_after: int, files: Tree) -> None:
        is_first = begins_after < 0
        started = life.start("" if is_first else self.acts[begins_after].fault)
        if started and is_first and load_target(self._case_run.config.request).defines("setup"):
            self._log.there_from_the_start(started[1])
        story = self._log.story()
        if started:
            self._log.recovered(*started, self._keys)
        if started and (violation := first_violation(self._log.events)) and not is_first and not life.fired:
            raise Failure(violation, self._up_to_restart(begins_after), story, files)
        if life.objection and not is_first:
            violation = Violation("recovery-failed", f"after the restart: {life.objection.detail}")
            raise Failure(violation, self._up_to_restart(begins_after), story, files)

    def _up_to_restart(self, index: int) -> list[Act]:
        restart = self.acts[index]
        assert isinstance(restart, Restart)
        return [*self.acts[:index], Restart(restart.ending, restart.loss_seed, restart.cut_at)]

    def _require_right(self, acts: Sequence[Act], files: Tree, life: Life, *, is_first: bool) -> None:
        """Judges the reads of a life, and any call that has failed without a fault."""
        violation = first_violation(self._log.events)
        if not violation and life.objection:
            if life.objection.is_hang:
                violation = Violation("hang", life.objection.detail)
            elif is_first:
                raise Inconclusive(f"without any fault, the target fails: {life.objection.detail}")
            else:
                violation = Violation("recovery-failed", f"after the restart: {life.objection.detail}")
        if violation:
            raise Failure(violation, acts, self._log.story(), files)

    def _count(self, fired: Sequence[Fault], restart: Restart) -> None:
        self._has_lost_a_sync |= any(fault.on_disk is OnDisk.SYNC_LOST for fault in fired)
        is_killed_already = restart.ending is Ending.KILLED and any(fault.kills for fault in fired)
        self.figures["restarts"] += 1
        self.figures["faults"] += len(fired) + (0 if restart.ending is Ending.STOPPED or is_killed_already else 1)

    def _recover_at_last(self, directory: Path, files: Tree) -> None:
        violation: Violation | None
        try:
            violation = first_violation([*self._log.events, Recovered(self.stage.access.recover(directory))])
        except Violation as objection:
            violation = objection
        if violation:
            raise Failure(violation, self.acts, self._log.story(), files)

    def _lose_power(self, run: VerifiedRun, directory: Path, loss_seed: int) -> Tree:
        model = Model(self.stage.model_name, self._case_run.config.request.block_bytes, self._has_lost_a_sync)
        end = Moment(len(run.trace.ops))
        unsynced = unsynced_at(run.trace, model, end)
        lost = unsynced.with_consequences(any_choice(unsynced, loss_seed) if loss_seed else unsynced.changes)
        tree = run.crash_state(CrashState(end, unsynced, lost)).tree
        disk.remove_with_copies(directory)
        disk.build(tree, directory)
        self._past, self._has_lost_a_sync = None, False
        return tree

    def _sample(self, run: VerifiedRun, start: int, telling: Sequence[int]) -> set[int]:
        """Takes the points that the life has named, the most suspicious of the others, and as many by chance."""
        assert self.exploring
        ops = run.trace.ops
        chosen = {point_before(ops, min(position, len(ops) - 1)) for position in telling} - {BEFORE_FIRST_POINT}
        others = [index for index in points_from(run.trace, start) if index not in chosen]
        self.exploring.shuffle(others)
        is_quick = self._case_run.config.request.target in catalogue().QUICKLY_RECOVERED_TARGETS
        count = _POINTS_IF_QUICK if is_quick else _POINTS_IN_A_LIFE
        by_chance, others = others[: count // 2], others[count // 2 :]
        aim = Aim(run.trace, run.history.acknowledged_at, self.stage.model_name, str)
        others.sort(key=lambda index: (index not in aim.exposed_acks, aim.class_of(index).suspicion))
        return {*chosen, *by_chance, *others[: count - count // 2]}

    def _cut_power_at(self, run: VerifiedRun, indexes: set[int]) -> None:
        budget, config, loses_syncs = self.stage.budget, self._case_run.config, self._has_lost_a_sync

        def stop(moment: Moment, violation: Violation) -> None:
            raise _Found(moment, violation)

        def search_at(indexes: set[int], how: Explaining) -> Finding | None:
            judge = Judge(system, KeyValueOracle())
            search = CrashSearch(judge, config.request, [self.stage.model_name], Naming([], config.temporary_names))
            scope = Scope(indexes, config.request.states or 0, budget)
            try:
                result = search.as_one(
                    search.at_points(run, scope, failed_syncs_lose_data=loses_syncs, how=how), budget
                )
            finally:
                system.clear()
            self.states += result.coverage.checked
            if result.inconclusive_reason and not result.findings:
                raise Inconclusive(result.inconclusive_reason)
            return min(result.findings, key=lambda finding: not finding.shrunk, default=None)

        system = EntriesSystem(self._case_run, self.stage.access)
        try:
            search_at(indexes, Explaining(budget, on_found=stop))
        except _Found as found:
            point = point_before(run.trace.ops, found.moment.done - 1)
            done = self._position - len(run.trace.ops) + found.moment.done
            cut = Restart(Ending.POWER_CUT, cut_at=_sort_of(run.trace.ops[point]))

            def explain() -> Finding | None:
                with suppress(Inconclusive):
                    return search_at({point}, Explaining(budget))
                return None

            raise Failure(
                found.violation,
                [*self.acts[: max(self._log.last_act_begun_by(done), self._last_restart()) + 1], cut],
                [*self._log.story(done), f"-- {Ending.POWER_CUT} --"],
                system.last_tree,
                explain,
            ) from None

    def _last_restart(self) -> int:
        """Gives the index of the act with which the present life has begun."""
        played = enumerate(self.acts[: self._log.act_index + 1])
        return max((index for index, act in played if isinstance(act, Restart)), default=-1)


def _sort_of(op: Op) -> str:
    """Describes an operation in terms that still hold when the acts before it are left out."""
    return f"{op.kind}:{re.sub('[0-9A-F]*[0-9][0-9A-Fa-f]*', '*', op.path)}"


def _points_like(sort: str, run: VerifiedRun, start: int) -> set[int]:
    """Gives the points of that sort from `start` on, with the point before and the last, which need no name."""
    ops = run.trace.ops
    alike = [index for index in points_from(run.trace, start) if _sort_of(ops[index]) == sort]
    half = _MAX_POINTS_AIMED_AT // 2
    return {*alike[:half], *alike[-half:], point_before(ops, start - 1), point_before(ops, len(ops) - 1)} - {
        BEFORE_FIRST_POINT
    }

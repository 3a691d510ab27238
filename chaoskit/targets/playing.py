"""Plays the acts of a round on the real store, life after life, and judges each recovery by the history of its calls.

A kill or a stop leaves the page cache as it is, so the traces of the lives since the last power cut are joined. While
a round is explored, the power is also cut, on copies, at some points of every life.
"""

import itertools
import random
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from chaoskit.core.calls import Recovered
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.fault import OnDisk
from chaoskit.core.result import Finding, Model
from chaoskit.core.rule import Rule
from chaoskit.core.run import Run
from chaoskit.core.story import Act, Calls, Ending, Restart
from chaoskit.core.trace import Trace, joined
from chaoskit.core.tree import Tree
from chaoskit.crash.choices import any_choice
from chaoskit.crash.explore import CrashState
from chaoskit.crash.moments import Moment, unsynced_at
from chaoskit.oracle.key_values import first_violation, has_promised_nothing
from chaoskit.sweep.verify import VerifiedRun, verify
from chaoskit.system import disk
from chaoskit.targets.life import Life
from chaoskit.targets.loader import load_target
from chaoskit.targets.round_cuts import FailingState, IsExcused, RoundCuts
from chaoskit.targets.stage import Stage
from chaoskit.workload.call_log import CallLog

# A call beside a held one gets at least this long to end, since a store may gather writes on a timer. A replay is more
# patient, since it is not to depend on timing.
_PATIENCE_S = 0.03
_PATIENCE_IN_A_REPLAY_S = 0.1


@dataclass
class Failure(Exception):
    """The store has broken a promise."""

    violation: Violation
    acts: Sequence[Act]  # These lead to it directly.
    story: Sequence[str]
    files: Tree  # The last recovery has started from these.
    # Only a failure in a copy has this, which seeks the sync that is missing. The round itself can then go on.
    explain: Callable[[], Finding | None] | None = None


class _HalfMade(Exception):
    """The store does not open, after a crash that came before its first acknowledgement."""


class Play:
    def __init__(
        self,
        stage: Stage,
        acts: Sequence[Act],
        exploring: random.Random | None = None,
        is_excused: IsExcused = lambda violation: False,
    ) -> None:
        """`exploring` chooses further points at which to cut the power. `is_excused` lets a failure there pass."""
        self.figures = Counter[str]()
        self.states = 0
        self._stage = stage
        self._acts = acts
        self._exploring = exploring
        self._is_excused = is_excused
        self._case_run = stage.case_run
        self._log = CallLog(
            {key for act in acts if isinstance(act, Calls) for call in act.calls for key, _ in call.keys}
        )
        self._position = 0  # This counts the operations of all the lives that have ended.
        self._past: VerifiedRun | None = None  # These are the lives since the last power cut.
        self._has_lost_a_sync = False

    def run(self) -> None:
        """Raises Failure at the first broken promise."""
        directory = self._case_run.new_store()
        restarts = [index for index, act in enumerate(self._acts) if isinstance(act, Restart)]
        try:
            for begins_after, ends_at in itertools.pairwise([-1, *restarts]):
                self._stage.budget.require_time()
                files = self._live(directory, begins_after, ends_at)
            self._recover_at_last(directory, files)
        except _HalfMade:
            pass
        finally:
            disk.remove_with_copies(directory)
            self.figures.update(operations=self._log.call_count, acknowledged=self._log.acknowledged_writes)

    def _restart_at(self, index: int) -> Restart:
        restart = self._acts[index]
        assert isinstance(restart, Restart)
        return restart

    def _live(self, directory: Path, begins_after: int, ends_at: int) -> Tree:
        """Plays the acts between two restarts. Gives the files from which the next life starts."""
        restart = self._restart_at(ends_at)
        life, trace = self._serve(directory, begins_after, ends_at)
        left = disk.load(directory, self._case_run.volumes)[0]
        if violation := self._violation_in(life, is_first=begins_after < 0):
            raise Failure(violation, [*self._acts[:ends_at], Restart(Ending.STOPPED)], self._log.story(), left)
        self._count(life, restart)

        began, self._position = self._position, self._position + len(trace.ops)
        trace = joined(self._past.trace, trace) if self._past else trace
        origin = self._position - len(trace.ops)
        run = self._past = verify(Run(trace, self._log.history(origin)), left)
        cuts = RoundCuts(self._stage, run, self._has_lost_a_sync, self._is_excused)
        if self._exploring:
            telling = [position - origin for position in life.telling_positions]
            self._cut_power(cuts, cuts.sample(self._exploring, began - origin, telling), life, begins_after)
        elif restart.cut_at:
            self._cut_power(cuts, cuts.points_like(restart.cut_at, life.last_act_began - origin), life, begins_after)

        self._log.act_index = ends_at
        if restart.ending is Ending.POWER_CUT or not life.is_killed:
            self._log.remark(self._position - 1, str(restart.ending))
        return self._lose_power(run, directory, restart.loss_seed) if restart.ending is Ending.POWER_CUT else left

    def _serve(self, directory: Path, begins_after: int, ends_at: int) -> tuple[Life, Trace]:
        faults = [Rule.parse(act.fault) for act in self._acts[max(0, begins_after) : ends_at] if act.fault]
        looks = {kind for rule in faults for kind in rule.looks}
        connection = self._stage.access.new_connection(directory)
        patience_s = _PATIENCE_S if self._exploring else _PATIENCE_IN_A_REPLAY_S
        with (
            self._case_run.new_recording(connection.command(), directory, looks) as recording,
            closing(Life(self._stage, recording, connection, self._log, self._position, patience_s)) as life,
        ):
            try:
                self._start(life, begins_after, recording.start.initial)
                for index in range(begins_after + 1, ends_at):
                    act = self._acts[index]
                    assert isinstance(act, Calls)
                    self._log.act_index = index
                    life.make(act)
                life.end(self._restart_at(ends_at).ending)
            finally:
                self._case_run.require_unstopped(recording)
            return life, recording.trace()

    def _start(self, life: Life, begins_after: int, files: Tree) -> None:
        is_first = begins_after < 0
        started = life.start("" if is_first else self._acts[begins_after].fault)
        if started and is_first and load_target(self._case_run.config.request).defines("setup"):
            self._log.there_from_the_start(started[1])
        story = self._log.story()
        if started:
            self._log.recovered(*started)
        if is_first or life.fired:
            return
        if life.objection and has_promised_nothing(self._log.events):
            raise _HalfMade
        if violation := self._violation_in(life, is_first=False):
            restart = self._restart_at(begins_after)
            acts = [*self._acts[:begins_after], Restart(restart.ending, restart.loss_seed, restart.cut_at)]
            raise Failure(violation, acts, story, files)

    def _violation_in(self, life: Life, *, is_first: bool) -> Violation | None:
        """Judges all that has been read, and then whatever has failed without a fault."""
        violation = first_violation(self._log.events)
        if violation or not life.objection:
            return violation
        if life.objection.is_hang:
            return Violation("hang", life.objection.detail)
        if is_first:
            raise Inconclusive(f"without any fault, the target fails: {life.objection.detail}")
        return Violation("recovery-failed", f"after the restart: {life.objection.detail}")

    def _count(self, life: Life, restart: Restart) -> None:
        self._has_lost_a_sync |= any(fault.on_disk is OnDisk.SYNC_LOST for fault in life.fired)
        is_a_further_fault = restart.ending is Ending.POWER_CUT or (
            restart.ending is Ending.KILLED and not life.is_killed
        )
        self.figures.update(restarts=1, faults=len(life.fired) + (1 if is_a_further_fault else 0))

    def _recover_at_last(self, directory: Path, files: Tree) -> None:
        violation: Violation | None
        try:
            violation = first_violation([*self._log.events, Recovered(self._stage.recover(directory, goes_on=True))])
        except Violation as objection:
            violation = None if has_promised_nothing(self._log.events) else objection
        if violation:
            raise Failure(violation, self._acts, self._log.story(), files)

    def _lose_power(self, run: VerifiedRun, directory: Path, loss_seed: int) -> Tree:
        model = Model(self._stage.model_name, self._case_run.config.request.block_bytes, self._has_lost_a_sync)
        end = Moment(len(run.trace.ops))
        unsynced = unsynced_at(run.trace, model, end)
        lost = unsynced.with_consequences(any_choice(unsynced, loss_seed) if loss_seed else unsynced.changes)
        tree = run.crash_state(CrashState(end, unsynced, lost)).tree
        disk.remove_with_copies(directory)
        disk.build(tree, directory)
        self._past, self._has_lost_a_sync = None, False
        return tree

    def _cut_power(self, cuts: RoundCuts, indexes: set[int], life: Life, begins_after: int) -> None:
        try:
            cuts.try_at(indexes)
        except FailingState as state:
            done = self._position - len(cuts.run.trace.ops) + state.moment.done
            last_act = max(self._log.last_act_begun_by(done), begins_after)
            when = "" if done > life.up_at else ", while the store starts"
            raise Failure(
                state.violation,
                [*self._acts[: last_act + 1], Restart(Ending.POWER_CUT, cut_at=cuts.sort_at(state.moment))],
                [*self._log.story(done), f"-- {Ending.POWER_CUT}{when} --"],
                state.files,
                partial(cuts.explain, state.moment, state.violation.kind),
            ) from None
        finally:
            self.states += cuts.states

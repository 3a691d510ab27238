"""A target as the search stage sees it: the case script says how to recover a state, and how to restart the store."""

from collections.abc import Callable, Hashable, Sequence, Set
from pathlib import Path

from chaoskit.core.errors import Inconclusive
from chaoskit.core.op import Kind
from chaoskit.core.run import Observation, Run, State
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.core.tree import Tree
from chaoskit.system import disk
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.objections import OBJECTIONS, as_objection, require_plain_result
from chaoskit.workload.batch import BatchWorkload

Recover = Callable[[Path, Sequence[Hashable]], object]
Restart = Callable[[Path], Sequence[str]]
_RESTART_S = 60.0


class TargetSystem:
    """This is a Recovery: see system/protocol.py for what its methods promise."""

    def __init__(self, case_run: CaseRun, recover: Recover, restart: Restart | None) -> None:
        self._case_run = case_run
        self._recover = recover
        self._restart = restart
        self._directory = case_run.new_directory()

    def build(self, tree: Tree) -> Path:
        disk.remove_with_copies(self._directory)
        disk.build(tree, self._directory)
        return self._directory

    def recover(self, state: State, *, watch: bool = False) -> Observation:
        try:
            require_plain_result(self._recover(self.build(state.tree), state.history.promises))
        except OBJECTIONS as objection:
            return Observation(objection=as_objection(objection))
        return Observation()

    def record_recovery(self, state: State, schedule: Schedule = CLEAN, looks: Set[Kind] = frozenset()) -> Run:
        if not self._restart:
            raise Inconclusive("this case does not say how to restart the store, which --depth 2 needs.")
        self._case_run.config.budget().require_time()
        directory, workload = self.build(state.tree), BatchWorkload(linger_s=0)
        with self._case_run.new_recording(
            self._restart(directory), directory, schedule.looks.union(looks)
        ) as recording:
            for rule in schedule.armed_rules:
                recording.arm(rule)
            workload.start(recording)
            return workload.finish(recording, _RESTART_S)

    def current_files(self) -> Tree:
        return disk.scan(self._directory, self._case_run.volumes)[0]

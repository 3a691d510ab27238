"""A target as the search stage sees it: the case script says how to recover a state, and how to restart the store."""

from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.history import History
from chaoskit.core.run import Observation, Run, State
from chaoskit.core.tree import Tree
from chaoskit.system import disk
from chaoskit.targets.case_run import CaseRun

Recover = Callable[[Path, Sequence[Hashable]], None]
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
            self._recover(self.build(state.tree), state.history.promises)
        except (Violation, Inconclusive) as objection:
            return Observation(objection=objection.with_traceback(None))
        return Observation()

    def record_recovery(self, state: State) -> Run:
        if not self._restart:
            raise Inconclusive("this case does not say how to restart the store, which --depth 2 needs.")
        directory = self.build(state.tree)
        with self._case_run.new_recording(self._restart(directory), directory) as recording:
            processes = recording.processes
            processes.start()
            has_ended = processes.wait(lambda: processes.ended, _RESTART_S)
            processes.kill()
            return Run(recording.trace(), History(), timed_out=not has_ended, errors=recording.errors())

    def current_files(self) -> Tree:
        return disk.scan(self._directory, self._case_run.volumes)[0]

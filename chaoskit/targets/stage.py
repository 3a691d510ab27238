"""What all the plays of one round have in common: the store, and the time that they may take."""

from dataclasses import dataclass
from pathlib import Path

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.calls import Entries
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.run import Observation, State
from chaoskit.core.tree import Tree
from chaoskit.system import disk
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.catalogue import StoreAccess
from chaoskit.targets.system import TargetSystem

_START_S = 20.0


@dataclass(frozen=True)
class Stage:
    case_run: CaseRun
    access: StoreAccess
    model_name: str
    budget: Budget

    @property
    def start_timeout_s(self) -> float:
        """A store that has not come up in this time has failed, unless `require_uncut` then raises."""
        return min(_START_S, max(0, self.budget.until_cutoff_s))

    def require_uncut(self) -> None:
        """Raises BudgetSpent if what has just failed may only have been given too little time."""
        if self.budget.until_cutoff_s <= 0:
            raise BudgetSpent

    def recover(self, directory: Path, *, goes_on: bool) -> Entries:
        try:
            return self.access.recover(directory, self.start_timeout_s, goes_on=goes_on)
        except Violation:
            self.require_uncut()
            raise


class EntriesSystem(TargetSystem):
    """Recovers the crash states of a round, whose oracle is given the entries that the store then holds."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage.case_run, lambda directory, promises: None, None)
        self._stage = stage
        self.last_tree = Tree()

    def recover(self, state: State, *, watch: bool = False) -> Observation:
        self.last_tree = state.tree
        try:
            return Observation(entries=self._stage.recover(self.build(state.tree), goes_on=False))
        except (Violation, Inconclusive) as objection:
            return Observation(objection=objection.with_traceback(None))

    def clear(self) -> None:
        disk.remove_with_copies(self._directory)

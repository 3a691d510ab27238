"""What the judge stage asks of an oracle, and the outcome that it gets."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Protocol

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.history import History
from chaoskit.core.run import Death, Observation
from chaoskit.core.tree import Tree


@dataclass(frozen=True)
class Accepted:
    """A state was judged and found right. A trial needs this to pass: the mere lack of a violation is not enough."""

    remark: str = ""
    is_refusal: bool = False  # The store has said loudly that a damaged state can't be used.
    sequences: int = 0  # Its recovery was struck at so many points, and has survived that too.
    death: Death | None = None


ACCEPTED = Accepted()
REFUSED = Accepted(is_refusal=True)
Outcome = Accepted | Violation | Inconclusive


class Oracle(Protocol):
    """An oracle that subclasses this need define only `judge`."""

    sees_fault: bool = False  # Its checker is told which fault has left the state, and may decide by that.

    @property
    def knows_of_races(self) -> bool:
        """Says whether the program is known to do its work in another order each time."""
        return False

    def judge(self, observation: Observation, history: History) -> Outcome: ...

    def relevant_part(self, history: History) -> Hashable:
        """Gives the part of the history that `judge` depends on. States equal in files and in this are judged once."""
        return history.promises

    def lenient_histories(self, violation: Violation, history: History) -> Iterable[History]:
        """Gives other histories to recover a rejected state with. If it is right for any of them, it is accepted."""
        return ()

    def sound_paths(self, tree: Tree) -> set[str]:
        """Gives the files that are known to be good by themselves, so that no advice blames them."""
        return set()

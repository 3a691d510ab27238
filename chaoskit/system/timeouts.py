"""How long a system waits for its program and its checker. Without --timeout, it is learnt from the clean runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import Inconclusive

CLEAN_TIMEOUT_S = 300.0
_MIN_TIMEOUT_S = 10.0
_TIMES_THE_SLOWEST = 10
# If the budget cuts off a run that has had this share of its timeout, the run may well be hanging.
_SUSPICIOUS_SHARE = 0.3


class Timeouts:
    def __init__(self, given_s: float | None) -> None:
        self.budget = Budget()  # No wait lasts past this budget's cutoff.
        self._given_s = given_s
        self._slowest_s = 0.0
        self._is_learning = False

    @property
    def limit_s(self) -> float:
        return min(self._own_limit_s, self.budget.until_cutoff_s)

    @property
    def _own_limit_s(self) -> float:
        if self._given_s:
            return self._given_s
        return CLEAN_TIMEOUT_S if self._is_learning else self._learnt_limit_s

    @property
    def _learnt_limit_s(self) -> float:
        return max(_MIN_TIMEOUT_S, _TIMES_THE_SLOWEST * self._slowest_s)

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Within this block no fault is injected. So the limit is generous, and the times show what is normal."""
        self._is_learning = True
        try:
            yield
        finally:
            self._is_learning = False

    def require_time(self) -> None:
        if self.budget.until_cutoff_s <= 0:
            raise BudgetSpent

    def note(self, wall_s: float, *, timed_out: bool) -> None:
        """Call this after each wait. It raises if that was ended by the budget, so that it is not taken for a hang."""
        if timed_out and wall_s < self._own_limit_s and self.budget.until_cutoff_s <= 0:
            if not self._is_learning and wall_s > _SUSPICIOUS_SHARE * self._learnt_limit_s:
                raise Inconclusive("it may hang: it ran far longer than usual until the budget ended. Raise --budget.")
            raise BudgetSpent
        if self._is_learning:
            self._slowest_s = max(self._slowest_s, wall_s)
            self.budget.trial_s = self._slowest_s

"""The time that --budget gives a sweep. Every stage that starts a program, or that loops, asks it.

Nothing new starts once the budget is spent. What is running by then gets a little longer, and is then cut off.
"""

import math
import time

# What is running at the deadline may go on for this share of the budget, or for as long as one trial normally takes.
_GRACE = 0.1
# Once there is a finding, up to this share of the budget is kept for what completes it, such as its call site.
_MAX_RESERVED = 0.2


class BudgetSpent(BaseException):
    """The work was cut off. It says nothing about the program, so it is never cached or reported as an outcome.

    It is a BaseException so that no `except Exception` in a case script swallows it.
    """


class Budget:
    def __init__(self, total_s: float | None = None) -> None:
        """The clock starts now. Without `total_s` there is no limit."""
        self.total_s = math.inf if total_s is None else total_s
        self.trial_s = 0.0  # This is how long the slowest step without a fault has taken.
        self._started = time.monotonic()
        self._reserved_s = 0.0

    @property
    def is_limited(self) -> bool:
        return self.total_s < math.inf

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    @property
    def left_s(self) -> float:
        """New trials may start for this long."""
        return self.total_s - self._reserved_s - self.elapsed_s

    @property
    def is_spent(self) -> bool:
        return self.left_s <= 0

    @property
    def until_cutoff_s(self) -> float:
        """What has started may run for this long."""
        return self.total_s + max(_GRACE * self.total_s, self.trial_s) - self.elapsed_s

    def require_time(self) -> None:
        if self.is_spent:
            raise BudgetSpent

    def fits(self, duration_s: float) -> bool:
        """Says whether work of this length would end within the grace."""
        return self.elapsed_s + duration_s <= (1 + _GRACE) * self.total_s

    def reserve(self, duration_s: float) -> None:
        """Ends the trials earlier, to leave time for something that comes after them."""
        if self.is_limited:
            self._reserved_s = min(self._reserved_s + duration_s, _MAX_RESERVED * self.total_s)

    def release(self) -> None:
        """Gives back what was reserved, since the time for it has come."""
        self._reserved_s = 0.0

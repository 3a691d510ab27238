"""How long a system waits for its program and its checker. Without --timeout, it is learnt from the clean runs."""

from collections.abc import Iterator
from contextlib import contextmanager

CLEAN_TIMEOUT_S = 300.0
_MIN_TIMEOUT_S = 10.0
_TIMES_THE_SLOWEST = 10


class Timeouts:
    def __init__(self, given_s: float | None) -> None:
        self._given_s = given_s
        self._slowest_s = 0.0
        self._is_learning = False

    @property
    def limit_s(self) -> float:
        if self._given_s:
            return self._given_s
        if self._is_learning:
            return CLEAN_TIMEOUT_S
        return max(_MIN_TIMEOUT_S, _TIMES_THE_SLOWEST * self._slowest_s)

    @contextmanager
    def learning(self) -> Iterator[None]:
        """Within this block no fault is injected. So the limit is generous, and the times show what is normal."""
        self._is_learning = True
        try:
            yield
        finally:
            self._is_learning = False

    def note(self, wall_s: float) -> None:
        if self._is_learning:
            self._slowest_s = max(self._slowest_s, wall_s)

"""Shows the progress of the trial loop as a bar, which is drawn only on a terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from chaoskit.sweep.progress import Progress

if TYPE_CHECKING:
    from tqdm import tqdm


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield Progress()
        return
    # Importing tqdm takes as long as several trials, so a run without a terminal does without it.
    from tqdm import tqdm

    with tqdm(total=0, unit="trial", leave=False) as bar:
        yield _Bar(bar)


class _Bar(Progress):
    def __init__(self, bar: "tqdm[NoReturn]") -> None:
        self._bar = bar

    def expect(self, count: int) -> None:
        self._bar.total = (self._bar.total or 0) + count
        self._bar.refresh()

    def advance(self) -> None:
        self._bar.update()

"""Shows the progress of the trial loop as a bar, which is drawn only on a terminal."""

from typing import Self

from tqdm import tqdm

from chaoskit.sweep.progress import Progress


class Bar(Progress):
    def __init__(self) -> None:
        self._bar = tqdm(total=0, unit="trial", leave=False, disable=None)

    def expect(self, count: int) -> None:
        self._bar.total = (self._bar.total or 0) + count
        self._bar.refresh()

    def advance(self) -> None:
        self._bar.update()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

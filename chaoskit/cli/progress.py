"""Shows the progress of the trial loop on stderr: each kind of finding as it is found, and on a terminal a bar."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

import click

from chaoskit.cli import screen
from chaoskit.core.timeline import printable
from chaoskit.report.findings import title_of_kind
from chaoskit.sweep.progress import Progress

if TYPE_CHECKING:
    from tqdm import tqdm


def say(text: str) -> None:
    click.echo(screen.fitted(f"chaoskit: {printable(text)}"), err=True)


@contextmanager
def progress_bar(*, announces: bool = True) -> Iterator[Progress]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield _Lines(announces)
        return
    # Importing tqdm takes as long as several trials, so a run without a terminal does without it.
    from tqdm import tqdm

    with tqdm(total=0, unit="trial", leave=False) as bar:
        yield _Bar(bar, announces)


class _Lines(Progress):
    def __init__(self, announces: bool) -> None:
        self._announces = announces
        self._started = time.monotonic()
        self._announced: set[str] = set()

    def found(self, trial_id: str, kind: str, detail: str) -> None:
        if self._announces and kind not in self._announced:
            self._announced.add(kind)
            heading = f"found after {time.monotonic() - self._started:.1f} s: {title_of_kind(kind)}, at {trial_id}"
            text = printable("\n  ".join([f"chaoskit: {heading}", *detail.splitlines()[:2]]))
            self._write(screen.fitted(text, [trial_id]))

    def say(self, text: str) -> None:
        self._write(screen.fitted(f"chaoskit: {printable(text)}"))

    def _write(self, text: str) -> None:
        click.echo(text, err=True)


class _Bar(_Lines):
    def __init__(self, bar: "tqdm[NoReturn]", announces: bool) -> None:
        super().__init__(announces)
        self._bar = bar

    def expect(self, count: int) -> None:
        self._bar.total = (self._bar.total or 0) + count
        self._bar.refresh()

    def advance(self) -> None:
        self._bar.update()

    def _write(self, text: str) -> None:
        self._bar.write(text, file=sys.stderr)

"""`chaoskit.inject`, which applies one rule to a block of the caller's own code.

Nothing is recorded or judged, so this stands outside the pipeline.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chaoskit.core.errors import Inconclusive, UsageError
from chaoskit.core.fault import Need
from chaoskit.core.rule import Rule
from chaoskit.interpose.visit import injections

_REFUSALS = dict.fromkeys(
    (Need.OWN_PROCESS, Need.ATTENDANT, Need.CRASH_STATES, Need.FILES_AT_REST),
    "{fault} can't be done to the calling process. Use Check, or a case.",
)


def never_fired(rule: Rule, directory: Path) -> Inconclusive:
    return Inconclusive(
        f"{rule} never fired. Its path is relative to {directory}, and it counts from the block's start."
    )


@contextmanager
def inject(rule: str, directory: str | os.PathLike[str], *, seed: int = 0) -> Iterator[None]:
    """Applies `rule` to this process and those that it starts, for the files in `directory`, within the block.

    Raises Inconclusive at the end if the rule never fired. Blocks may nest, and each counts from its own start.
    """
    parsed = Rule.parse(rule)
    parsed.fault.require(_REFUSALS)
    directory = Path(directory).resolve()
    if not directory.is_dir():
        raise UsageError(f"{directory} is no directory.")
    with injections.armed(parsed, directory, seed) as count_firings:
        yield
        if not count_firings():
            raise never_fired(parsed, directory)

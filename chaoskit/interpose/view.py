"""How a process tree sees the machine: its mounts, its user, and the fence that keeps it from the user's files.

The supervisor sets all of this up before it starts the program: see view.h and admission.h in faults/supervisor/.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MAX_FURTHER_VOLUMES = 31


class Bind(NamedTuple):
    """A bind mount. An optional one is left out if either path is gone."""

    source: str
    target: str
    is_optional: bool = False


class User(NamedTuple):
    name: str
    home: str
    uid: int
    groups: Sequence[int]  # The first is the user's own.


class Volume(NamedTuple):
    """A further watched directory, at whose `path` a private copy is mounted."""

    path: str
    # Two volumes with the same number, other than 0, are one disk in reality. A rename between them is stopped, so
    # that they can be joined.
    kinship: int = 0


@dataclass(frozen=True)
class View:
    scratch: Path | None = None  # With this, a change outside it is stopped before it takes effect.
    protected: Sequence[str] = ()  # No file in these directories counts as temporary, even if they lie in /tmp.
    ignored: Sequence[str] = ()  # These are patterns of paths, as core/pattern.py has them.
    user: User | None = None
    binds: Sequence[Bind] = ()  # They are made in this order. Without any, no namespace is needed.
    volumes: Sequence[Volume] = ()
    directory: Path | None = None  # The binds put the directory under test at this path, if not at its own.

    def options(self) -> Iterator[str]:
        """Spells the view for the supervisor's command line."""
        if self.scratch:
            yield f"-S{self.scratch}"
        yield from (f"-P{path}" for path in self.protected)
        yield from (f"-I{pattern}" for pattern in self.ignored)
        for bind in self.binds:
            yield from (f"-b{bind.source}" if bind.is_optional else f"-B{bind.source}", f"-T{bind.target}")
        yield from (f"-V{volume.kinship} {volume.path}" for volume in self.volumes)
        if self.user:
            yield f"-U{self.user.uid} {' '.join(map(str, self.user.groups))}"

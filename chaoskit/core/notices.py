"""What a sweep has come upon that limits its verdict. A report prints all of it beside that verdict."""

from collections.abc import Iterable, Sequence

from chaoskit.core.ignoring import is_ignored
from chaoskit.core.op import Flag, Kind
from chaoskit.core.trace import Trace

_MAX_IGNORED_PATHS = 200


class Notices:
    """All the replicas of a system share one of these. Each notice is kept once."""

    def __init__(self, ignore_patterns: Sequence[str] = ()) -> None:
        self.ignore_patterns = ignore_patterns
        self.watched: list[str] = []  # These directories are watched besides the one under test.
        self.opened: dict[str, None] = {}  # The program or its checker has opened or run these files outside.
        self.inputs: dict[str, None] = {}  # It has opened these files in its directory, and left them as they were.
        self.has_seen_opens = False
        self._warnings: dict[str, None] = {}
        self._ignored: dict[str, None] = {}

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    @property
    def ignored(self) -> list[str]:
        return list(self._ignored)[:_MAX_IGNORED_PATHS]

    def warn(self, *warnings: str) -> None:
        self._warnings.update(dict.fromkeys(warnings))

    def take_from(self, trace: Trace) -> None:
        self.warn(*trace.notes(Kind.CAVEAT))
        if self.ignore_patterns and len(self._ignored) < _MAX_IGNORED_PATHS:
            inside = [op.path for op in trace.ops if op.flags & Flag.IGNORED and op.changes]
            outside = [path for path in trace.notes(Kind.OUTSIDE) if is_ignored(path, self.ignore_patterns)]
            self._ignored.update(dict.fromkeys([*inside, *outside]))

    def note_ignored(self, paths: Iterable[str]) -> None:
        self._ignored |= dict.fromkeys(path for path in paths if is_ignored(path, self.ignore_patterns))

    def take_opened_from(self, trace: Trace, scratch_root: str) -> None:
        """What the program has made itself, such as a library that it unpacks, is none of its code."""
        if opened := trace.notes(Kind.OPENED):
            self.has_seen_opens = True
            made = set(trace.notes(Kind.OUTSIDE))
            self.note_opened((path for path in opened if path.startswith("/") and path not in made), scratch_root)
            inside = (
                path for path in opened if not path.startswith("/") and not is_ignored(path, self.ignore_patterns)
            )
            self.inputs |= dict.fromkeys(path for path in inside if path not in trace.changed_paths)

    def note_opened(self, paths: Iterable[str], scratch_root: str) -> None:
        lasting = (path for path in paths if not path.startswith(f"{scratch_root}/"))
        self.opened |= dict.fromkeys(path for path in lasting if not is_ignored(path, self.ignore_patterns))

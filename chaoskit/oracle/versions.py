"""The oracle of `pytest --chaos`: each file that a test keeps holds a version that the test has saved, whatever the
other files hold. saves.py finds those versions.

A kill loses nothing, so after one a file must also be at its latest version, or at the next.
"""

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from operator import attrgetter

from chaoskit.core.content import Content
from chaoskit.core.errors import Violation
from chaoskit.core.history import History
from chaoskit.core.pattern import escape
from chaoskit.core.run import Observation
from chaoskit.core.tree import Tree
from chaoskit.oracle.files import describe
from chaoskit.oracle.protocol import ACCEPTED, Oracle, Outcome
from chaoskit.oracle.saves import File, Reading, Save, Saves, identity

_MAX_SHOWN = 4


class SavedVersionOracle(Oracle):
    def __init__(self, saves: Saves, reading: Reading, acknowledged_at: Sequence[int], *, allows_older: bool) -> None:
        """A version is complete at the first acknowledgement that does not come before its last operation."""
        self._versions = saves.versions
        self._reading = reading
        self._acknowledged_at = [-1, *acknowledged_at]
        self._allows_older = allows_older
        self._identities = {path: [identity(save.file) for save in each] for path, each in saves.versions.items()}

    def judge(self, observation: Observation, history: History) -> Outcome:
        assert observation.files is not None
        found, position = self._reading.files(observation.files), self._acknowledged_at[len(history.acknowledged)]
        damaged: list[str] = []
        partial: list[str] = []
        for path, versions in self._versions.items():
            number = bisect_right(versions, position, key=attrgetter("position")) - 1
            latest, identities = versions[number], self._identities[path]
            following = next((each for each in identities[number:] if each != identities[number]), identities[number])
            if identity(found.get(path)) in (*identities[0 if self._allows_older else number : number + 1], following):
                continue
            # A file that was not there before is a kind of its own, which a user may allow.
            is_new = identity(latest.file) in (identity(None), identity(Content()))
            (partial if is_new else damaged).append(_describe(path, found.get(path), versions))
        if damaged:
            return Violation("neither-old-nor-new", _first_of(damaged))
        return Violation("partial-file", _first_of(partial)) if partial else ACCEPTED

    def relevant_part(self, history: History) -> Hashable:
        return len(history.acknowledged)

    def sound_paths(self, tree: Tree) -> set[str]:
        found = self._reading.files(tree)
        return tree.files().keys() - {
            path for path, saved in self._identities.items() if identity(found.get(path)) not in saved
        }


def _describe(path: str, file: File | None, versions: Sequence[Save]) -> str:
    if any(identity(save.file) == identity(file) for save in versions):
        return f"{escape(path)} is {describe(file)}, although another version is due by then"
    saved = list(dict.fromkeys(describe(save.file) for save in versions if save.file is not None))
    now = f"{describe(file)} of other content" if describe(file) in saved else describe(file)
    shown = ", ".join([*saved[:_MAX_SHOWN], *(["..."] if len(saved) > _MAX_SHOWN else [])])
    return f"{escape(path)} is {now}, which the test never saved (saved: {shown})"


def _first_of(lines: list[str]) -> str:
    more = [f"and {len(lines) - _MAX_SHOWN} more"] if len(lines) > _MAX_SHOWN else []
    return "\n".join([*lines[:_MAX_SHOWN], *more])

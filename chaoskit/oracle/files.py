"""The oracle that needs no checker: the files are all as before, or all as after.

Before is the initial state, and after is what the clean run left. Only names and content count. A file that is in
neither of the two is taken to be temporary, and is ignored.
"""

from collections.abc import Hashable, Iterable

from chaoskit.core.content import Content
from chaoskit.core.errors import Violation
from chaoskit.core.history import History
from chaoskit.core.pattern import escape
from chaoskit.core.run import Observation
from chaoskit.core.tree import Tree, summary
from chaoskit.oracle.protocol import ACCEPTED, Oracle, Outcome

Files = dict[str, Content | str]
_MAX_SHOWN_FILES = 4


class FileOracle(Oracle):
    def __init__(self, before: Tree, after: Tree, *, per_file: bool, durable: bool) -> None:
        self._before = before.files()
        self._after = after.files()
        self._durable = durable
        # The clean run has made, changed or removed these paths.
        self.touched = _differing(self._before.keys() | self._after.keys(), self._before, self._after)
        self._atomic_groups = [[path] for path in self.touched] if per_file else [self.touched]

    def judge(self, observation: Observation, history: History) -> Outcome:
        assert observation.files is not None
        found = observation.files.files()
        if damaged := self._damaged_bystander(found):
            return Violation("neither-old-nor-new", self._describe_files([damaged], found))
        partial: list[str] = []
        for paths in self._atomic_groups:
            not_new = self._not_as_after(paths, found)
            if not not_new:
                continue
            not_old = _differing((path for path in paths if path in self._before), found, self._before)
            if not_old:
                return Violation("neither-old-nor-new", self._describe_files(sorted({*not_old, *not_new}), found))
            if self._durable and history.acknowledged:
                return Violation("lost-write", self._describe_files(not_new, found))
            partial += [path for path in not_new if path in found and path not in self._before]
        # This kind comes last, so that a user who allows it hides nothing worse.
        return Violation("partial-file", self._describe_files(partial, found)) if partial else ACCEPTED

    def relevant_part(self, history: History) -> Hashable:
        return bool(history.acknowledged)

    def _damaged_bystander(self, found: Files) -> str | None:
        """A file that the clean run left alone may grow, like an error log, but may lose nothing."""
        for path in _differing(self._before.keys() - self.touched, found, self._before):
            old, now = self._before[path], found.get(path)
            if not (isinstance(old, Content) and isinstance(now, Content) and now.starts_with(old)):
                return path
        return None

    def _not_as_after(self, paths: list[str], found: Files) -> list[str]:
        """Gives those of the paths that are not yet as the clean run left them.

        A file that the run removes may linger beside complete new ones. Removals count only if `paths` has no others.
        """
        made = [path for path in paths if path in self._after]
        return _differing(made or paths, found, self._after)

    def _describe_files(self, paths: list[str], found: Files) -> str:
        lines = [self._describe_file(path, found.get(path)) for path in paths[:_MAX_SHOWN_FILES]]
        if len(paths) > _MAX_SHOWN_FILES:
            lines.append(f"and {len(paths) - _MAX_SHOWN_FILES} more files")
        return "\n".join(lines)

    def _describe_file(self, path: str, file: Content | str | None) -> str:
        old, new = self._before.get(path), self._after.get(path)
        if summary(file) == summary(new):
            return f"{escape(path)} is {'as after' if new is not None else 'removed'}"
        if summary(file) == summary(old):
            return f"{escape(path)} is {'as before' if old is not None else 'missing'}"
        has_a_familiar_size = isinstance(file, Content) and any(
            isinstance(other, Content) and other.size == file.size for other in (old, new)
        )
        now = f"{_describe(file)} of other content" if has_a_familiar_size else _describe(file)
        return f"{escape(path)} is {now} (before: {_describe(old)}; after: {_describe(new)})"


def _describe(file: Content | str | None) -> str:
    if isinstance(file, Content):
        return f"{file.size} bytes" if file.size else "empty"
    return "missing" if file is None else f"a link to {escape(file)}"


def _differing(paths: Iterable[str], files: Files, others: Files) -> list[str]:
    return sorted(path for path in paths if summary(files.get(path)) != summary(others.get(path)))

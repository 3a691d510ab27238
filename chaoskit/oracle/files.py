"""The oracle that needs no checker: each file is as before the run, or as the run has saved it.

saves.py finds those versions in the recording that the states are built from. Files that are saved equally often must
also be at the same save: all as before, or all as after. Only names and content count. A file that is neither there at
the start nor at the end is taken to be temporary, and is ignored.
"""

import copy
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, Self

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.content import Content
from chaoskit.core.errors import Violation
from chaoskit.core.history import History
from chaoskit.core.pattern import escape
from chaoskit.core.run import Observation
from chaoskit.core.tree import Tree
from chaoskit.oracle.counterparts import Counterparts
from chaoskit.oracle.protocol import ACCEPTED, Oracle, Outcome
from chaoskit.oracle.saves import File, Files, Reading, Rows, Saves, identity

_MAX_SHOWN_FILES = 4


class _Group(NamedTuple):
    """Files that are saved `saves` times each, in one step. Each path has the number of its version before that."""

    saves: int
    starts: dict[str, int]


class FileOracle(Oracle):
    def __init__(self, saves: Saves, reading: Reading, *, is_alone: Callable[[str], bool], durable: bool) -> None:
        """`is_alone` says which files need not keep step with others."""
        self._saves = saves
        self._versions = saves.versions
        self._reading = reading
        self._durable = durable
        self._counterparts = Counterparts()
        # For each file, this gives the numbers of the versions that have some content.
        self._numbers: dict[str, dict[Hashable, list[int]]] = {}
        for path, versions in saves.versions.items():
            self._numbers[path] = defaultdict(list)
            for number, save in enumerate(versions):
                self._numbers[path][identity(save.file)].append(number)
        # The run has made, changed or removed these paths.
        self.touched = sorted(path for path in saves.versions if len(self._numbers[path]) > 1)
        self._bystanders = sorted(saves.versions.keys() - set(self.touched))
        self.groups = self._grouped(is_alone)

    def _grouped(self, is_alone: Callable[[str], bool]) -> list[_Group]:
        groups: dict[Hashable, _Group] = {}
        for path in self.touched:
            by_step = defaultdict(list)
            for number, save in enumerate(self._versions[path][1:], 1):
                by_step[save.step].append(number)
            for step, numbers in by_step.items():
                key = step, len(numbers), path if is_alone(path) else ""
                groups.setdefault(key, _Group(len(numbers), {})).starts[path] = numbers[0] - 1
        return list(groups.values())

    def for_other_run(self, counterparts: Counterparts) -> Self:
        oracle = copy.copy(self)
        oracle._counterparts = counterparts
        return oracle

    def judge(self, observation: Observation, history: History) -> Outcome:
        assert observation.files is not None
        found = self._files_in(observation.files)
        if damaged := self._damaged_bystander(found):
            return Violation("neither-old-nor-new", self._describe_files([damaged], found))
        matches = {path: self._numbers[path].get(identity(found.get(path)), []) for path in self.touched}
        promised = self._promised_count(history) if self._durable else 0
        lost: list[str] = []
        partial: list[str] = []
        for group in self.groups:
            stages = {path: self._stages_of(path, group, matches[path]) for path in group.starts}
            common = set.intersection(*stages.values())
            if not common:
                in_doubt = [path for path in group.starts if len(stages[path]) <= group.saves]
                return Violation("neither-old-nor-new", self._describe_files(in_doubt, found))
            reached = max(common)
            if any(
                self._is_promised(path, start + reached + 1, start + group.saves, promised)
                for path, start in group.starts.items()
            ):
                lost += [path for path in group.starts if group.saves not in stages[path]]
            partial += [
                path
                for path, start in group.starts.items()
                if not matches[path] and not self._is_removed(path, start + reached)
            ]
        if lost:
            return Violation("lost-write", self._describe_files(lost, found))
        # This kind comes last, so that a user who allows it hides nothing worse.
        return Violation("partial-file", self._describe_files(partial, found)) if partial else ACCEPTED

    def _files_in(self, tree: Tree) -> Files:
        return self._counterparts.in_clean_terms(self._reading.files(tree))

    def _stages_of(self, path: str, group: _Group, numbers: Sequence[int]) -> set[int]:
        """Gives how many of the group's saves the file may have had, if it matches the versions with these numbers."""
        start, versions = group.starts[path], self._versions[path]
        stages = {min(max(number - start, 0), group.saves) for number in numbers}
        # A new file may be there before the others change. If it is incomplete, that is a finding of its own kind.
        if versions[0].file is None and (not numbers or (start == 0 and 1 in numbers)):
            stages.add(0)
        if self._may_linger(path, group):
            stages.add(group.saves)
        return stages

    def _may_linger(self, path: str, group: _Group) -> bool:
        """A file that the run removes may linger beside complete new ones."""
        removed = (self._is_removed(each, start + group.saves) for each, start in group.starts.items())
        return self._is_removed(path, group.starts[path] + group.saves) and not all(removed)

    @property
    def lingering(self) -> list[str]:
        return [path for group in self.groups for path in group.starts if self._may_linger(path, group)]

    def _is_removed(self, path: str, number: int) -> bool:
        return number > 0 and self._versions[path][number].file is None

    def _is_promised(self, path: str, number: int, last: int, ack_count: int) -> bool:
        return number <= last and self._versions[path][number].promised_at <= ack_count

    def _promised_count(self, history: History) -> int:
        """Exit status 0 promises all, however few lines a run has printed after its fault."""
        has_succeeded = history.exit_status == 0 and bool(history.acknowledged)
        return self._saves.ack_count if has_succeeded else len(history.acknowledged)

    def relevant_part(self, history: History) -> Hashable:
        return self._promised_count(history)

    def sound_paths(self, tree: Tree) -> set[str]:
        found = self._files_in(tree)
        unsound = {path for path, numbers in self._numbers.items() if not numbers.get(identity(found.get(path)))}
        return tree.files().keys() - unsound

    def _damaged_bystander(self, found: Files) -> str | None:
        """A file that the clean run left alone may grow, like an error log, but may lose nothing."""
        for path in self._bystanders:
            old, now = self._versions[path][0].file, found.get(path)
            is_same = identity(now) == identity(old)
            if not is_same and not (isinstance(old, Content) and isinstance(now, Content) and now.starts_with(old)):
                return path
        return None

    def _describe_files(self, paths: Iterable[str], found: Files) -> str:
        """A damaged file comes first. Then comes one of each version, since those show what is out of step."""
        seen = Counter[int]()
        ranks = {}
        for path in sorted(set(paths)):
            number = max(self._numbers[path].get(identity(found.get(path)), []), default=-1)
            ranks[path] = number >= 0, seen[number]
            seen[number] += 1
        paths = sorted(ranks, key=ranks.__getitem__)
        lines = [self._describe_file(path, found.get(path)) for path in paths[:_MAX_SHOWN_FILES]]
        if len(paths) > _MAX_SHOWN_FILES:
            lines.append(f"and {len(paths) - _MAX_SHOWN_FILES} more")
        if log := next(filter(self._may_be_a_log, paths), None):
            lines.append(f"{escape(log)} is only appended to. If it is a log, add --ignore {shlex.quote(log)}")
        return "\n".join(lines)

    def _may_be_a_log(self, path: str) -> bool:
        """A log is text that is only appended to, beside some other file that the program saves."""
        file, appended = self._versions[path][-1].file, self._saves.only_appended
        is_text = isinstance(file, Content) and b"\0" not in file.read(0, BLOCK_BYTES)
        others = (other for other in self.touched if other != path and self._versions[other][-1].file is not None)
        is_a_copy = self._versions[path][0].file is None and self._versions[path][-1].write_count <= 1
        return path in appended and is_text and any(others) and (not is_a_copy or "log" in path.lower())

    def _describe_file(self, path: str, file: File | None) -> str:
        versions = self._versions[path]
        old, new = versions[0].file, versions[-1].file
        if identity(file) == identity(new):
            return f"{escape(path)} is {'as after' if new is not None else 'removed'}"
        if identity(file) == identity(old):
            return f"{escape(path)} is {'as before' if old is not None else 'missing'}"
        if numbers := self._numbers[path].get(identity(file)):
            return f"{escape(path)} is as after save {numbers[-1]} of {len(versions) - 1}"
        has_a_familiar_size = file is not None and describe(file) in (describe(old), describe(new))
        now = f"{describe(file)} of other content" if has_a_familiar_size else describe(file)
        return f"{escape(path)} is {now} (before: {describe(old)}; after: {describe(new)})"


def describe(file: File | None) -> str:
    if isinstance(file, Rows):
        return (
            f"damaged: {file.damage}" if file.damage else f"{file.row_count} {'row' if file.row_count == 1 else 'rows'}"
        )
    if isinstance(file, Content):
        return f"{file.size} bytes" if file.size else "empty"
    return "missing" if file is None else f"a link to {escape(file)}"

"""Matches what a run with a real fault has saved with what the clean run has saved.

The two runs have different clocks, pids and random numbers. A version of the faulted run stands for one of the clean
run if it was written whole, and differs from it only where the clean runs differ from each other. That goes for its
path too.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from chaoskit.core.op import Flag
from chaoskit.core.trace import AbridgedTrace, Trace
from chaoskit.oracle.likeness import is_like
from chaoskit.oracle.saves import File, Files, Rows, Save, Saves, identity

# Among this many writes, one more or less may be due to a size that varies.
_MANY_WRITES = 8


@dataclass
class Counterparts:
    # This gives the clean run's path and version, by the faulted run's.
    known: dict[tuple[str, Hashable], tuple[str, File]] = field(default_factory=dict)
    # Something whole has found no counterpart. A further clean run may show that it varies with the clock.
    has_unexplained: bool = False

    def in_clean_terms(self, files: Files) -> Files:
        return (
            dict(self.known.get((path, identity(file)), (path, file)) for path, file in files.items())
            if self.known
            else files
        )


class CleanSaves:
    """What several clean runs have saved, under the paths of the first."""

    def __init__(self, runs: Sequence[Saves]) -> None:
        self.first = runs[0]
        everywhere = set(self.first.versions).intersection(*(run.versions for run in runs))
        self.varying_paths = _made_in_order(self.first, everywhere)
        self._runs = [self.first.versions]
        for run in runs[1:]:
            renamed = zip(self.varying_paths, _made_in_order(run, everywhere), strict=False)
            self._runs.append(run.versions | {path: run.versions[own] for path, own in renamed})

    def histories_of(self, path: str) -> list[list[Save]]:
        return [run[path] for run in self._runs if path in run]

    def is_saved_irregularly(self, path: str) -> bool:
        """Says whether the number of its saves differs from run to run, as it does for those of a timer."""
        return len({len(run.get(path, ())) for run in self._runs}) > 1

    def samples_of(self, path: str, number: int) -> list[Save]:
        """Gives what each run has as this version of the first run's."""
        histories = self.histories_of(path)
        if number == len(histories[0]) - 1:
            samples = [history[-1] for history in histories]
        elif self.is_saved_irregularly(path):
            samples = [save for history in histories for save in history[1:]]
        else:
            samples = [history[number] for history in histories]
        return [save for save in samples if save.file is not None]


def _made_in_order(run: Saves, but_for: set[str]) -> list[str]:
    made = {path: saves for path, saves in run.versions.items() if path not in but_for and saves[1:]}
    return sorted(made, key=lambda path: made[path][1].position)


def counterparts_of(trace: Trace, saves: Saves, clean: CleanSaves, clean_names: set[str]) -> Counterparts:
    """`clean_names` are all the paths that the clean run has used, those of temporary files too."""
    matcher = _Matcher(trace, clean)
    for path, history in saves.versions.items():
        if path in clean.first.versions:
            matcher.match(path, history, path)
    unmatched = [path for path in clean.varying_paths if path not in saves.versions]
    strangers = [path for path in _made_in_order(saves, set(clean.first.versions)) if path not in clean_names]
    for path in strangers:
        alike = (each for each in unmatched if each.count("/") == path.count("/"))
        if counterpart := next((each for each in alike if matcher.match(path, saves.versions[path], each)), None):
            unmatched.remove(counterpart)
        elif clean.first.versions.keys() - saves.versions.keys() - set(clean.varying_paths):
            matcher.found.has_unexplained = True
    return matcher.found


class _Matcher:
    def __init__(self, trace: Trace, clean: CleanSaves) -> None:
        self.found = Counterparts()
        self._clean = clean
        self._has_counts = not isinstance(trace, AbridgedTrace)
        self._has_exited = trace.exit_status is not None
        self._has_succeeded = trace.exit_status == 0
        self._fault_at = next((index for index, op in enumerate(trace.ops) if op.flags & Flag.FAULTED), len(trace.ops))

    def match(self, path: str, history: Sequence[Save], clean_path: str) -> bool:
        """Says whether the last version has a counterpart."""
        versions = self._clean.first.versions[clean_path]
        is_matched = False
        for number, save in enumerate(history[1:], 1):
            if save.file is None:
                continue
            is_last = number == len(history) - 1
            candidates = self._candidates(save, number, len(versions) - 1, is_last=is_last, clean_path=clean_path)
            whole = [
                each for each in candidates if self._is_whole(save, clean_path, each, is_renamed=path != clean_path)
            ]
            like = next(
                (each for each in whole if self._fits(save, clean_path, each, is_renamed=path != clean_path)), None
            )
            is_matched = like is not None
            if like is not None and (counterpart := versions[like].file) is not None:
                self.found.known[path, identity(save.file)] = clean_path, counterpart
            elif whole and not any(identity(save.file) == identity(version.file) for version in versions):
                self.found.has_unexplained = True
        return is_matched

    def _candidates(self, save: Save, number: int, count: int, *, is_last: bool, clean_path: str) -> list[int]:
        """Gives the numbers of the clean versions that this one may stand for, the likeliest first.

        An earlier save may have been skipped because of the fault. The last one of a run that succeeds is then meant to
        be the final version. If that one came before the fault, the final one may be the very one that was skipped.
        """
        if count == 0:
            return []
        is_irregular = self._clean.is_saved_irregularly(clean_path)
        if (
            is_last
            and (self._has_succeeded or not self._has_counts)
            and (save.position > self._fault_at or is_irregular)
        ):
            return list(dict.fromkeys([count, min(number, count)]))
        if is_irregular and count > 1:
            return [min(number, count - 1), count]
        return [min(number, count)]

    def _fits(self, save: Save, path: str, number: int, *, is_renamed: bool) -> bool:
        """What was committed, or renamed into place, before the fault is what a clean run might have saved."""
        assert save.file is not None
        samples = self._clean.samples_of(path, number)
        is_published = isinstance(save.file, Rows) or 0 < min(each.name_count for each in samples) <= save.name_count
        is_regular = not is_renamed and not self._clean.is_saved_irregularly(path)
        is_like_one = is_like(save.file, [each.file for each in samples if each.file is not None])
        return is_like_one or (is_published and is_regular and self._is_untouched_by_fault(save, samples))

    def _is_untouched_by_fault(self, save: Save, samples: Sequence[Save]) -> bool:
        """That it varies is required too, since a later change to the file may have been left out."""
        return save.position < self._fault_at and len({identity(each.file) for each in samples}) > 1

    def _is_whole(self, save: Save, path: str, number: int, *, is_renamed: bool) -> bool:
        samples = self._clean.samples_of(path, number)
        if isinstance(save.file, Rows) or not samples:
            return bool(samples)
        if not self._has_counts:
            return self._has_exited and not save.is_harmed
        # A temporary file that was left behind must not be taken for the one that it was to become.
        if is_renamed and save.name_count < min(each.name_count for each in samples):
            return False
        counts = [each.write_count for each in samples]
        if save.is_harmed:
            return save.write_count >= max(counts)
        return save.write_count >= min(counts) - (1 if min(counts) >= _MANY_WRITES and self._has_exited else 0)

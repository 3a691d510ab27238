"""The calibrate stage for a check without a checker. It gives the oracle for the states of each run.

Crash states are compared with their own recording. A run with a real fault has no complete recording of its own, so
what it has saved is matched with the clean runs: see oracle/counterparts.py.
"""

from collections.abc import Sequence

from chaoskit.core.content import Content
from chaoskit.core.errors import Inconclusive
from chaoskit.core.op import CHANGES_CONTENT, TWO_NAMES, Kind
from chaoskit.core.pattern import escape, some_paths
from chaoskit.core.run import Observation, Run
from chaoskit.core.schedule import CLEAN
from chaoskit.core.trace import Trace
from chaoskit.oracle.advice import warning_if_managed
from chaoskit.oracle.counterparts import CleanSaves, counterparts_of
from chaoskit.oracle.files import FileOracle
from chaoskit.oracle.output import OutputOracle
from chaoskit.oracle.protocol import Accepted, Oracle
from chaoskit.oracle.saves import Saves, identity, saves_of
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.system.protocol import System
from chaoskit.system.readers import Readers

_ADVICE = "Give --observe or --verify to say what matters."
SAME_FILES = "the program saves what its files held already, so no lost write could show."
_FURTHER_RUNS = 3
_MAX_KEPT_RUNS = 12


class FileJudging:
    def __init__(self, system: System, runs: Sequence[VerifiedRun], *, judges_rewrites: bool) -> None:
        self._request = system.request
        clean = runs[0].trace
        if len({len(run.history.acknowledged) for run in runs}) > 1:
            raise Inconclusive("two clean runs print different acknowledgements. Narrow --ack, or use --verify.")
        self.readers = Readers(clean, system.notices.ignore_patterns, system.home, system.timeouts.require_time)
        self._saves = [self._saves_of(run.run) for run in runs]
        self._clean = CleanSaves(self._saves)
        self._clean_names = {op.path for op in clean.ops} | {op.source for op in clean.ops if op.kind in TWO_NAMES}
        self.oracle = self._oracle_from(self._saves[0])
        self._output = self._output_to_require(system, runs)
        if not self.oracle.touched and not self.readers.databases and not self._output:
            if not (judges_rewrites and self._rewrites_a_file(clean)):
                raise Inconclusive(f"the clean run leaves every file as it was, so old and new look alike. {_ADVICE}")
            system.notices.warn(SAME_FILES)
        _require_acks_after_saves(self._saves[0])
        system.notices.warn(*self.readers.warnings, *self._assumptions(), *self._lingering(), *self._engines(clean))

    def _rewrites_a_file(self, clean: Trace) -> bool:
        written = {op.node for op in clean.ops if op.changes and op.kind in (*CHANGES_CONTENT, Kind.CREATE)}
        return any(clean.final.node_at(path) in written for path in self._saves[0].versions)

    def _output_to_require(self, system: System, runs: Sequence[VerifiedRun]) -> bytes:
        """With --reads, a program that stores nothing but empty files, such as locks, is there for what it prints."""
        outputs = {run.history.output for run in runs}
        if not self._request.reads or self._request.ack is not None or not any(outputs):
            return b""
        saves = (save for path in self.oracle.touched for save in self._saves[0].versions[path])
        if len(outputs) == 1 and all(identity(save.file) in (identity(None), identity(Content())) for save in saves):
            return outputs.pop()
        system.notices.warn("only the files are judged, and not what the program prints. For that, give --verify.")
        return b""

    @property
    def has_varying_names(self) -> bool:
        return bool(self._clean.varying_paths)

    def _saves_of(self, run: Run) -> Saves:
        return saves_of(run.trace, run.history.acknowledged_at, self.readers)

    def _oracle_from(self, saves: Saves) -> FileOracle:
        def is_alone(path: str) -> bool:
            has_usual_count = len(saves.versions[path]) == len(self._clean.first.versions.get(path, ()))
            return self._request.per_file or self._clean.is_saved_irregularly(path) or not has_usual_count

        return FileOracle(saves, self.readers, is_alone=is_alone, durable=self._request.promise == "durable")

    def _assumptions(self) -> list[str]:
        """Says what chaoskit has had to guess of the program's intent."""
        repeated = {path: group.saves for group in self.oracle.groups if group.saves > 1 for path in group.starts}
        if not repeated:
            return []
        path, count = next(iter(repeated.items()))
        others = f", and {some_paths(list(repeated)[1:])} several times too" if len(repeated) > 1 else ""
        text = f"{escape(path)} is saved {count} times{others}. Each save counts as a good state."
        if len(self.oracle.groups) > 1 and not self._request.per_file:
            text += " Only files that are saved equally often must agree with each other."
        return [f"{text} If that is too lenient, give --observe or --verify."]

    def _engines(self, clean: Trace) -> list[str]:
        unread = [path for path in self.oracle.touched if path not in self.readers.databases][:1]
        return [f"{warning} Give --observe." for path in unread if (warning := warning_if_managed(path, clean))]

    def _lingering(self) -> list[str]:
        lingering = self.oracle.lingering if self._request.promise == "durable" else []
        return (
            [f"it is accepted if {some_paths(lingering)} is not removed, once the new files are whole."]
            if lingering
            else []
        )

    def oracle_for_clean(self, run: VerifiedRun) -> FileOracle:
        return self._oracle_from(self._saves_of(run.run))

    def oracle_for_faulted(self, system: System, run: Run, *, only_the_end: bool) -> tuple[Oracle, bool]:
        """Also says whether it has used the system, whose directory then no longer holds what the run has left.

        A clock that has moved on since the clean runs has done so in any later one too. So before a whole file is
        called wrong, further clean runs are made.
        """
        saves = self._saves_of(run)
        for further_runs in range(_FURTHER_RUNS + 1):
            counterparts = counterparts_of(run.trace, saves, self._clean, self._clean_names)
            oracle = self.oracle.for_other_run(counterparts)
            if not counterparts.has_unexplained or further_runs == _FURTHER_RUNS:
                break
            if only_the_end and isinstance(oracle.judge(Observation(files=run.trace.final), run.history), Accepted):
                break
            if further_runs == 0 and run.trace.final.differences(system.current_files()):
                break
            self._add_clean_run(system)
        return OutputOracle(oracle, self._output) if self._output else oracle, further_runs > 0

    def _add_clean_run(self, system: System) -> None:
        run = system.run(CLEAN, whole=True)
        if run.history.exit_status == 0 and not run.timed_out:
            first, *others = self._saves
            self._saves = [first, *others[-_MAX_KEPT_RUNS:], self._saves_of(run)]
            self._clean = CleanSaves(self._saves)


def _require_acks_after_saves(saves: Saves) -> None:
    """Each line is taken to mark a good state. That would hide a program that prints each one before it writes."""
    by_path = ({save.promised_at for save in versions[1:]} for versions in saves.versions.values())
    promising = [numbers for numbers in by_path if numbers]
    ends_late = [numbers for numbers in promising if saves.ack_count in numbers]
    has_idle_line = len(set[int]().union(*promising)) < saves.ack_count
    if saves.ack_count > 2 and ends_late and (has_idle_line or any(len(numbers) > 1 for numbers in ends_late)):
        raise Inconclusive(
            "the files still change after the last line that --ack matches, so the program may acknowledge before it "
            f"writes. {_ADVICE}"
        )

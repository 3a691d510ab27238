"""What --again does with each accepted state: it recovers it, and runs the program once more, with no fault.

A stale lock or a half-done upgrade shows only then. The run must end as one does that starts from the clean state with
the same content. That is the initial state or the clean result, and a program may fail on the second, as `mkdir` does.
A state between the two must let the program end as it does on one of them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.excerpts import excerpt
from chaoskit.core.history import BEFORE_THE_RUN, History, Printed
from chaoskit.core.kinds import NEXT_RUN
from chaoskit.core.op import Kind
from chaoskit.core.pattern import some_paths
from chaoskit.core.run import Completed, Run, State
from chaoskit.core.schedule import CLEAN
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.oracle.likeness import is_like
from chaoskit.oracle.observed import contrast
from chaoskit.oracle.protocol import ACCEPTED, Outcome
from chaoskit.oracle.saves import identity
from chaoskit.sweep.calibrate import Calibration
from chaoskit.sweep.expectations import Expectations
from chaoskit.sweep.file_judging import FileJudging
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.verify import VerifiedRun, verify
from chaoskit.system.protocol import System

_LOOK_BACK = 32


@dataclass(frozen=True)
class _Ending:
    recovered: Tree
    shown: bytes  # The checker has printed this as it recovered the state.
    run: Run
    afterwards: Completed | None  # This is the checker's result for what the run has left.

    @property
    def manner(self) -> tuple[int | None, bytes]:
        """Two failures are the same only if they say the same, but for numbers and paths."""
        status = self.run.history.exit_status
        return status, re.sub(rb"[0-9]+|/[^\s:'\"]+", b"", self.run.errors) if status else b""


def _run_again(system: System, state: State) -> _Ending:
    recovered, shown = state.tree, b""
    if system.request.checker is not None:
        recovery = system.record_recovery(state)
        if recovery.timed_out:
            raise Inconclusive("a recovery does not end while it is recorded for --again. Raise --timeout.")
        recovered, shown = verify(recovery, system.current_files()).trace.final, recovery.history.output
    run = system.run(CLEAN, start=recovered)
    if run.timed_out:
        return _Ending(recovered, shown, run, None)
    # --verify is shown the whole lines of the first run too, since what those have promised must still hold.
    earlier, newline, _ = state.history.output.rpartition(b"\n")
    history = replace(run.history, printed=(Printed(BEFORE_THE_RUN, earlier + newline), *run.history.printed))
    left = State(run.trace.final, history, in_place=True, fault=state.fault)
    return _Ending(recovered, shown, run, system.recover(left).checker if system.request.checker else None)


class NextRun:
    """Give its `test` to a Judge as a further one. A subclass compares what the run leaves, for one kind of oracle."""

    def __init__(self, system: System, clean: VerifiedRun) -> None:
        self._clean = clean
        with system.timeouts.learning():
            self._from_old = _run_again(system, clean.initial_state())
            self._from_new = _run_again(system, clean.final_state())
        if self._from_old.run.timed_out or self._from_new.run.timed_out:
            raise Inconclusive(
                "with --again and no fault, a second run of the program does not end. If it is slow, raise --timeout."
            )
        if self._from_old.run.history.exit_status:
            raise Inconclusive("with --again and no fault, the program fails once the checker has opened the store.")
        if clean.trace.notes(Kind.SPECIAL):
            system.notices.warn("--again starts without the sockets and FIFOs that a crash has left.")

    def test(self, judge: Judge, state: State) -> Outcome:
        system = cast(System, judge.system)
        ending = _run_again(system, state)
        if ending.run.timed_out:
            return Violation("hang", f"run again, the program does not end in {ending.run.wall_s:.0f} s")
        models = self._clean_endings_for(system, ending, state)
        if ending.manner not in (model.manner for model in models):
            status = ending.run.history.exit_status
            said = excerpt(ending.run.errors)
            due = " or ".join(sorted({str(model.run.history.exit_status) for model in models}))
            return Violation(
                NEXT_RUN, f"run again, the program exits {status}, where a clean run exits {due}\n{said}".strip()
            )
        wrong = self._what_is_wrong(system, ending, state)
        return Violation(NEXT_RUN, f"once the program has run again, {wrong}") if wrong else ACCEPTED

    def _clean_endings_for(self, system: System, ending: _Ending, state: State) -> Sequence[_Ending]:
        raise NotImplementedError

    def _what_is_wrong(self, system: System, ending: _Ending, state: State) -> str:
        raise NotImplementedError


class _Observed(NextRun):
    def __init__(self, system: System, clean: VerifiedRun, expectations: Expectations) -> None:
        super().__init__(system, clean)
        self._expectations = expectations
        self._from_acks: dict[int, _Ending] = {}
        for ending in (self._from_old, self._from_new):
            if ending.afterwards and ending.afterwards.status != 0:
                raise Inconclusive(
                    f"with --again and no fault, {ending.afterwards.describe_without_fault('--observe')}"
                )

    def _ends_like(self, ending: _Ending) -> list[_Ending]:
        return [each for each in (self._from_old, self._from_new) if each.shown == ending.shown]

    def _clean_endings_for(self, system: System, ending: _Ending, state: State) -> Sequence[_Ending]:
        return self._ends_like(ending) or (self._from_old, self._from_new)

    def _what_is_wrong(self, system: System, ending: _Ending, state: State) -> str:
        assert ending.afterwards
        if ending.afterwards.status != 0:
            return ending.afterwards.describe("--observe")
        models = self._ends_like(ending) or [self._from_the_same_ack(system, ending, state.history)]
        outputs = [model.afterwards.output for model in models if model.afterwards]
        return "" if ending.afterwards.output in outputs else contrast(ending.afterwards.output, outputs, "it holds")

    def _from_the_same_ack(self, system: System, ending: _Ending, history: History) -> _Ending:
        count, last = len(history.acknowledged), len(self._clean.history.acknowledged)
        nearest_first = sorted(range(max(0, count - _LOOK_BACK), last + 1), key=lambda each: abs(each - count))
        number = next((each for each in nearest_first if self._expectations.output(system, each) == ending.shown), None)
        if number is None:
            raise Inconclusive("for --again, no state of the clean run has the content that was recovered.")
        if number not in self._from_acks:
            self._from_acks[number] = _run_again(system, self._expectations.state_at(number))
        return self._from_acks[number]


class _Verified(NextRun):
    def __init__(self, system: System, clean: VerifiedRun) -> None:
        super().__init__(system, clean)
        for ending in (self._from_old, self._from_new):
            if ending.afterwards and ending.afterwards.status != 0:
                rejection = ending.afterwards.describe("--verify")
                raise Inconclusive(f"for --again the checker must accept what two clean runs leave, but {rejection}")

    def _clean_endings_for(self, system: System, ending: _Ending, state: State) -> Sequence[_Ending]:
        """To fail because all is done already is right only if the checker agrees that it is."""
        if ending.manner == self._from_old.manner:
            return [self._from_old]
        as_if_done = system.recover(State(ending.recovered, self._clean.history)).checker
        return [self._from_old, self._from_new] if as_if_done and as_if_done.status == 0 else [self._from_old]

    def _what_is_wrong(self, system: System, ending: _Ending, state: State) -> str:
        assert ending.afterwards
        return "" if ending.afterwards.status == 0 else ending.afterwards.describe("--verify")


class _Unchecked(NextRun):
    """Without a checker, the clean state with the same content is the state itself, less its temporary files."""

    def __init__(self, system: System, clean: VerifiedRun, files: FileJudging) -> None:
        super().__init__(system, clean)
        self._files = files
        self._old = files.readers.files(clean.trace.initial)
        self._lasting = {path for tree in (clean.trace.initial, clean.trace.final) for path, _ in tree.walk()}
        self._samples: dict[bytes, list[Tree]] = {}

    def _is_old(self, tree: Tree) -> bool:
        found = self._files.readers.files(tree)
        return all(identity(found.get(path)) == identity(self._old.get(path)) for path in self._lasting)

    def _clean_endings_for(self, system: System, ending: _Ending, state: State) -> Sequence[_Ending]:
        return [self._from_old] if self._is_old(state.tree) else [self._from_old, self._from_new]

    def _what_is_wrong(self, system: System, ending: _Ending, state: State) -> str:
        tidy = self._without_temporary_files(state.tree)
        if tidy.digest() == state.tree.digest():
            return ""
        samples = self._samples.setdefault(tidy.digest(), [])
        # The clock may have moved on since the earlier samples, so a difference is held against a fresh one too.
        while len(samples) < 2:
            samples.append(system.run(CLEAN, start=tidy).trace.final)
        if self._differing(ending.run.trace, tidy, samples):
            samples[2:] = [system.run(CLEAN, start=tidy).trace.final]
        differing = self._differing(ending.run.trace, tidy, samples)
        return f"{some_paths(differing)} is not as a clean run leaves it" if differing else ""

    def _without_temporary_files(self, tree: Tree) -> Tree:
        """Where the program gives its results names that vary, a temporary file can't be told from one of those."""
        if self._is_old(tree):
            return self._clean.trace.initial
        if self._files.has_varying_names:
            return tree
        judged = self._files.readers.files(tree)
        others = (path for path, node in tree.walk() if path in judged or isinstance(tree.bodies[node], dict))
        return tree.without(path for path in others if path not in self._lasting)

    def _differing(self, trace: Trace, tidy: Tree, samples: Sequence[Tree]) -> list[str]:
        """Timestamps and the like may differ, but only in a file that this run has written too."""
        found, start, *expected = map(self._files.readers.files, (trace.final, tidy, *samples))

        def is_wrong(path: str) -> bool:
            versions = [each[path] for each in expected]
            is_due = identity(start.get(path)) not in map(identity, versions)
            is_skipped = (
                is_due and path not in trace.changed_paths and identity(found.get(path)) == identity(start.get(path))
            )
            return path not in found or is_skipped or not is_like(found[path], versions)

        return list(filter(is_wrong, sorted(set(expected[0]).intersection(*expected))))


def next_run_for(system: System, clean: VerifiedRun, calibration: Calibration) -> NextRun:
    if calibration.judge.oracle.knows_of_races:
        raise Inconclusive("the writers race, so --again has no one clean run to compare with. Use --verify for it.")
    if calibration.judge.expectations:
        return _Observed(system, clean, calibration.judge.expectations)
    if calibration.files:
        return _Unchecked(system, clean, calibration.files)
    if system.request.checker is None:
        raise Inconclusive("the program only reads, so --again has nothing to show. Leave it out.")
    return _Verified(system, clean)

"""The explain stage for a real fault: makes a finding of the violation in what a run has left.

explain_crash.py does the same for crash states. Neither decides a verdict.
"""

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass

from chaoskit.core.budget import BudgetSpent
from chaoskit.core.errors import Violation
from chaoskit.core.fault import Fault
from chaoskit.core.naming import Naming
from chaoskit.core.result import Finding, Step
from chaoskit.core.run import Run, State
from chaoskit.core.timeline import timeline
from chaoskit.core.tree import Tree
from chaoskit.oracle import causes
from chaoskit.sweep.judge import Judge

_EXITS_AS_IF_DONE = "After a signal, exit with an error. Or else name the line that acknowledges with --ack."


@dataclass(frozen=True)
class RealFault:
    run: Run
    fault: Fault
    judge: Judge
    naming: Naming
    clean_result: Tree
    further_acks_at: Sequence[int] = ()  # These operations count as acknowledgements when a cause is sought.

    def finding_for(self, violation: Violation, advice: str = "") -> Finding:
        """Gives the violation a cause, a timeline and an operation to blame. `advice` is added to its detail."""
        trace, cause = self.run.trace, causes.Cause()
        if violation.kind != "hang":
            with suppress(BudgetSpent):
                cause = self._cause_of(violation)
        points = self.naming.points(trace.ops)
        blamed = _first_among([*sorted(cause.notes), trace.first_faulted()], points)
        notes = cause.notes
        if self.fault.signal and (signalled_at := trace.first_faulted()) is not None:
            notes = notes | {signalled_at: "; ".join(filter(None, [notes.get(signalled_at), "the signal comes here"]))}
            if violation.kind == "lost-write" and self.run.history.exit_status == 0:
                advice = _EXITS_AS_IF_DONE
        return Finding(
            kind=violation.kind,
            cause=cause.name,
            group_key=self.naming.pattern(cause.path),
            detail=f"{violation.detail}\n{advice}" if advice else violation.detail,
            timeline=timeline_of(self.run, notes),
            fix=cause.fix,
            blamed="" if blamed is None else str(points[blamed]),
        )

    def _cause_of(self, violation: Violation) -> causes.Cause:
        trace, history = self.run.trace, self.run.history

        def is_acceptable(tree: Tree) -> bool:
            return self.judge.accepts(State(tree, history))

        acks_at, sound = [*history.acknowledged_at, *self.further_acks_at], self.judge.oracle.sound_paths(trace.final)
        cause = causes.explain(trace, self.clean_result, acks_at, is_acceptable, sound, kind=violation.kind)
        signalled_at = trace.first_faulted()
        if self.fault.signal and signalled_at is not None and cause.name in causes.GUESSES:
            before_clean_up = trace.initial.after(trace.ops[: signalled_at + 1])
            if is_acceptable(before_clean_up):
                return causes.harmful_clean_up(trace, signalled_at)
        return cause


def timeline_of(run: Run, notes: dict[int, str] | None = None, *, whole: bool = False) -> list[Step]:
    ending = [(len(run.trace.ops), "killed")] if run.history.exited is None and run.trace.exit_status is None else []
    return timeline(run.trace.ops, notes or {}, ending, whole=whole)


def _first_among(indexes: list[int | None], points: Container[int]) -> int | None:
    return next((index for index in indexes if index is not None and index in points), None)

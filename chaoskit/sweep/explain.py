"""The explain stage for a real fault: makes a finding of the violation in what a run has left.

explain_crash.py does the same for crash states. Neither decides a verdict.
"""

from collections.abc import Container
from contextlib import suppress

from chaoskit.core.budget import BudgetSpent
from chaoskit.core.errors import Violation
from chaoskit.core.naming import Naming
from chaoskit.core.result import Finding, Step
from chaoskit.core.run import Run, State
from chaoskit.core.timeline import timeline
from chaoskit.core.tree import Tree
from chaoskit.oracle import causes
from chaoskit.sweep.judge import Judge


def explain(run: Run, violation: Violation, judge: Judge, naming: Naming, clean_result: Tree, advice: str) -> Finding:
    """Gives the violation a cause, a timeline and an operation to blame. `advice` is added to its detail."""

    def is_acceptable(tree: Tree) -> bool:
        return judge.accepts(State(tree, run.history))

    cause = causes.Cause()
    if violation.kind != "hang":
        with suppress(BudgetSpent):
            sound = judge.oracle.sound_paths(run.trace.final)
            cause = causes.explain(run.trace, clean_result, run.history.acknowledged_at, is_acceptable, sound)
    points = naming.points(run.trace.ops)
    blamed = _first_among([*sorted(cause.notes), run.trace.first_faulted()], points)
    return Finding(
        kind=violation.kind,
        cause=cause.name,
        group_key=naming.pattern(cause.path),
        detail=f"{violation.detail}\n{advice}" if advice else violation.detail,
        timeline=timeline_of(run, cause.notes),
        fix=cause.fix,
        blamed="" if blamed is None else str(points[blamed]),
    )


def timeline_of(run: Run, notes: dict[int, str] | None = None, *, whole: bool = False) -> list[Step]:
    ending = [(len(run.trace.ops), "killed")] if run.history.exited is None and run.trace.exit_status is None else []
    return timeline(run.trace.ops, notes or {}, ending, whole=whole)


def _first_among(indexes: list[int | None], points: Container[int]) -> int | None:
    return next((index for index in indexes if index is not None and index in points), None)

"""Follows a first fault, which has left an accepted state, with a second. This is a part of the execute stage.

- With `power-loss` among the faults, the power is cut along the path that the program takes after an error.
- With --depth 2, each other fault strikes that path too, and then the recovery: see recovery_faults.py.

These trials can't be planned, since the path shows only once it is taken. Their states count for the first fault's
trial. A finding says which fault has followed, and verdict.py makes a trial of its own for that sequence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from msgspec.structs import replace as replace_fields

from chaoskit.core.budget import Budget
from chaoskit.core.fault import Fault
from chaoskit.core.op import SEEN_BY_CLIENTS, SYNCS, Kind
from chaoskit.core.result import Coverage
from chaoskit.core.rule import Rule
from chaoskit.core.run import Death, Run
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.core.trace import Trace
from chaoskit.crash.aim import Aim
from chaoskit.crash.moments import point_before
from chaoskit.oracle.protocol import ACCEPTED
from chaoskit.sweep.execute import Executor
from chaoskit.sweep.like_paths import LikePaths
from chaoskit.sweep.plan import faults_at
from chaoskit.sweep.recovery_faults import RecoveryFaults
from chaoskit.sweep.search import points_from
from chaoskit.sweep.search_result import SearchResult, combined
from chaoskit.sweep.search_run import Scope
from chaoskit.sweep.verdict import Attempt
from chaoskit.sweep.verify import VerifiedRun

# A program that goes on after the error soon does what a clean run does. So a long path is struck only at its first
# points, at its last, and in so many of the classes that no clean run has.
_FIRST_POINTS = 8
_POINTS_IN_NEW_CLASSES = 24


@dataclass(frozen=True)
class Sequels:
    """This is a FurtherFaults."""

    on_the_path: Sequence[Fault]
    in_recovery: RecoveryFaults | None
    budget: Budget
    like_paths: LikePaths
    output_counts: bool  # --verify may take any line for an acknowledgement.

    def are_due_after(self, run: Run) -> bool:
        return self.in_recovery is not None or (bool(self.on_the_path) and self._goes_on(run))

    def _goes_on(self, run: Run) -> bool:
        """A program that only gives up leaves the same crash states as the clean run does before the fault."""
        fault_at = run.trace.first_faulted()
        if fault_at is None:
            return False
        if any(position > fault_at for position in run.history.acknowledged_at):
            return True
        later = (op for op in run.trace.ops[fault_at + 1 :] if not op.error)
        return any(op.changes or op.kind in SYNCS or (self.output_counts and op.kind is Kind.PRINT) for op in later)

    def after(self, executor: Executor, schedule: Schedule, run: VerifiedRun) -> SearchResult:
        result = SearchResult()
        if self.on_the_path and not schedule.rule.fault.kills and self._goes_on(run.run):
            result = self._along_the_path(executor, schedule, run)
        if self.in_recovery:
            result += self.in_recovery.strike(executor.search.plain_judge, run.final_state(), run)
        return result

    def _along_the_path(self, executor: Executor, schedule: Schedule, run: VerifiedRun) -> SearchResult:
        search = replace(executor.search, deep_test=None)
        aim = Aim(run.trace, run.history.acknowledged_at, search.model_names[0], search.naming.pattern)
        on_path = replace(executor, clean=run, aim=aim, search=search, further=None)
        fault_at = run.trace.first_faulted() or 0
        everywhere = _points_after(run.trace, fault_at)
        known = {point_class.key for point_class in executor.aim.classes}
        new = aim.representatives(index for index in everywhere if aim.class_of(index).key not in known)
        likeliest = sorted(new, key=lambda index: (aim.class_of(index).urgency, index))[:_POINTS_IN_NEW_CLASSES]
        indexes = sorted({*everywhere[:_FIRST_POINTS], *everywhere[-1:], *likeliest})
        results = [
            *(self._with_power_cuts(on_path, fault, indexes) for fault in self.on_the_path if fault.cuts_power),
            *self._with_real_faults(on_path, schedule, [index for index in indexes if index > fault_at]),
        ]
        return combined([*results, SearchResult(coverage=Coverage(complete=indexes == everywhere))])

    def _with_power_cuts(self, on_path: Executor, fault: Fault, indexes: Sequence[int]) -> SearchResult:
        search = on_path.search.after(fault)

        def search_it() -> SearchResult:
            points = search.naming.points(on_path.clean.trace.ops)
            results = search.at_points(on_path.clean, Scope(set(indexes), 0, self.budget))
            # The first point to show a finding is the one whose id it keeps.
            by_index = {at: _with_sequel(results[at], Rule(fault, (points[at],))) for at in sorted(results)}
            return search.as_one(by_index, self.budget)

        return self.like_paths.result_for(on_path.clean, search, search_it)

    def _with_real_faults(self, on_path: Executor, first: Schedule, indexes: Sequence[int]) -> Iterator[SearchResult]:
        ops = on_path.clean.trace.ops
        points = on_path.search.naming.points(ops)
        faults = [fault for fault in self.on_the_path if not fault.cuts_power]
        for index in indexes:
            for fault in faults_at(ops, index, faults):
                self.budget.require_time()
                rule = Rule(fault, (points[index],))
                derived_at = index if fault.kills and on_path.can_derive_kills() else None
                attempt = on_path.attempt(first.then(rule), derived_at, self.budget)
                # One timeout may only mean that the machine was busy.
                if attempt.findings and attempt.findings[0].kind == "hang":
                    attempt = on_path.attempt(first.then(rule), derived_at, self.budget)
                if attempt.fired or attempt.findings:
                    death = Death(attempt.died_of, rule) if attempt.died_of else None
                    yield _with_sequel(SearchResult(attempt.findings, attempt.inconclusive_reason, death=death), rule)
                else:
                    yield SearchResult(coverage=Coverage(complete=False))


def with_further_faults(executor: Executor, sequels: Sequels | None, deep: RecoveryFaults | None) -> Executor:
    search = replace(executor.search, deep_test=deep.as_deep_test if deep else None)
    return replace(executor, search=search, further=sequels)


def attempt_in_clean_recovery(executor: Executor, faults: RecoveryFaults) -> Attempt:
    """Strikes the recovery of what the executor's clean run has left."""
    search = faults.strike(executor.search.plain_judge, executor.clean.final_state(), executor.clean)
    return Attempt(schedule=CLEAN, fired=True, outcome=ACCEPTED, search=search)


def _points_after(trace: Trace, fault_at: int) -> list[int]:
    """A call that has only failed leaves the crash states of the clean run, unless the program then says something."""
    points = points_from(trace, point_before(trace.ops, fault_at))
    between = trace.ops[fault_at + 1 : points[1]] if points[1:] else None
    is_as_before = between is not None and not any(op.changes or op.kind in SEEN_BY_CLIENTS for op in between)
    return points[1:] if trace.ops[fault_at].error and is_as_before else points


def _with_sequel(result: SearchResult, rule: Rule) -> SearchResult:
    findings = [replace_fields(finding, then=str(rule)) for finding in result.findings]
    return replace(result, findings=findings, sequences=1)

"""Turns failing crash states into findings: one for each cause, shown by its smallest state."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.naming import Naming
from chaoskit.core.op import CHANGES_NAMES, LOOKS, SYNCS, Flag, Kind
from chaoskit.core.pattern import escape
from chaoskit.core.result import Finding, Step
from chaoskit.core.timeline import steps_of, timeline
from chaoskit.core.trace import LONG_OPS, Trace
from chaoskit.crash import shrink, stored
from chaoskit.crash.diagnosis import Diagnosis, MissingSync, diagnose
from chaoskit.crash.explore import CrashState
from chaoskit.crash.moments import Moment, moments_of, unsynced_at
from chaoskit.crash.unsynced import Change
from chaoskit.oracle.causes import ADVICE, Cause
from chaoskit.sweep.examiner import Examiner, FailedInRecovery

_MAX_SHRUNK = 100
_MAX_NOTED_LOSSES = 4


@dataclass(frozen=True)
class _Explanation:
    kind: str
    roots: frozenset[Change]
    cause: Cause
    is_verified: bool = False  # the fix is a sync that has been tried on the trace
    blamed: int | None = None


class Investigation:
    def __init__(self, trace: Trace, naming: Naming, examiner: Examiner) -> None:
        self.points = naming.points(trace.ops)
        self._trace, self._naming, self._examiner = trace, naming, examiner
        self._explanations: list[_Explanation] = []
        self._findings: dict[Moment, dict[tuple[str, str], Finding]] = {}

    @cached_property
    def _moments(self) -> list[Moment]:
        """To look for an earlier one among. In a long trace each look would take a pass over it."""
        ops = self._trace.ops
        indexes = (index for index in self.points if ops[index].kind not in LOOKS) if len(ops) <= LONG_OPS else ()
        return [moment for index in indexes for moment in moments_of(ops, index)]

    def findings(self) -> dict[Moment, list[Finding]]:
        return {moment: list(found.values()) for moment, found in self._findings.items()}

    def add(self, state: CrashState, violation: Violation, *, is_new: bool = True) -> None:
        """Raises Inconclusive if the failure does not recur."""
        twins = (e for e in self._explanations if e.kind == violation.kind and e.roots and e.roots <= state.lost)
        if explanation := next(twins, None):
            self._file(state, violation, explanation).states += is_new
            return
        fails = self._fails_as(violation)
        if len(self._explanations) < _MAX_SHRUNK:
            self._confirm(state, violation)
            state = shrink.fewest_losses(state, fails)
        first = shrink.earliest(self._trace, state, self._moments, fails)
        self._explanations.append(explanation := self._explain(first, violation))
        for smallest in (first, state):
            self._file(smallest, self._violation_of(smallest), explanation, shrunk=smallest is first)
        self._file(state, violation, explanation).states += is_new

    def _confirm(self, state: CrashState, violation: Violation) -> None:
        question = self._examiner.question(state.unsynced.tree(state.lost), state.moment.done)
        if not isinstance(self._examiner.afresh(question), Violation):
            raise Inconclusive(
                f"a state was rejected once, and then accepted: the checker is flaky. {violation.detail}"
            )

    def _violation_of(self, state: CrashState) -> Violation:
        outcome = self._examiner.outcome(state.unsynced.tree(state.lost), state.moment.done)
        assert isinstance(outcome, Violation)
        return outcome

    def _fails_as(self, violation: Violation) -> Callable[..., bool]:
        def fails(state: CrashState, done: int | None = None) -> bool:
            outcome = self._examiner.outcome(state.unsynced.tree(state.lost), done or state.moment.done)
            return type(outcome) is type(violation) and getattr(outcome, "kind", None) == violation.kind

        return fails

    def _explain(self, state: CrashState, violation: Violation) -> _Explanation:
        ops, done = self._trace.ops, state.moment.done
        roots = frozenset(state.unsynced.roots(state.lost))
        failed = self._failed_sync(done)
        if (
            failed is not None
            and violation.kind == "recovery-failed"
            and not any(op.changes for op in ops[failed:done])
        ):
            failed = None  # the program has stopped at the failure, so it has not trusted the sync
        if failed is not None and self._passes_if_failed_syncs_keep_data(state):
            return _Explanation(violation.kind, roots, self._trusted(failed), blamed=failed)
        if not roots:
            cause = Cause() if isinstance(violation, FailedInRecovery) else self._examiner.explain(done)
            return _Explanation(violation.kind, roots, cause, blamed=min(cause.notes, default=None))
        point = stored.point_before(ops, done - 1)
        last_change = max(at for at in range(point, done) if at == point or ops[at].changes)
        fails = self._fails_as(violation)
        needed_at = next(at for at in range(last_change, done) if at == done - 1 or fails(state, at + 1))
        diagnosis = diagnose(self._trace, state, needed_at, by_ack=needed_at > last_change)
        if failed is not None and any(
            sync.op.node == ops[failed].node and sync.after < failed for sync in diagnosis.syncs
        ):
            return _Explanation(violation.kind, roots, self._trusted(failed), blamed=failed)
        fix = "; ".join(map(self._wording, diagnosis.syncs)) or ADVICE.get(diagnosis.cause, "").format(
            escape(diagnosis.path)
        )
        cause = Cause(diagnosis.cause, diagnosis.path, fix, self._notes(state, diagnosis, needed_at > last_change))
        return _Explanation(violation.kind, roots, cause, bool(diagnosis.syncs), diagnosis.lost_at)

    def _passes_if_failed_syncs_keep_data(self, state: CrashState) -> bool:
        model = msgspec.structs.replace(state.unsynced.model, failed_syncs_lose_data=False)
        kinder = unsynced_at(self._trace, model, state.moment)
        return not self._examiner.outcome(kinder.tree(state.lost), state.moment.done)

    def _failed_sync(self, done: int) -> int | None:
        ops = self._trace.ops[:done]
        return next(
            (at for at, op in enumerate(ops) if op.kind in SYNCS and op.flags & Flag.FAULTED and op.error), None
        )

    def _trusted(self, failed: int) -> Cause:
        notes = {failed: "fails, and what it was to save never reaches the disk"}
        return Cause("failed-sync-trusted", self._trace.ops[failed].path, ADVICE["failed-sync-trusted"], notes)

    def _wording(self, sync: MissingSync) -> str:
        steps = steps_of(
            self._trace.ops[: sync.before + 1], {sync.after: "", sync.before: ""}, (sync.after, sync.before)
        )
        name = "" if sync.op.path == "." else f" {escape(sync.op.path)}"
        what = f"the directory{name}" if sync.is_directory else escape(sync.op.path)
        return f"fsync {what} after {steps[sync.after].number} and before {steps[sync.before].number}"

    def _notes(self, state: CrashState, diagnosis: Diagnosis, by_ack: bool) -> dict[int, str]:
        notes: dict[int, str] = {}
        for change in state.unsynced.roots(state.lost):
            if change.index not in notes and len(notes) < _MAX_NOTED_LOSSES:
                whole = all(other in state.lost for other in state.unsynced.changes if other.index == change.index)
                why = ": the directory is not synced" if change.op.kind in CHANGES_NAMES else ""
                notes[change.index] = f"{'not' if whole else 'only partly'} on disk{why}"
        if diagnosis.needed_at is not None:
            notes[diagnosis.needed_at] = "acknowledged here" if by_ack else "on disk"
        return notes

    def _file(self, state: CrashState, violation: Violation, why: _Explanation, *, shrunk: bool = False) -> Finding:
        nested = violation.finding if isinstance(violation, FailedInRecovery) else None
        # Numbered files, like the segments of a log, are written by the same code.
        subject = re.sub("[0-9]+", "*", self._naming.pattern(why.cause.path))
        group = (
            (nested.cause or nested.kind, f"recovery of {nested.group_key}")
            if nested
            else (why.cause.name or why.kind, subject)
        )
        found = self._findings.setdefault(state.moment, {})
        if group not in found or (shrunk and not found[group].shrunk):
            finding = self._finding(state, violation, replace(why, cause=replace(why.cause, path=subject)))
            if nested:
                steps = [*finding.timeline, Step(None, "recovery starts"), *nested.timeline]
                crashes = [*finding.crashes, *nested.crashes]
                finding = msgspec.structs.replace(nested, group_key=group[1], timeline=steps, crashes=crashes)
            finding.shrunk, finding.states = shrunk, found[group].states if group in found else 0
            found[group] = finding
        return found[group]

    def _finding(self, state: CrashState, violation: Violation, why: _Explanation) -> Finding:
        ops, model = self._trace.ops[: state.moment.done], state.unsynced.model
        during = "" if state.moment.returned else " before the write returns"
        ending = [(len(ops), f"power lost{during}" + " (model posix)" * (model.name == "posix"))]
        blamed = why.blamed if why.blamed is None or ops[why.blamed].kind not in (Kind.PRINT, Kind.EXIT) else None
        return Finding(
            kind=violation.kind,
            cause=why.cause.name,
            group_key=why.cause.path,
            detail=violation.detail,
            timeline=timeline(ops, why.cause.notes, ending),
            fix=why.cause.fix if why.is_verified else "",
            hint="" if why.is_verified else why.cause.fix,
            blamed="" if blamed is None else str(self.points.get(stored.point_before(ops, blamed), "")),
            crashes=[stored.describe(self._trace, self.points, state)],
        )

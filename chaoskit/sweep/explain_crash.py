"""The explain stage for crash states: one finding for each cause, shown by the smallest state that has it.

A failing state is shrunk to its fewest losses, and then moved to the earliest moment at which they do harm. What
happens at that moment is what relied on the lost changes, so the missing sync belongs between the two.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.naming import Naming
from chaoskit.core.op import CHANGES_NAMES, LOOKS, SEEN_BY_CLIENTS, Kind
from chaoskit.core.pattern import escape
from chaoskit.core.result import Finding
from chaoskit.core.run import State
from chaoskit.core.timeline import steps_of, timeline
from chaoskit.core.trace import LONG_OPS, Trace
from chaoskit.core.tree import Tree
from chaoskit.crash import shrink, stored
from chaoskit.crash.diagnosis import Diagnosis, MissingSync, diagnose
from chaoskit.crash.explore import CrashState
from chaoskit.crash.models import model_named
from chaoskit.crash.moments import Moment, moments_of, point_before, unsynced_at
from chaoskit.crash.unsynced import ChangeId, Part, change_id
from chaoskit.oracle import causes
from chaoskit.oracle.causes import ADVICE, Cause
from chaoskit.oracle.protocol import Accepted, Outcome
from chaoskit.sweep.judge import Judge, flaky_checker
from chaoskit.sweep.verify import VerifiedRun

_MAX_SHRUNK = 100  # Shrinking takes many recoveries, so only this many states of one search get it.
_MAX_NOTED_LOSSES = 4
_UNSHRUNK = "the sweep ended before this state was shrunk. `repro` goes on with that, and finds its cause."


class FailedInRecovery(Violation):
    """The state itself is fine, but a fault in its recovery is not. `finding` tells of that second fault."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.kind, finding.detail)
        self.finding = finding


@dataclass(frozen=True)
class _Explanation:
    """Why one state fails. It is kept, so that other states with the same losses need no shrinking."""

    kind: str
    roots: frozenset[ChangeId]  # A state of this kind that has lost all of these is taken to fail for the same reason.
    cause: Cause
    blamed: int | None  # This is the index of the operation that is most to blame.
    fix_is_tested: bool = False  # The fix is a sync that has been tried on the trace. Any other is shown as a hint.
    shown_as_lost: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Explaining:
    """How far failing states are to be explained."""

    budget: Budget = field(default_factory=Budget)  # Once it is spent, a state is reported as it was found.
    needs_causes: bool = False  # --allow may excuse a cause, so a state without one is no finding yet.
    shrinks: bool = True  # A state from a report may be the smallest and earliest already.
    on_found: Callable[[Moment, Violation], None] = lambda moment, violation: None
    events: Sequence[tuple[int, str]] = ()  # A timeline shows each of these after so many operations.


class CrashExplainer:
    """Collects the failing states of one run through `add`, and gives their `findings` by moment."""

    def __init__(
        self, run: VerifiedRun, naming: Naming, judge: Judge, intended_result: Tree | None, how: Explaining
    ) -> None:
        """`intended_result` is what the run was to leave. Without it, a state that has lost nothing gets no cause."""
        self._run = run
        self._ops = run.trace.ops
        self._naming = naming
        self._points = naming.points(self._ops)
        self._judge = judge
        self._intended_result = intended_result
        self._how = how
        self._confirmed_kinds: set[str] = set()
        self._explanations: list[_Explanation] = []
        self._findings: dict[Moment, dict[tuple[str, ...], Finding]] = {}

    def findings(self) -> dict[Moment, list[Finding]]:
        return {moment: list(by_group.values()) for moment, by_group in self._findings.items()}

    def add(self, crash: CrashState, violation: Violation, *, is_new: bool = True) -> None:
        """Explains a failing state, and counts it if it `is_new`.

        Raises Inconclusive if the failure does not recur, or if the budget leaves no time to see whether it does.
        """
        new_states = 1 if is_new else 0
        lost = set(map(change_id, crash.lost))
        for known in self._explanations:
            if known.kind == violation.kind and known.roots and known.roots <= lost:
                self._add_to_group(crash, violation, known, new_states=new_states)
                return
        is_shrunk_too = len(self._explanations) < _MAX_SHRUNK and not self._how.budget.is_spent
        try:
            if is_shrunk_too or violation.kind not in self._confirmed_kinds:
                self._confirm(crash, violation)
        except BudgetSpent:
            raise Inconclusive(
                f"a state was rejected as the budget ended. Raise --budget. {violation.detail}"
            ) from None
        try:
            self._shrink_and_explain(crash, violation, is_shrunk_too, new_states)
        except (BudgetSpent, KeyboardInterrupt) as ending:
            if not self._how.needs_causes:
                self._add_to_group(crash, violation, self._without_cause(crash, violation), new_states=new_states)
            if isinstance(ending, KeyboardInterrupt):
                raise
            if self._how.needs_causes:
                raise Inconclusive(
                    "the budget ended before the cause of a failure was found. Raise --budget."
                ) from None

    def _shrink_and_explain(
        self, crash: CrashState, violation: Violation, is_shrunk_too: bool, new_states: int
    ) -> None:
        earliest = crash
        if self._how.shrinks:
            self._how.budget.require_time()
            fails = self._fails_like(violation)
            crash = shrink.fewest_losses(crash, fails) if is_shrunk_too else crash
            earliest = shrink.earliest(self._run.trace, crash, self._all_moments, fails)
        explanation = self._explain(earliest, violation)
        self._explanations.append(explanation)
        self._add_to_group(earliest, self._violation_of(earliest), explanation, shrunk=True)
        self._add_to_group(crash, self._violation_of(crash), explanation, new_states=new_states)

    def _without_cause(self, crash: CrashState, violation: Violation) -> _Explanation:
        notes = self._notes_on_losses(crash)
        return _Explanation(
            violation.kind, frozenset(), Cause(fix=_UNSHRUNK, notes=notes), None, False, frozenset(notes)
        )

    @cached_property
    def _all_moments(self) -> list[Moment]:
        """The moments to which a failure may be moved back. A long trace gets none, since trying them is too slow."""
        if len(self._ops) > LONG_OPS:
            return []
        indexes = (index for index in self._points if self._ops[index].kind not in LOOKS)
        return [moment for index in indexes for moment in moments_of(self._ops, index)]

    def _confirm(self, crash: CrashState, violation: Violation) -> None:
        if not isinstance(self._judge.judge_afresh(self._run.crash_state(crash)), Violation):
            raise flaky_checker(violation)
        self._confirmed_kinds.add(violation.kind)
        self._how.on_found(crash.moment, violation)

    def _violation_of(self, crash: CrashState) -> Violation:
        outcome = self._judge.judge(self._run.crash_state(crash))
        assert isinstance(outcome, Violation)
        return outcome

    def _fails_like(self, violation: Violation) -> Callable[[CrashState], bool]:
        def fails(crash: CrashState) -> bool:
            self._how.budget.require_time()
            return _is_like(self._judge.judge(self._run.crash_state(crash)), violation)

        return fails

    def _explain(self, crash: CrashState, violation: Violation) -> _Explanation:
        roots = frozenset(map(change_id, crash.unsynced.roots(crash.lost)))
        failed_sync = self._failed_sync_before(crash)
        is_lost_with_it = failed_sync is not None and self._passes_if_failed_syncs_keep_data(crash)
        if failed_sync is not None and self._has_stopped_at(failed_sync, crash, violation):
            if is_lost_with_it and not roots:
                # The program has done right by the error, and can't cope with the torn write that it leaves.
                so_far = Trace(self._run.trace.initial, self._ops[: crash.moment.done])
                cause = causes.damaged_file(so_far, self._ops[failed_sync].path)
                return _Explanation(violation.kind, roots, cause, failed_sync)
            failed_sync = None
        if failed_sync is not None and is_lost_with_it:
            return self._blame_failed_sync(violation, roots, failed_sync)
        if not roots:
            cause = (
                Cause()
                if isinstance(violation, FailedInRecovery)
                else self._cause_without_loss(crash.moment.done, violation)
            )
            return _Explanation(violation.kind, roots, cause, min(cause.notes, default=None))

        needed_at, by_ack = self._first_harm(crash, violation)
        diagnosis = diagnose(self._run.trace, crash, needed_at, by_ack=by_ack)
        # The sync that is missing may be the very one that the program made, and that failed.
        if failed_sync is not None and any(
            sync.op.node == self._ops[failed_sync].node and sync.after < failed_sync for sync in diagnosis.syncs
        ):
            return self._blame_failed_sync(violation, roots, failed_sync)
        notes = self._notes_on_losses(crash)
        shown_as_lost = frozenset(notes.keys() - {diagnosis.needed_at})
        if diagnosis.needed_at is not None:
            notes[diagnosis.needed_at] = "acknowledged here" if by_ack else "on disk"
        cause = Cause(diagnosis.cause, diagnosis.path, self._fix_for(diagnosis), notes)
        return _Explanation(violation.kind, roots, cause, diagnosis.lost_at, bool(diagnosis.syncs), shown_as_lost)

    def _first_harm(self, crash: CrashState, violation: Violation) -> tuple[int, bool]:
        """Gives the index of the operation that makes the state wrong, and whether that is an acknowledgement.

        From the last change up to the crash the files stay the same, and only the history grows. So if the files are
        acceptable just after that change, it is a later acknowledgement that makes them wrong.
        """
        done = crash.moment.done
        point = point_before(self._ops, done - 1)
        last_change = max(index for index in range(point, done) if index == point or self._ops[index].changes)
        tree = self._run.crash_state(crash).tree
        for index in range(last_change, done - 1):
            if _is_like(self._judge.judge(State(tree, self._run.history.after(index + 1))), violation):
                return index, index > last_change
        return done - 1, done - 1 > last_change

    def _cause_without_loss(self, done: int, violation: Violation) -> Cause:
        """A state that has lost nothing is what a kill would leave, so it is explained like one."""
        if self._intended_result is None:
            return Cause()
        history = self._run.history.after(done)

        def is_acceptable(tree: Tree) -> bool:
            return isinstance(self._judge.judge(State(tree, history)), Accepted)

        so_far = Trace(self._run.trace.initial, self._ops[:done])
        sound = self._judge.oracle.sound_paths(so_far.final)
        return causes.explain(
            so_far, self._intended_result, history.acknowledged_at, is_acceptable, sound, kind=violation.kind
        )

    def _failed_sync_before(self, crash: CrashState) -> int | None:
        ops = self._ops[: crash.moment.done]
        return next((at for at, op in enumerate(ops) if op.is_failed_sync), None)

    def _has_stopped_at(self, failed_sync: int, crash: CrashState, violation: Violation) -> bool:
        """--verify may take any output for an acknowledgement, but no promise can make a recovery fail."""
        later = self._ops[failed_sync : crash.moment.done]
        has_spoken = any(op.kind in SEEN_BY_CLIENTS and not (op.kind is Kind.EXIT and op.length) for op in later)
        return not any(op.changes for op in later) and (violation.kind == "recovery-failed" or not has_spoken)

    def _passes_if_failed_syncs_keep_data(self, crash: CrashState) -> bool:
        kinder_model = replace(crash.unsynced.model, failed_syncs_lose_data=False)
        unsynced = unsynced_at(self._run.trace, kinder_model, crash.moment)
        kinder = CrashState(crash.moment, unsynced, unsynced.same_as(crash.lost))
        return isinstance(self._judge.judge(self._run.crash_state(kinder)), Accepted)

    def _blame_failed_sync(self, violation: Violation, roots: frozenset[ChangeId], index: int) -> _Explanation:
        notes = {index: "fails, and what it was to save never reaches the disk"}
        cause = Cause("failed-sync-trusted", self._ops[index].path, ADVICE["failed-sync-trusted"], notes)
        return _Explanation(violation.kind, roots, cause, index)

    def _fix_for(self, diagnosis: Diagnosis) -> str:
        if diagnosis.syncs:
            return "; ".join(map(self._sync_in_words, diagnosis.syncs))
        return ADVICE.get(diagnosis.cause, "").format(escape(diagnosis.path))

    def _sync_in_words(self, sync: MissingSync) -> str:
        between = (sync.after, sync.before)
        steps = steps_of(self._ops[: sync.before + 1], dict.fromkeys(between, ""), between)
        what = escape(sync.op.path)
        if sync.is_directory:
            what = "the directory" if sync.op.path == "." else f"the directory {what}"
        return f"fsync {what} after {steps[sync.after].number} and before {steps[sync.before].number}"

    def _notes_on_losses(self, crash: CrashState) -> dict[int, str]:
        notes: dict[int, str] = {}
        for change in crash.unsynced.roots(crash.lost):
            if change.index in notes or len(notes) == _MAX_NOTED_LOSSES:
                continue
            if change.part is Part.TIME:
                notes[change.index] = "the file's new modification time is not on disk"
            else:
                parts = (other for other in crash.unsynced.changes if other.index == change.index)
                extent = "not" if all(part in crash.lost for part in parts) else "only partly"
                why = ": the directory is not synced" if change.op.kind in CHANGES_NAMES else ""
                notes[change.index] = f"{extent} on disk{why}"
        return notes

    def _add_to_group(
        self, crash: CrashState, violation: Violation, why: _Explanation, *, shrunk: bool = False, new_states: int = 0
    ) -> None:
        """Counts the state in its group at its moment. A group shows its first state, until a shrunk one comes."""
        if isinstance(violation, FailedInRecovery):
            group = violation.finding.group
        else:
            # Numbered files, like the segments of a log, are written by the same code.
            group = why.cause.name or why.kind, re.sub("[0-9]+", "*", self._naming.pattern(why.cause.path))
        by_group = self._findings.setdefault(crash.moment, {})
        key_with_kind = (*group, violation.kind)  # The kinds stay apart, since --allow may excuse only one of them.
        finding = by_group.get(key_with_kind)
        states = (finding.states if finding else 0) + new_states
        if not finding or (shrunk and not finding.shrunk):
            finding = replace(self._finding(crash, violation, why), group_key=group[1], shrunk=shrunk)
        by_group[key_with_kind] = replace(finding, states=states)

    def _finding(self, crash: CrashState, violation: Violation, why: _Explanation) -> Finding:
        ops = self._ops[: crash.moment.done]
        during = "" if crash.moment.returned else " before the write returns"
        ending = [(len(ops), f"power lost{during}{model_named(crash.unsynced.model.name).remark}")]
        steps = timeline(ops, why.cause.notes, [*self._how.events, *ending], lost=why.shown_as_lost)
        described = stored.describe(self._run.trace, self._points, crash)
        if isinstance(violation, FailedInRecovery):
            second = violation.finding
            return replace(second, timeline=[*steps, *second.timeline], crashes=[described, *second.crashes])
        blamed = ""
        if why.blamed is not None and self._ops[why.blamed].kind not in (Kind.PRINT, Kind.EXIT):
            blamed = str(self._points.get(point_before(self._ops, why.blamed), ""))
        return Finding(
            kind=violation.kind,
            cause=why.cause.name,
            detail=violation.detail,
            timeline=steps,
            fix=why.cause.fix if why.fix_is_tested else "",
            hint="" if why.fix_is_tested else why.cause.fix,
            blamed=blamed,
            crashes=[described],
        )


def _is_like(outcome: Outcome, violation: Violation) -> bool:
    """A failure of the state itself is not like one of its recovery, even if they are of one kind."""
    return isinstance(outcome, Violation) and type(outcome) is type(violation) and outcome.kind == violation.kind

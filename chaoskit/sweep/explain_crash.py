"""The explain stage for crash states: one finding for each cause, shown by the smallest state that has it.

A failing state is shrunk to its fewest losses, and then moved to the earliest moment at which they do harm.
crash_causes.py says why that state fails. A state may fail for several reasons, so the losses that one reason accounts
for are then restored. If it still fails, it is explained again. So is a state in a window that still fails once the
harm of that window is repaired.
"""

import dataclasses
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from msgspec.structs import replace

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.naming import Naming
from chaoskit.core.op import CHANGES_NAMES, LOOKS, Kind
from chaoskit.core.result import Finding
from chaoskit.core.run import Run, State
from chaoskit.core.timeline import timeline
from chaoskit.core.trace import LONG_OPS, Trace
from chaoskit.crash import shrink, stored
from chaoskit.crash.explore import CrashState
from chaoskit.crash.models import model_named
from chaoskit.crash.moments import Moment, moments_of, point_before
from chaoskit.crash.unsynced import Change, ChangeId, change_id
from chaoskit.oracle.causes import Cause
from chaoskit.oracle.protocol import Outcome
from chaoskit.oracle.windows import Repair
from chaoskit.sweep.crash_causes import CrashCauses, Reason, notes_on_losses
from chaoskit.sweep.explain import causes_of, files_of, numberless
from chaoskit.sweep.judge import Judge, flaky_checker
from chaoskit.sweep.verify import VerifiedRun

_MAX_CONFIRMED = 100  # After so many failing states, only one of a new kind is recovered a second time.
# Once a sync was found missing so many times for one file, a later loss in that file is not shrunk again.
_ENOUGH_REPEATS = 4
_UNSHRUNK = "the sweep ended before this state was shrunk. `repro` goes on with that, and finds its cause."
_Target = tuple[str, str, bool]  # This is a kind of violation, a file's pattern, and whether its name is what is lost.


class FailedInRecovery(Violation):
    """The state itself is fine, but a fault in its recovery is not. `finding` tells of that second fault."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.kind, finding.detail)
        self.finding = finding


@dataclass(frozen=True)
class _Explanation:
    """Why one state fails. It is kept, so that other states with the same losses need no shrinking."""

    kind: str
    roots: frozenset[ChangeId]
    reasons: Sequence[Reason]
    # It holds while the count of operations is in this range. A later acknowledgement may make the same losses worse.
    holds_for: range


@dataclass(frozen=True)
class Explaining:
    """How far failing states are to be explained."""

    budget: Budget = field(default_factory=Budget)  # Once it is spent, a state is reported as it was found.
    needs_causes: bool = False  # --allow may excuse a cause, so a state without one is no finding yet.
    presumes: bool = True  # This is false if a cause may be excused, so that each must be shown by itself.
    shrinks: bool = True  # A state from a report may be the smallest and earliest already.
    on_found: Callable[[Moment, Violation], None] = lambda moment, violation: None
    events: Sequence[tuple[int, str]] = ()  # A timeline shows each of these after so many operations.


class CrashExplainer:
    """Collects the failing states of one run through `add`, and gives their `findings` by moment."""

    def __init__(
        self,
        run: VerifiedRun,
        naming: Naming,
        judge: Judge,
        plain_judge: Judge,
        clean: Run | None,
        how: Explaining,
        repair: Repair | None = None,
    ) -> None:
        """Causes are sought with `plain_judge`, which strikes no recovery. `clean` is the run without a fault.

        With `repair`, a state counts as failing only if it still does once it is repaired in that way.
        """
        self._run = run
        self._ops = run.trace.ops
        self._naming = naming
        self._points = naming.points(self._ops)
        self._judge, self._plain_judge, self._clean = judge, plain_judge, clean
        self._how = how
        self._repair = repair
        self._behind_windows: dict[Repair, CrashExplainer] = {}
        self._all_moments = cache(partial(_moments_to_move_back_to, run.trace))
        run_causes = causes_of(run.run, partial(self._outcome_in_time, plain_judge), judge.oracle, clean)
        self._prefixes = run_causes.prefixes
        self._causes = CrashCauses(run, run_causes, self._all_moments)
        self._confirmed = Counter[str]()
        self._explanations: list[_Explanation] = []
        self._missing_syncs: dict[_Target, list[Reason]] = {}
        self._findings: dict[Moment, dict[tuple[str, ...], Finding]] = {}

    def findings(self) -> dict[Moment, list[Finding]]:
        findings = {moment: list(by_group.values()) for moment, by_group in self._findings.items()}
        for explainer in self._behind_windows.values():
            for moment, hidden in explainer.findings().items():
                findings.setdefault(moment, []).extend(hidden)
        return findings

    def add(self, crash: CrashState, violation: Violation, *, is_new: bool = True) -> None:
        """Explains a failing state, and counts it if it `is_new`.

        Raises Inconclusive if the failure does not recur, or if the budget leaves no time to see whether it does.
        """
        new_states = 1 if is_new else 0
        while True:
            known = self._add_as_known(crash, violation, new_states)
            reasons = known or self._add_as_new(crash, violation, new_states)
            roots = crash.unsynced.roots(crash.lost)
            others = [root for root in roots if not any(reason.accounts_for(root) for reason in reasons)]
            try:
                if len(others) == len(roots):
                    return self._add_what_its_window_hides(crash, violation, reasons)
                crash = CrashState(crash.moment, crash.unsynced, crash.unsynced.with_consequences(others))
                outcome = self._outcome_of(crash)
            except BudgetSpent:
                return self._require_no_causes()
            if not isinstance(outcome, Violation):
                return None
            violation, new_states = outcome, 0

    def _add_what_its_window_hides(self, crash: CrashState, violation: Violation, reasons: Sequence[Reason]) -> None:
        """The state fails even with nothing lost. Its losses may do a harm of their own all the same."""
        if not crash.lost or not reasons or self._repair or violation.kind == "hang":
            return
        if isinstance(violation, FailedInRecovery) or not (found := self._causes.beside_its_window(crash, reasons)):
            return
        rest, repair = found
        if repair not in self._behind_windows:
            judge = self._plain_judge
            explainer = CrashExplainer(self._run, self._naming, judge, judge, self._clean, self._how, repair)
            self._behind_windows[repair] = explainer
        self._behind_windows[repair].add_if_it_fails(rest)

    def add_if_it_fails(self, crash: CrashState) -> None:
        if isinstance(outcome := self._outcome_of(crash), Violation):
            self.add(crash, outcome, is_new=False)

    def _add_as_known(self, crash: CrashState, violation: Violation, new_states: int) -> list[Reason]:
        """Counts the state for each known reason that it has, and gives those."""
        lost = set(map(change_id, crash.lost))
        reasons = [
            reason
            for known in self._explanations
            if known.kind == violation.kind and crash.moment.done in known.holds_for and known.roots <= lost
            for reason in known.reasons
            if reason.state.moment <= crash.moment
        ] or self._presumed_reasons(crash, violation)
        for number, reason in enumerate(reasons):
            self._add_to_group(crash, violation, reason, new_states=0 if number else new_states)
        return reasons

    def _presumed_reasons(self, crash: CrashState, violation: Violation) -> list[Reason]:
        """A loss in a file whose sync is missing again and again is taken to have that reason too."""
        often = {
            root: repeats[0]
            for root in (crash.unsynced.roots(crash.lost) if self._how.presumes else ())
            if len(repeats := self._missing_syncs.get(self._target_of(violation, root), [])) >= _ENOUGH_REPEATS
        }
        return [dataclasses.replace(reason, accounts_for=often.__contains__) for reason in list(often.values())[:1]]

    def _target_of(self, violation: Violation, lost: Change) -> _Target:
        return violation.kind, numberless(self._naming.pattern(lost.op.path)), lost.op.kind in CHANGES_NAMES

    def _add_as_new(self, crash: CrashState, violation: Violation, new_states: int) -> list[Reason]:
        try:
            has_time = self._confirmed.total() < _MAX_CONFIRMED and not self._how.budget.is_spent
            if has_time or violation.kind not in self._confirmed:
                self._confirm(crash, violation)
        except BudgetSpent:
            raise Inconclusive(
                f"a state was rejected as the budget ended. Raise --budget. {violation.detail}"
            ) from None
        try:
            return self._shrink_and_explain(crash, violation, new_states)
        except (BudgetSpent, KeyboardInterrupt) as ending:
            if not self._how.needs_causes:
                notes = notes_on_losses(crash)
                unknown = Reason(crash, Cause(hint=_UNSHRUNK, notes=notes), None, shown_as_lost=frozenset(notes))
                self._add_to_group(crash, violation, unknown, new_states=new_states)
            if isinstance(ending, KeyboardInterrupt):
                raise
            self._require_no_causes()
            return []

    def _require_no_causes(self) -> None:
        if self._how.needs_causes:
            raise Inconclusive("the budget ended before the cause of a failure was found. Raise --budget.") from None

    def _shrink_and_explain(self, crash: CrashState, violation: Violation, new_states: int) -> list[Reason]:
        without_loss = CrashState(crash.moment, crash.unsynced, frozenset())
        if crash.lost and self._fails_like(violation, without_loss):
            crash = without_loss
            if known := self._add_as_known(crash, violation, new_states):
                return known
        earliest = crash
        if self._how.shrinks:
            crash = shrink.fewest_losses(crash, partial(self._fails_like, violation))
            moments = self._all_moments()
            earliest = shrink.earliest(self._run.trace, crash, moments, partial(self._loss_fails_like, violation))
        if isinstance(violation, FailedInRecovery):
            notes = notes_on_losses(earliest)
            reasons = [Reason(earliest, Cause(notes=notes), None, shown_as_lost=frozenset(notes))]
        else:
            reasons = self._causes.reasons_for(earliest, violation, crash.moment)
        self._remember(crash, earliest, violation, reasons)
        for number, reason in enumerate(reasons):
            self._add_to_group(reason.state, self._violation_of(reason.state), reason, shrunk=True)
            self._add_to_group(crash, self._violation_of(crash), reason, new_states=0 if number else new_states)
        return reasons

    def _remember(self, crash: CrashState, earliest: CrashState, violation: Violation, reasons: list[Reason]) -> None:
        roots, done = earliest.unsynced.roots(earliest.lost), crash.moment.done
        last = len(self._ops)
        if missing := next((reason for reason in reasons if reason.is_a_missing_sync), None):
            self._missing_syncs.setdefault(self._target_of(violation, roots[0]), []).append(missing)
        elif not roots:
            last = done
        else:
            tellings = self._prefixes.tellings
            last = next(iter(tellings[bisect_left(tellings, done) :]), last)
        holds_for = range(earliest.moment.done, last + 1)
        if not isinstance(violation, FailedInRecovery) or roots:
            self._explanations.append(
                _Explanation(violation.kind, frozenset(map(change_id, roots)), reasons, holds_for)
            )

    def _confirm(self, crash: CrashState, violation: Violation) -> None:
        if not isinstance(self._judge.judge_afresh(self._run.crash_state(crash)), Violation):
            raise flaky_checker(violation)
        self._confirmed[violation.kind] += 1
        self._how.on_found(crash.moment, violation)

    def _outcome_in_time(self, judge: Judge, state: State) -> Outcome:
        self._how.budget.require_time()
        return self._outcome_by(judge, state)

    def _outcome_by(self, judge: Judge, state: State) -> Outcome:
        outcome = judge.judge(state)
        return judge.judge(self._repair(state)) if self._repair and isinstance(outcome, Violation) else outcome

    def _outcome_of(self, crash: CrashState) -> Outcome:
        return self._outcome_in_time(self._judge, self._run.crash_state(crash))

    def _violation_of(self, crash: CrashState) -> Violation:
        outcome = self._outcome_by(self._judge, self._run.crash_state(crash))
        assert isinstance(outcome, Violation)
        return outcome

    def _fails_like(self, violation: Violation, crash: CrashState) -> bool:
        """A failure of the state itself is not like one of its recovery, even if they are of one kind."""
        outcome = self._outcome_of(crash)
        return isinstance(outcome, Violation) and type(outcome) is type(violation) and outcome.kind == violation.kind

    def _loss_fails_like(self, violation: Violation, crash: CrashState) -> bool:
        """At a moment that fails in the same way with nothing lost, the loss is not what does the harm."""
        without_loss = CrashState(crash.moment, crash.unsynced, frozenset())
        return self._fails_like(violation, crash) and not self._fails_like(violation, without_loss)

    def _add_to_group(
        self, crash: CrashState, violation: Violation, why: Reason, *, shrunk: bool = False, new_states: int = 0
    ) -> None:
        """Counts the state in its group at its moment. A group shows its first state, until a shrunk one comes."""
        files = files_of(why.cause, self._naming, self._run.trace.initial)
        if isinstance(violation, FailedInRecovery):
            group, files = violation.finding.group, violation.finding.files
        else:
            group = why.cause.name or violation.kind, files[0] if files else ""
        by_group = self._findings.setdefault(crash.moment, {})
        key_with_kind = (*group, violation.kind)  # The kinds stay apart, since --allow may excuse only one of them.
        finding = by_group.get(key_with_kind)
        states = (finding.states if finding else 0) + new_states
        files = list(dict.fromkeys([*(finding.files if finding else ()), *files]))
        if not finding or (shrunk and not finding.shrunk):
            finding = replace(self._finding(crash, violation, why), group_key=group[1], shrunk=shrunk)
        by_group[key_with_kind] = replace(finding, states=states, files=files)

    def _finding(self, crash: CrashState, violation: Violation, why: Reason) -> Finding:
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
            fix=why.cause.fix,
            hint=why.cause.hint,
            blamed=blamed,
            crashes=[described],
        )


def _moments_to_move_back_to(trace: Trace) -> list[Moment]:
    """A long trace gets none, since trying them is too slow."""
    if len(trace.ops) > LONG_OPS:
        return []
    indexes = (index for index, op in enumerate(trace.ops) if op.is_point and op.kind not in LOOKS)
    return [moment for index in indexes for moment in moments_of(trace.ops, index)]

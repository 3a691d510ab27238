"""What --depth 2 does with each accepted state: it records the recovery, and strikes that with a further fault.

`check` and `run` both use this. What the struck recovery leaves is recovered again, and held to the first run's
promises. A recovery promises nothing itself, and may well fail when it is struck.
"""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from msgspec.structs import replace as replace_fields

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.fault import POWER_LOSS, Fault, OnDisk
from chaoskit.core.naming import Naming
from chaoskit.core.op import LOOKS, READS, Kind
from chaoskit.core.request import CheckRequest, Options
from chaoskit.core.result import Coverage, Crash, Finding, Step
from chaoskit.core.rule import Point, Rule, locate
from chaoskit.core.run import Death, Run, State, crash_signal_of
from chaoskit.core.schedule import Schedule
from chaoskit.core.tree import Tree
from chaoskit.crash.aim import Aim
from chaoskit.oracle.protocol import Accepted, Outcome
from chaoskit.sweep.allowed import worth_showing
from chaoskit.sweep.explain import RealFault, timeline_of
from chaoskit.sweep.explain_crash import Explaining, FailedInRecovery
from chaoskit.sweep.judge import Judge, flaky_checker
from chaoskit.sweep.plan import faults_at, ops_done_at_kill
from chaoskit.sweep.search import CrashSearch, points_from
from chaoskit.sweep.search_result import SearchResult, combined
from chaoskit.sweep.search_run import Scope
from chaoskit.sweep.verify import VerifiedRun, verify

# A power loss leaves very many states. Of those whose recoveries make the same calls, only so many get real faults.
_LIKE_RECOVERIES = 3
_RECOVERY_STARTS = "recovery starts"


@dataclass
class Replaying:
    """Narrows the second fault down to the one of an id."""

    rule: Rule
    crash: Crash | None = None  # For a power loss, this is the very state that a report describes.
    keep: Callable[[Tree], object] = lambda tree: None  # This is given what the fault has left.
    has_fired: bool = False


def replaying_of(schedule: Schedule, crashes: Sequence[Crash], keep: Callable[[Tree], object]) -> Replaying | None:
    """`crashes` are those of the finding that is to be reproduced, if there is one.

    An earlier release has filed a second power loss under the id of the first fault, so only `crashes` tell of it.
    """
    of_first_fault = 1 if schedule.rules and schedule.rule.fault.on_disk else 0
    second = next(iter(crashes[of_first_fault:]), None)
    if schedule.in_recovery:
        return Replaying(schedule.in_recovery, second, keep)
    return Replaying(Rule(POWER_LOSS, (Point.parse(second.point),)), second, keep) if crashes[1:] and second else None


@dataclass(frozen=True)
class RecoveryFaults:
    options: Options
    faults: Sequence[Fault]
    model_names: Sequence[str]
    wildcards: Sequence[str]  # These are the patterns of the program's temporary names.
    states: int  # This is `Scope.states` for each recovery.
    replaying: Replaying | None = None
    _passed: Counter[Hashable] = field(default_factory=Counter)
    _failed: set[Hashable] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def as_deep_test(self, judge: Judge, state: State) -> Outcome:
        """Serves `CrashSearch`, whose states have nothing unsynced."""
        result = self.strike(judge, state, None)
        if result.findings:
            return FailedInRecovery(worth_showing(result.findings, self.options)[0])
        if result.inconclusive_reason:
            return Inconclusive(result.inconclusive_reason)
        return Accepted(sequences=result.sequences, death=result.death)

    def strike(self, judge: Judge, state: State, past: VerifiedRun | None) -> SearchResult:
        """`past` is the run that has left the state, unless the power has gone since."""
        recovery = _Recovery(self, judge, state, past)
        if self.replaying:
            return recovery.replay(self.replaying)
        result = recovery.with_power_cuts() + combined(map(recovery.with_kill, recovery.rules(kills=True)))
        with self._lock:
            is_due = (
                past is not None or recovery.shape in self._failed or self._passed[recovery.shape] < _LIKE_RECOVERIES
            )
        if not is_due:
            return result
        real = combined(map(recovery.with_real_fault, recovery.rules(kills=False)))
        with self._lock:
            if real.findings:
                self._failed.add(recovery.shape)
            elif not past:
                self._passed[recovery.shape] += 1
        return result + real


class _Recovery:
    """One state's recovery, which is recorded without a fault when this is made."""

    def __init__(self, of_all: RecoveryFaults, judge: Judge, state: State, past: VerifiedRun | None) -> None:
        self._of_all = of_all
        self._faults = [of_all.replaying.rule.fault] if of_all.replaying else of_all.faults
        self._judge = judge
        self._state = replace(state, fault=judge.fault)
        self._past = past
        self._strikes_reads = isinstance(of_all.options, CheckRequest) and of_all.options.reads
        self._clean = self._record_clean()
        self._ops = self._clean.trace.ops
        runs = [self._ops]
        # It is recorded again to see which of its own names are temporary, so that the ids hold.
        if any(op.kind in (Kind.CREATE, Kind.MKDIR) for op in self._ops):
            runs.append(self._record_clean().trace.ops)
        self._naming = Naming(runs, of_all.wildcards)
        self._points = self._naming.points(self._ops)
        self.shape = tuple(self._points.values())

    def _record_clean(self) -> VerifiedRun:
        looks = {kind for fault in self._faults for kind in fault.looks} | (READS if self._strikes_reads else set())
        run = self._judge.system.record_recovery(self._state, looks=looks)
        if run.timed_out:
            raise Inconclusive("a recovery does not end while it is recorded for --depth 2. Raise --timeout.")
        return self._verify(run)

    def _verify(self, run: Run) -> VerifiedRun:
        return verify(replace(run, history=self._state.history.in_the_past()), self._judge.system.current_files())

    def rules(self, *, kills: bool) -> Iterator[Rule]:
        """A kill costs no run, and is tried at every point. Any other fault is, at the first and last of a class."""
        faults = [fault for fault in self._faults if fault.kills is kills and not fault.cuts_power]
        if not faults:
            return
        aim = Aim(self._clean.trace, (), self._of_all.model_names[0], self._naming.pattern)
        for fault in faults:
            indexes = [
                index
                for index in self._points
                if fault in faults_at(self._ops, index, [fault])
                and (self._ops[index].kind not in LOOKS or fault.own_looks or self._strikes_reads)
            ]
            chosen = indexes if kills else sorted(aim.representatives(indexes))
            yield from (Rule(fault, (self._points[index],)) for index in chosen)

    def replay(self, replaying: Replaying) -> SearchResult:
        rule = replaying.rule
        if not rule.fault.cuts_power:
            return self.with_real_fault(rule)
        index = locate(rule.steps, self._ops)
        if index is None:
            return SearchResult()
        replaying.has_fired = True
        run, search, how = self._with_past(self._clean), self._search_after(rule.fault), self._explaining()
        described = replaying.crash
        if not described:
            result = self.with_power_cuts([index])
            if not result.findings:
                return result
            described = worth_showing(result.findings, self._of_all.options)[0].crashes[0]
        crash, result = search.recorded(run, described, how)
        replaying.keep(run.crash_state(crash).tree)
        return self._as_sequel(result, rule)

    def with_power_cuts(self, indexes: Sequence[int] = ()) -> SearchResult:
        fault = next((fault for fault in self._faults if fault.cuts_power), None)
        if not fault:
            return SearchResult()
        search, shift = self._search_after(fault), self._past_op_count
        scope = Scope({shift + index for index in indexes or points_from(self._clean.trace)}, self._of_all.states)
        results = search.at_points(self._with_past(self._clean), scope, how=self._explaining())
        by_index = {
            index: self._as_sequel(result, Rule(fault, (self._points[index - shift],)))
            for index, result in results.items()
        }
        return search.as_one(by_index, scope.budget)

    def with_kill(self, rule: Rule) -> SearchResult:
        """The state is derived from the clean recovery. Only one that is not accepted gets a real SIGKILL."""
        index = locate(rule.steps, self._ops)
        assert index is not None
        left = self._clean.state_after(ops_done_at_kill(self._ops, index, rule.fault)).tree
        if isinstance(self._judge.after(rule.fault).judge(State(left, self._state.history)), Accepted):
            return SearchResult(sequences=1)
        real = self.with_real_fault(rule)
        if real.findings or real.inconclusive_reason:
            return real
        return SearchResult(inconclusive_reason=f"{rule} in the recovery depends on timing: a real kill does no harm.")

    def with_real_fault(self, rule: Rule) -> SearchResult:
        run = self._judge.system.record_recovery(self._state, Schedule.of(rule))
        if run.timed_out:
            return self._after_timeout(rule)
        if run.unfired:
            return SearchResult(coverage=Coverage(complete=False))
        died_of = crash_signal_of(run.trace)
        is_new = died_of not in ("", crash_signal_of(self._clean.trace))
        result = self._judged(self._verify(run), rule)
        return replace(result, death=Death(died_of, rule, is_in_recovery=True)) if is_new else result

    def _judged(self, struck: VerifiedRun, rule: Rule) -> SearchResult:
        if replaying := self._of_all.replaying:
            replaying.has_fired = True
            replaying.keep(struck.trace.final)
        if rule.fault.on_disk is OnDisk.SYNC_LOST:
            return self._as_sequel(self._after_lost_sync(struck, rule.fault), rule)
        judge, left = self._judge.after(rule.fault), State(struck.trace.final, self._state.history)
        outcome = judge.judge(left)
        if isinstance(outcome, Violation) and judge.accepts(left):
            outcome = flaky_checker(outcome)
        if not isinstance(outcome, Violation):
            return SearchResult(
                inconclusive_reason=str(outcome) if isinstance(outcome, Inconclusive) else "", sequences=1
            )
        # A recovery acknowledges nothing, but one that exits 0 has gone on past the fault.
        exits = struck.trace.indexes_of(Kind.EXIT) if struck.trace.exit_status == 0 else []
        explaining = RealFault(struck.run, rule, judge, self._naming, self._clean.run, exits)
        return self._as_sequel(SearchResult(explaining.findings_for(outcome)), rule)

    def _after_timeout(self, rule: Rule) -> SearchResult:
        run = self._judge.system.record_recovery(self._state, Schedule.of(rule))
        if run.unfired or not run.timed_out:
            return SearchResult(inconclusive_reason=f"a recovery has timed out, with {rule} armed. Raise --timeout.")
        detail = f"after the fault, the recovery does not end in {run.wall_s:.0f} s"
        return self._as_sequel(SearchResult([Finding(kind="hang", detail=detail, timeline=timeline_of(run))]), rule)

    def _after_lost_sync(self, struck: VerifiedRun, fault: Fault) -> SearchResult:
        indexes = points_from(struck.trace, struck.trace.first_faulted() or 0)
        search, scope = self._search_after(fault), Scope({self._past_op_count + index for index in indexes}, 0)
        results = search.at_points(self._with_past(struck), scope, failed_syncs_lose_data=True, how=self._explaining())
        return search.as_one(results, scope.budget)

    @property
    def _past_op_count(self) -> int:
        return len(self._past.trace.ops) if self._past else 0

    def _with_past(self, recovery: VerifiedRun) -> VerifiedRun:
        return self._past.followed_by(recovery) if self._past else recovery

    def _explaining(self) -> Explaining:
        return Explaining(needs_causes=True, events=[(self._past_op_count, _RECOVERY_STARTS)] if self._past else ())

    def _search_after(self, fault: Fault) -> CrashSearch:
        of_all = self._of_all
        return CrashSearch(self._judge.after(fault), of_all.options, of_all.model_names, self._naming, self._clean.run)

    def _as_sequel(self, result: SearchResult, rule: Rule) -> SearchResult:
        findings = [self._finding_in_recovery(finding, rule) for finding in result.findings]
        return replace(result, findings=findings, sequences=1)

    def _finding_in_recovery(self, finding: Finding, rule: Rule) -> Finding:
        """The crash states of a recovery with a past are built from both traces, so those show both already."""
        finding = replace_fields(finding, then_in_recovery=str(rule))
        if self._past and finding.crashes:
            return replace_fields(finding, blamed="")
        before = timeline_of(self._past.run) if self._past else []
        steps = [*before, Step(None, _RECOVERY_STARTS), *finding.timeline]
        files = [f"{each} (in recovery)" for each in finding.files]
        return replace_fields(finding, timeline=steps, group_key=f"recovery of {finding.group_key}", files=files)

"""The execute stage of `check`: tries schedules on a system, and takes each through the later stages to an Attempt.

The fault's row says how a schedule is tried:

- Most faults are really injected, and the directory that the run leaves is judged in place: `with_real_fault`.
- A kill leaves what the clean run had done up to the point, so its state is derived from that: `with_derived_kill`.
- The crash states of a power cut are built from the clean run too: see power_cuts.py.
- A lost sync is really injected, and the crash states of that run are searched: `with_lost_sync`.
- A file is damaged in what the clean run has left: see at_rest.py.

Once a kill or a real fault has left an accepted state, further faults may follow it: see sequels.py.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from chaoskit.core import evidence
from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.fault import Action, Fault, OnDisk
from chaoskit.core.op import Kind
from chaoskit.core.result import Crash, Finding
from chaoskit.core.rule import Point, Rule, locate
from chaoskit.core.run import Run, State, crash_signal_of, seconds
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.core.timeline import timeline
from chaoskit.core.tree import Tree
from chaoskit.crash import stored
from chaoskit.crash.aim import Aim
from chaoskit.oracle.protocol import Accepted, Outcome
from chaoskit.sweep.allowed import has_standing
from chaoskit.sweep.explain import RealFault, timeline_of
from chaoskit.sweep.explain_crash import Explaining
from chaoskit.sweep.file_judging import FileJudging
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.plan import ops_done_at_kill
from chaoskit.sweep.search import CrashSearch, points_from
from chaoskit.sweep.search_result import SearchResult
from chaoskit.sweep.search_run import Scope
from chaoskit.sweep.stand_ins import stand_ins
from chaoskit.sweep.verdict import Attempt
from chaoskit.sweep.verify import VerifiedRun, verify
from chaoskit.system.protocol import System
from chaoskit.workload.attended import Attendant

_STATES_AFTER_A_LOST_SYNC = 50
_UNCONFIRMED = "a state was rejected as the budget ended. Raise --budget."


class FurtherFaults(Protocol):
    """Tries the faults that follow a first one. sequels.py implements this."""

    def are_due_after(self, run: Run) -> bool: ...

    def after(self, executor: "Executor", schedule: Schedule, run: VerifiedRun) -> SearchResult: ...


@dataclass(frozen=True)
class Executor:
    """Tries schedules on one replica of the system.

    `clean` is the run that their last rules were planned on, which has had no other fault than their lead-up. `aim` has
    its classes.
    """

    system: System
    clean: VerifiedRun
    aim: Aim
    search: CrashSearch
    files: FileJudging | None  # This is there if no checker is.
    further: FurtherFaults | None = None

    def on(self, system: System) -> "Executor":
        """Gives the executor for another replica of the system."""
        return replace(self, system=system, search=self.search.on(system))

    def after(self, fault: Fault) -> "Executor":
        """Gives the executor for the states that this fault leaves."""
        return replace(self, search=self.search.after(fault))

    @property
    def _judge(self) -> Judge:
        return self.search.plain_judge

    def attempt(self, schedule: Schedule, derived_at: int | None, budget: Budget) -> Attempt:
        """With `derived_at`, the schedule ends in a kill, whose state is derived from the clean run at that index."""
        if derived_at is not None:
            return self.with_derived_kill(schedule, derived_at)
        if schedule.rule.fault.on_disk is OnDisk.SYNC_LOST:
            return self.with_lost_sync(schedule, budget)
        return self.with_real_fault(schedule)

    def with_real_fault(
        self, schedule: Schedule, keep: Path | None = None, attendant: Attendant | None = None
    ) -> Attempt:
        if self._is_end_of_service(schedule):
            hold = (schedule.rule.point, attendant) if attendant else None
            run, tried = self.system.run(schedule.lead_up, whole=True, hold=hold), schedule
        elif attendant:
            run, tried = self.system.run(schedule, whole=True, hold=(schedule.rule.point, attendant)), schedule
        else:
            run, tried = self._run_until_fired(schedule, whole=self.further is not None)
        if keep:
            self.system.keep_files(keep)
        # The trace can be compared with the directory only until that is recovered.
        to_follow = self._verified_for_further_faults(run)
        executor, is_in_place = self.after(schedule.rule.fault).for_states_of(run, only_the_end=not to_follow)
        started = time.monotonic()
        outcome = executor._judge_what_is_left(run, is_in_place=is_in_place)
        if isinstance(outcome, Accepted) and tried != schedule:
            outcome = Accepted(f"the run did not come to this point, so {tried.rule.point} stood in for it")
        recovery_s = round(time.monotonic() - started, 4)
        findings = self._explain(run, tried.rule, outcome, executor._judge) if isinstance(outcome, Violation) else []
        attempt = Attempt(
            schedule=schedule,
            fired=not run.unfired,
            outcome=findings[0] if isinstance(outcome, Violation) else outcome,
            more_findings=findings[1:],
            recovery_s=recovery_s if isinstance(outcome, Accepted) else None,
            timeline=timeline_of(run, whole=True) if keep else None,
            died_of=self._died_of(run),
        )
        if to_follow and not has_standing(attempt.findings, self.system.request) and not attempt.inconclusive_reason:
            attempt = replace(attempt, search=executor._follow(tried, to_follow))
        return with_evidence(attempt, run)

    def _died_of(self, run: Run) -> str:
        """A program may crash a helper of its own on purpose, and then does so without any fault too."""
        signal = crash_signal_of(run.trace)
        return "" if run.unfired or signal == crash_signal_of(self.clean.trace) else signal

    def _verified_for_further_faults(self, run: Run) -> VerifiedRun | Inconclusive | None:
        if not self.further or run.unfired or run.timed_out or not self.further.are_due_after(run):
            return None
        try:
            return verify(run, self.system.current_files())
        except Inconclusive as reason:
            return reason

    def _follow(self, schedule: Schedule, run: VerifiedRun | Inconclusive) -> SearchResult:
        assert self.further
        try:
            if isinstance(run, Inconclusive):
                raise run
            return self.further.after(self, schedule, run)
        except Inconclusive as reason:
            return SearchResult(inconclusive_reason=str(reason))

    def _run_until_fired(self, schedule: Schedule, *, whole: bool = False) -> tuple[Run, Schedule]:
        """Gives the last run that it has made, and the schedule of that."""
        run = self.system.run(schedule, whole=whole)
        others = stand_ins(schedule, run.trace.ops, self.clean.trace.ops, self.aim, self.search.naming)
        while run.unfired and not run.timed_out and (other := next(others, None)):
            run, schedule = self.system.run(other, whole=whole), other
        return run, schedule

    def for_states_of(self, run: Run, *, only_the_end: bool = False) -> tuple["Executor", bool]:
        """Gives the executor that judges this faulted run. Also says if the directory is still as the run left it."""
        if not self.files or run.unfired or run.timed_out:
            return self, True
        oracle, has_used_system = self.files.oracle_for_faulted(self.system, run, only_the_end=only_the_end)
        search = replace(self.search, plain_judge=replace(self._judge, oracle=oracle, cache={}))
        return replace(self, search=search), not has_used_system

    def _is_end_of_service(self, schedule: Schedule) -> bool:
        """A server's kill after its last call waits for the client, which may be promised more after that call."""
        if not self.system.request.client or schedule.rule.fault.action is not Action.KILL_AFTER:
            return False
        ops = self.clean.trace.ops
        index = locate(schedule.rule.steps, ops)
        return index is not None and not any(op.is_point for op in ops[index + 1 :])

    def _judge_what_is_left(self, run: Run, *, is_in_place: bool) -> Outcome | None:
        """Gives None if the run ended without reaching the point, since there is then nothing to judge."""
        if run.unfired:
            return Inconclusive("it timed out before the fault. Raise --timeout.") if run.timed_out else None
        if run.timed_out:
            return Violation("hang", f"after the fault, the program does not end in {seconds(run.wall_s)}")
        outcome = self._judge.judge_afresh(State(run.trace.final, run.history, in_place=is_in_place))
        if isinstance(outcome, Violation) and self._accepts_a_copy(run, outcome):
            return Inconclusive(
                "the state was rejected, and a copy of it accepted. The checker is flaky, or depends on "
                f"more than the files' names and content. At first, {outcome.detail}"
            )
        return outcome

    def _accepts_a_copy(self, run: Run, violation: Violation) -> bool:
        """Judges a rejected state again, as rebuilt from the trace, so that a flaky checker raises no false alarm.

        The trace need not be verified, since an accepted copy makes the trial inconclusive and never a pass. No copy
        is tried after a hang, which the trial loop repeats, or if the run made a socket or a FIFO, which a copy lacks.
        """
        can_be_copied = violation.kind != "hang" and not run.trace.notes(Kind.SPECIAL)
        try:
            return can_be_copied and self._judge.accepts(State(run.trace.final, run.history))
        except BudgetSpent:
            raise Inconclusive(f"{_UNCONFIRMED} {violation.detail}") from None

    def _explain(self, run: Run, rule: Rule, violation: Violation, judge: Judge) -> list[Finding]:
        """`judge` is the one for the states of this faulted run."""
        request = self.system.request
        advice = ""
        if request.observe and request.ack is None and self.clean.history.printed:
            advice = "If the program commits in several steps, name the line that reports each with --ack."
        explaining = RealFault(run, rule, judge, self.search.naming, self.clean.run)
        return explaining.findings_for(violation, advice)

    def can_derive_kills(self) -> bool:
        """A program that makes a socket or a FIFO is always really killed, since no Tree holds one."""
        return not (self.system.request.real_kills or self.clean.trace.notes(Kind.SPECIAL))

    def with_derived_kill(self, schedule: Schedule, index: int) -> Attempt:
        """A state that is not accepted is tried with a real SIGKILL, so that no finding rests on the shortcut."""
        started = time.monotonic()
        ops, kill = self.clean.trace.ops, schedule.rule.fault
        is_at_the_end = self._is_end_of_service(schedule)
        done = len(ops) if is_at_the_end else ops_done_at_kill(ops, index, kill)
        executor = self.after(kill)
        outcome = executor._judge.judge(self.clean.final_state() if is_at_the_end else self.clean.state_after(done))
        if isinstance(outcome, Accepted):
            recovery_s = round(time.monotonic() - started, 4)
            attempt = Attempt(schedule=schedule, fired=True, outcome=outcome, derived=True, recovery_s=recovery_s)
            if self.further and self.system.request.depth > 1:
                return replace(attempt, search=executor._follow(schedule, self.clean.up_to(done)))
            return attempt
        try:
            real = self.with_real_fault(schedule)
        except BudgetSpent:
            raise Inconclusive(_UNCONFIRMED) from None
        if real.outcome is not None and not isinstance(real.outcome, Accepted):
            return real
        if isinstance(outcome, Violation) and self._judge.oracle.knows_of_races:
            # No second run would come to the same state. The recorded run was a real one, and so is its state.
            run = self.clean.up_to(done)
            if not executor._judge.accepts(run.final_state()):
                finding, *more = self._explain(run.run, schedule.rule, outcome, executor._judge)
                return Attempt(schedule=schedule, fired=True, outcome=finding, more_findings=more, derived=True)
        instead = "leaves one that is accepted" if real.fired else "does not come to the point"
        reason = f"the recorded state at this point is rejected, and a real kill {instead}. It depends on timing."
        return replace(real, outcome=Inconclusive(reason))

    def with_lost_sync(self, schedule: Schedule, budget: Budget) -> Attempt:
        """Makes the sync fail in a real run, and then searches that run's crash states from the failure on."""
        run, tried = self._run_until_fired(schedule, whole=True)
        start = locate(tried.rule.steps, run.trace.ops)
        attempt = Attempt(schedule=schedule, fired=start is not None and not run.unfired, died_of=self._died_of(run))
        try:
            if attempt.fired or run.timed_out:
                verified = self._verify(run)
                states = self.system.request.states or _STATES_AFTER_A_LOST_SYNC
                scope = Scope(set(points_from(run.trace, start or 0)), states, budget)
                search = self.after(schedule.rule.fault).for_states_of(run)[0].search
                attempt = replace(attempt, search=search.after_point(verified, scope, failed_syncs_lose_data=True))
        except Inconclusive as reason:
            attempt = replace(attempt, outcome=reason)
        return with_evidence(attempt, run)

    def _verify(self, run: Run) -> VerifiedRun:
        if run.timed_out:
            raise Inconclusive("the program does not end after the failed sync. --faults eio tells if it hangs.")
        return verify(run, self.system.current_files())

    def _run_to_crash(self, schedule: Schedule) -> VerifiedRun:
        """Gives the run that the schedule's crash states are built from: the clean one, or a new one with the fault."""
        if schedule.ends_in_a_power_cut:
            return self.clean
        run, _ = self._run_until_fired(schedule, whole=True)
        if run.unfired and not run.timed_out:
            raise Inconclusive(f"the fault never fired: this run did not reach {schedule.rule.point}.")
        return self._verify(run)

    def with_recorded_state(
        self, schedule: Schedule, described: Crash, keep: Callable[[Tree], object], how: Explaining
    ) -> Attempt:
        """Judges exactly the state that a finding describes, and hands it to `keep`."""
        run = self._run_to_crash(schedule)
        executor = self if schedule.ends_in_a_power_cut else self.for_states_of(run.run)[0]
        keep(run.crash_state(stored.rebuild(run.trace, described)).tree)
        crash, result = executor.search.after(schedule.rule.fault).recorded(run, described, how)
        done = crash.moment.done
        steps = timeline(run.trace.ops[:done], {}, [(done, "power lost")], whole=True)
        return Attempt(schedule=schedule, fired=True, search=result, timeline=steps)

    def call_site(self, schedule: Schedule, finding: Finding) -> str:
        """Runs the program, or the recovery, once more up to the operation that is to blame."""
        blamed = Point.parse(finding.blamed)
        if schedule.in_recovery:
            return self.system.recovery_call_site(blamed, self._state_to_recover(Schedule(schedule.rules), finding))
        if not schedule.rules:
            return self.system.call_site(blamed, CLEAN)
        # The blamed call may lie on the path that the program takes only after the fault.
        may_lead_there = not schedule.rule.fault.kills and schedule.rule.point != blamed
        return self.system.call_site(blamed, schedule if may_lead_there else schedule.lead_up)

    def _state_to_recover(self, schedule: Schedule, finding: Finding) -> State:
        if not schedule.rules:
            return self.clean.final_state()
        run = self._run_to_crash(schedule)
        if schedule.rule.fault.on_disk:
            return run.crash_state(stored.rebuild(run.trace, finding.crashes[0]))
        return run.final_state()


def with_evidence(attempt: Attempt, run: Run) -> Attempt:
    return replace(attempt, evidence=evidence.of_run(run.trace, run.errors)) if attempt.has_failed else attempt

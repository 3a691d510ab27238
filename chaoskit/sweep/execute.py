"""The execute stage of `check`: tries schedules on a system, and takes each through the later stages to an Attempt.

The fault's row says how a schedule is tried:

- Most faults are really injected, and the directory that the run leaves is judged in place: `with_real_fault`.
- A kill leaves what the clean run had done up to the point, so its state is derived from that: `with_derived_kill`.
- The crash states of a power cut are built from the clean run too: see power_cuts.py.
- A lost sync is really injected, and the crash states of that run are searched: `with_lost_sync`.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from chaoskit.core import evidence
from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.fault import Action
from chaoskit.core.op import Flag, Kind, Op
from chaoskit.core.result import Crash, Finding
from chaoskit.core.rule import Point, locate
from chaoskit.core.run import Run, State
from chaoskit.core.schedule import CLEAN, Schedule
from chaoskit.core.timeline import timeline
from chaoskit.crash import stored
from chaoskit.crash.aim import Aim
from chaoskit.oracle.protocol import Accepted, Outcome
from chaoskit.sweep.explain import explain, timeline_of
from chaoskit.sweep.explain_crash import Explaining
from chaoskit.sweep.file_judging import FileJudging
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.search import CrashSearch, points_from
from chaoskit.sweep.search_run import Scope
from chaoskit.sweep.stand_ins import stand_ins
from chaoskit.sweep.verdict import Attempt
from chaoskit.sweep.verify import VerifiedRun, verify
from chaoskit.system import disk
from chaoskit.system.protocol import System
from chaoskit.workload.attended import Attendant

_STATES_AFTER_A_LOST_SYNC = 50
_UNCONFIRMED = "a state was rejected as the budget ended. Raise --budget."


@dataclass(frozen=True)
class Executor:
    """Tries schedules on one replica of the system. `clean` is a clean run, and `aim` has its classes."""

    system: System
    clean: VerifiedRun
    aim: Aim
    search: CrashSearch
    files: FileJudging | None  # This is there if no checker is.

    def on(self, system: System) -> "Executor":
        """Gives the executor for another replica of the system."""
        return replace(self, system=system, search=self.search.on(system))

    @property
    def _judge(self) -> Judge:
        return self.search.plain_judge

    def with_real_fault(
        self, schedule: Schedule, keep: Path | None = None, attendant: Attendant | None = None
    ) -> Attempt:
        if self._is_end_of_service(schedule):
            run, tried = self.system.run(CLEAN, hold=(schedule.rule.point, attendant) if attendant else None), schedule
        elif attendant:
            run, tried = self.system.run(schedule, hold=(schedule.rule.point, attendant)), schedule
        else:
            run, tried = self._run_until_fired(schedule)
        if keep:
            self.system.keep_files(keep)
        executor, is_in_place = self._for_states_of(run, only_the_end=True)
        started = time.monotonic()
        outcome = executor._judge_what_is_left(run, is_in_place=is_in_place)
        if isinstance(outcome, Accepted) and tried != schedule:
            outcome = Accepted(f"the run did not come to this point, so {tried.rule.point} stood in for it")
        recovery_s = round(time.monotonic() - started, 4)
        attempt = Attempt(
            schedule=schedule,
            fired=not run.unfired,
            outcome=executor._explain(run, outcome) if isinstance(outcome, Violation) else outcome,
            recovery_s=recovery_s if isinstance(outcome, Accepted) else None,
            timeline=timeline_of(run, whole=True) if keep else None,
        )
        return with_evidence(attempt, run)

    def _run_until_fired(self, schedule: Schedule, *, whole: bool = False) -> tuple[Run, Schedule]:
        """Gives the last run that it has made, and the schedule of that."""
        run = self.system.run(schedule, whole=whole)
        others = stand_ins(schedule, run.trace.ops, self.clean.trace.ops, self.aim, self.search.naming)
        while run.unfired and not run.timed_out and (other := next(others, None)):
            run, schedule = self.system.run(other, whole=whole), other
        return run, schedule

    def _for_states_of(self, run: Run, *, only_the_end: bool = False) -> tuple["Executor", bool]:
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
            return Violation("hang", f"after the fault, the program does not end in {run.wall_s:.0f} s")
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

    def _explain(self, run: Run, violation: Violation) -> Finding:
        request = self.system.request
        advice = ""
        if request.observe and request.ack is None and self.clean.history.printed:
            advice = "If the program commits in several steps, name the line that reports each with --ack."
        return explain(run, violation, self._judge, self.search.naming, self.clean.trace.final, advice)

    def can_derive_kills(self) -> bool:
        """A program that makes a socket or a FIFO is always really killed, since no Tree holds one."""
        return not (self.system.request.real_kills or self.clean.trace.notes(Kind.SPECIAL))

    def with_derived_kill(self, schedule: Schedule, index: int) -> Attempt:
        """A state that is not accepted is tried with a real SIGKILL, so that no finding rests on the shortcut."""
        started = time.monotonic()
        if self._is_end_of_service(schedule):
            state = self.clean.final_state()
        else:
            state = self.clean.state_after(_ops_done_at_kill(self.clean.trace.ops, index, schedule))
        outcome = self._judge.judge(state)
        if isinstance(outcome, Accepted):
            recovery_s = round(time.monotonic() - started, 4)
            return Attempt(schedule=schedule, fired=True, outcome=outcome, derived=True, recovery_s=recovery_s)
        try:
            real = self.with_real_fault(schedule)
        except BudgetSpent:
            raise Inconclusive(_UNCONFIRMED) from None
        if real.outcome is not None and not isinstance(real.outcome, Accepted):
            return real
        instead = "leaves one that is accepted" if real.fired else "does not come to the point"
        reason = f"the recorded state at this point is rejected, and a real kill {instead}. It depends on timing."
        return replace(real, outcome=Inconclusive(reason))

    def with_lost_sync(self, schedule: Schedule, budget: Budget) -> Attempt:
        """Makes the sync fail in a real run, and then searches that run's crash states from the failure on."""
        run, tried = self._run_until_fired(schedule, whole=True)
        start = locate(tried.rule.steps, run.trace.ops)
        attempt = Attempt(schedule=schedule, fired=start is not None and not run.unfired)
        try:
            if attempt.fired or run.timed_out:
                verified = self._verify(run)
                states = self.system.request.states or _STATES_AFTER_A_LOST_SYNC
                scope = Scope(set(points_from(run.trace, start or 0)), states, budget)
                search = self._for_states_of(run)[0].search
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
        if schedule.cuts_power:
            return self.clean
        run, _ = self._run_until_fired(schedule, whole=True)
        if run.unfired and not run.timed_out:
            raise Inconclusive(f"the fault never fired: this run did not reach {schedule.rule.point}.")
        return self._verify(run)

    def with_recorded_state(self, schedule: Schedule, crashes: Sequence[Crash], keep: Path, how: Explaining) -> Attempt:
        """Judges exactly the state that a finding describes, and keeps it."""
        run = self._run_to_crash(schedule)
        search = self.search if schedule.cuts_power else self._for_states_of(run.run)[0].search
        run, crash, result = search.recorded(run, crashes, how)
        disk.build(run.crash_state(crash).tree, keep)
        done = crash.moment.done
        steps = timeline(run.trace.ops[:done], {}, [(done, "power lost")], whole=True)
        return Attempt(schedule=schedule, fired=True, search=result, timeline=steps)

    def call_site(self, schedule: Schedule, finding: Finding) -> str:
        """Runs the program, or the recovery, once more up to the operation that is to blame."""
        blamed = Point.parse(finding.blamed)
        if finding.crashes[1:]:
            run = self._run_to_crash(schedule)
            first_state = run.crash_state(stored.rebuild(run.trace, finding.crashes[0]))
            return self.system.recovery_call_site(blamed, first_state)
        # The blamed call may lie on the path that the program takes only after the fault.
        may_lead_there = not schedule.rule.fault.kills and schedule.rule.point != blamed
        return self.system.call_site(blamed, schedule if may_lead_there else CLEAN)


def with_evidence(attempt: Attempt, run: Run) -> Attempt:
    return replace(attempt, evidence=evidence.of_run(run.trace, run.errors)) if attempt.has_failed else attempt


def _ops_done_at_kill(ops: Sequence[Op], index: int, schedule: Schedule) -> int:
    """Counts the operations that have taken effect when the schedule's kill strikes at `index`.

    A store through a mapping is noticed only after it has happened, so even a kill before it leaves it done.
    """
    if schedule.rule.fault.action is Action.KILL and ops[index].kind is not Kind.STORE:
        return index
    return next((later for later in range(index + 1, len(ops)) if not ops[later].flags & Flag.IMPLIED), len(ops))

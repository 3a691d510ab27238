"""One trial of `check`: a run with one real fault, and the verdict on what it left."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from chaoskit.core import evidence
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.naming import Naming
from chaoskit.core.op import Kind
from chaoskit.core.request import Options
from chaoskit.core.result import Finding, Trial
from chaoskit.core.rule import Rule
from chaoskit.core.timeline import timeline
from chaoskit.core.trace import Trace
from chaoskit.oracle.causes import Cause, explain
from chaoskit.sweep.judges import Judge, State
from chaoskit.sweep.slot import Run, Slot, Start
from chaoskit.sweep.subject import Subject

NEVER_FIRED = "the fault never fired: this run did not reach the point. Make the program do the same in every run."


def ending_of(trace: Trace) -> list[tuple[int, str]]:
    return [(len(trace.ops), "killed")] if trace.told().status is None else []


def settle_hang(first: Trial, again: Trial) -> Trial:
    """A timeout is a hang only if it recurs: the machine may have been busy."""
    if again.verdict == "violation":
        return again
    reason = "it timed out once, and not when it was run again. Raise --timeout."
    return replace(first, verdict="inconclusive", finding=None, reason=reason)


def require_memory(trial: Trial, request: Options) -> None:
    """A family that was killed for its memory says nothing about the fault."""
    if trial.usage and trial.usage.peak_bytes > (request.max_memory_bytes or math.inf):
        trial.verdict, trial.finding, trial.more_findings = "inconclusive", None, []
        trial.reason = f"it used more than the {(request.max_memory_bytes or 0) >> 20} MiB of --max-memory."


def apply_allowances(trial: Trial, allowed: list[str]) -> Trial:
    """A partial file is allowed only where the oracle found nothing worse, whatever the cause looks like."""
    causes = set(allowed) - {"partial-file"}
    standing = [finding for finding in trial.findings if finding.kind not in allowed and finding.cause not in causes]
    if standing:
        trial.finding, trial.more_findings = standing[0], standing[1:]
    elif trial.finding:
        trial.verdict, trial.reason = "pass", "allowed by --allow"
    return trial


@dataclass
class FaultTrials:
    subject: Subject
    judge: Judge
    clean: Trace
    naming: Naming

    def run(
        self, slot: Slot, rule: Rule, inspect: Callable[[Run], None] = lambda run: None, start: Start | None = None
    ) -> Trial:
        """`inspect` is called while the slot holds what the run left."""
        trial = self._once(slot, rule, inspect, start)
        if trial.finding and trial.finding.kind == "hang":
            trial = settle_hang(trial, self._once(slot, rule, inspect, None))
        return trial

    def _once(self, slot: Slot, rule: Rule, inspect: Callable[[Run], None], start: Start | None) -> Trial:
        run = self.subject.run(slot, [rule], start)
        inspect(run)
        trial = Trial(id=str(rule), fault=rule.fault.name, phase=None, fired=run.fired, verdict="inconclusive")
        started = time.monotonic()
        try:
            if not run.fired:
                raise Inconclusive("it timed out before the fault. Raise --timeout." if run.timed_out else NEVER_FIRED)
            if run.timed_out:
                raise Violation("hang", f"after the fault, the program does not end in {run.wall_s:.0f} s")
            self._judge_twice(slot, run.trace)
            trial.verdict, trial.recovery_s = "pass", round(time.monotonic() - started, 4)
        except Inconclusive as reason:
            trial.reason = str(reason)
        except Violation as violation:
            trial.verdict, trial.finding = "violation", self._finding(slot, run.trace, violation)
        if trial.verdict != "pass":
            trial.evidence = evidence.of_run(run.trace, run.errors)
        return trial

    def _judge_twice(self, slot: Slot, trace: Trace) -> None:
        """A rejection is confirmed on a rebuilt copy, so that a flaky checker raises no false alarm."""
        try:
            self.judge.judge(slot, State(trace.final, trace.told(), in_place=True))
        except Violation as violation:
            can_be_copied = violation.kind != "hang" and not trace.notes(Kind.SPECIAL)
            if can_be_copied and self.judge.accepts(slot, State(trace.final, trace.told())):
                raise Inconclusive(
                    "the state was rejected, and a copy of it accepted. The checker is flaky, or depends on "
                    f"more than the files' names and content. At first, {violation.detail}"
                ) from None
            raise

    def _finding(self, slot: Slot, trace: Trace, violation: Violation) -> Finding:
        cause = Cause()
        if violation.kind != "hang":
            acks_at = self.judge.acks.positions(trace)
            cause = explain(
                trace, self.clean.final, acks_at, lambda tree: self.judge.accepts(slot, State(tree, trace.told()))
            )
        detail = violation.detail
        if self.subject.request.observe and self.subject.request.ack is None and self.clean.notes(Kind.PRINT):
            detail += "\nIf the program commits in several steps, name the line that reports each with --ack."
        points = self.naming.points(trace.ops)
        culprits = [index for index in (*sorted(cause.notes), trace.first_faulted()) if index in points]
        return Finding(
            blamed=str(points[culprits[0]]) if culprits and culprits[0] is not None else "",
            kind=violation.kind,
            cause=cause.name,
            group_key=self.naming.pattern(cause.path),
            detail=detail,
            timeline=timeline(trace.ops, cause.notes, ending_of(trace)),
            fix=cause.fix,
        )

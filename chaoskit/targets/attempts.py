"""Says what has happened in a case script's run, as one Attempt for each of its schedules, for the verdict stage."""

from dataclasses import replace
from pathlib import Path

from chaoskit.core import evidence
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.op import Flag
from chaoskit.core.result import Finding, Step, Usage
from chaoskit.core.rule import locate
from chaoskit.core.run import crash_signal_of
from chaoskit.core.schedule import ScenarioKind, Schedule
from chaoskit.core.timeline import outcome_of, timeline
from chaoskit.core.trace import require_room
from chaoskit.interpose.recording import Recording
from chaoskit.oracle.protocol import Accepted, Outcome
from chaoskit.sweep.verdict import Attempt
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.catalogue import descriptions


def attempts_of(case_run: CaseRun, outcome: Outcome) -> list[Attempt]:
    """Kills the script's programs, and makes an Attempt for each schedule of the run.

    `outcome` is the exception that the script has raised, or Accepted if it has returned.
    """
    case_run.is_concluded = True
    keep = case_run.config.keep
    if keep and case_run.recordings and not Path(keep).exists():
        case_run.keep(case_run.latest.start.root)
    for recording in case_run.recordings:
        recording.processes.kill()
        if not isinstance(outcome, Accepted):
            require_room(recording.trace())

    # The schedules have shared the one run, so each is given an equal part of its time.
    total, count = case_run.usage(), len(case_run.schedules)
    usage = Usage(round(total.wall_s / count, 4), round(total.cpu_s / count, 4), total.peak_bytes)
    tried = (schedule for schedule in case_run.schedules if schedule not in case_run.untried)
    attempts = [_attempt(case_run, schedule, outcome, usage) for schedule in tried]

    # The schedules share the trace too, so it is stored only with the first attempt that has failed.
    first_failed = next((number for number, attempt in enumerate(attempts) if attempt.has_failed), None)
    if first_failed is not None and case_run.recordings:
        errors = b"".join(recording.errors() for recording in case_run.recordings)
        kept = case_run.figures.evidence | evidence.of_run(case_run.latest.trace(), errors)
        attempts[first_failed] = replace(attempts[first_failed], evidence=kept)
    return attempts


def _attempt(case_run: CaseRun, schedule: Schedule, outcome: Outcome, usage: Usage) -> Attempt:
    if schedule in case_run.attempts:
        return replace(case_run.attempts[schedule], usage=usage)
    fired = _has_fired(case_run, schedule, outcome)
    if isinstance(outcome, Violation) and outcome.kind == "hang" and not fired:
        outcome = Inconclusive(f"{outcome.detail}, before the fault. Raise --timeout.")
    has_context = fired and bool(schedule.phase) and not isinstance(outcome, Violation)
    figures = case_run.figures
    return Attempt(
        schedule=schedule,
        fired=fired,
        is_in_clean_run=schedule.phase in case_run.config.reached_phases,
        outcome=_finding(case_run, schedule, outcome) if isinstance(outcome, Violation) else outcome,
        search=case_run.searches.get(schedule),
        usage=usage,
        recovery_s=figures.recovery_s,
        timeline=_timeline(case_run, schedule, whole=True) if case_run.config.keep else None,
        context=_context(case_run, schedule) if has_context else (),
        invariant=descriptions().SCENARIOS.get(str(schedule), ""),
        diagnostic=schedule.is_scenario(ScenarioKind.LOAD) and case_run.config.request.profile != "nightly",
        measures=figures.measures,
        latencies_ms=figures.latencies_ms,
        evidence=figures.evidence,
        died_of=_died_of(case_run, schedule),
    )


def _died_of(case_run: CaseRun, schedule: Schedule) -> str:
    struck = _where_fault_fired(case_run, schedule)
    return crash_signal_of(struck[0].trace()) if struck else ""


def _has_fired(case_run: CaseRun, schedule: Schedule, outcome: Outcome) -> bool:
    search = case_run.searches.get(schedule)
    has_failed = isinstance(outcome, Violation) or (search and search.findings)
    if schedule.in_recovery and not has_failed and not (case_run.replaying and case_run.replaying.has_fired):
        return False
    if not schedule.rules:
        # A scenario sees to it that its own faults fire, and raises Inconclusive if they don't.
        return not isinstance(outcome, Inconclusive)
    if schedule.cuts_power:
        return schedule in case_run.searches
    # A paused call enters the trace only once it is released, and the script may have found a violation before that.
    failed_while_paused = schedule.rule.fault.pauses and isinstance(outcome, Violation) and outcome.kind != "hang"
    return failed_while_paused or _where_fault_fired(case_run, schedule) is not None


def _where_fault_fired(case_run: CaseRun, schedule: Schedule) -> tuple[Recording, int] | None:
    """Gives the last recording in which the schedule's fault has fired, and the index of the operation it struck."""
    for recording in reversed(case_run.recordings if schedule.rules else []):
        for index, op in enumerate(recording.trace().ops):
            if op.flags & Flag.FAULTED and schedule.rules[0].point.counts(op):
                return recording, index
    return None


def _finding(case_run: CaseRun, schedule: Schedule, violation: Violation) -> Finding:
    """Makes the finding of a violation, with the key by which the report groups it.

    All faults that fail a call with an errno share one key, because a store usually handles them with the same code.
    """
    fault = schedule.first_fault
    group_key = ""
    if fault:
        group_key = "error" if fault.error else fault.name
    steps = _timeline(case_run, schedule)
    return Finding(
        kind=violation.kind, group_key=group_key, detail=violation.detail, hint=violation.fix, timeline=steps
    )


def _timeline(case_run: CaseRun, schedule: Schedule, *, whole: bool = False) -> list[Step]:
    """Shows the program that the fault has struck, or else the last one."""
    if not case_run.recordings:
        return []
    struck = _where_fault_fired(case_run, schedule)
    if not struck:
        return timeline(case_run.latest.trace().ops, {}, case_run.notes.get(case_run.latest, []), whole=whole)
    recording, index = struck
    ops = recording.trace().ops
    events = case_run.notes.get(recording, [])
    if schedule.rule.fault.pauses:
        # The trace gains the paused call only at its release. Notes made during the pause are moved to follow it.
        return timeline(
            ops, {index: "held here"}, [(max(count, index + 1), text) for count, text in events], whole=whole
        )
    return timeline(ops, {index: outcome_of(ops[index]) or "killed after this call"}, events, whole=whole)


def _context(case_run: CaseRun, schedule: Schedule) -> list[Step]:
    """Gives the steps around the fault, which the HTML page shows for a cell that has no finding."""
    if not schedule.cuts_power:
        return _timeline(case_run, schedule)
    ops = case_run.latest.trace().ops
    index = locate(schedule.rule.steps, ops, case_run.phases_start) or 0
    return timeline(ops[: index + 1], {index: ""}, [(index + 1, "power lost")])

"""The last stage: gives a trial its verdict. No other file makes a Trial, or changes one.

A runner only says what has happened, as an Attempt. Nothing starts out as a pass: that takes a fault that has fired,
and a state that was judged and accepted.
"""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as replace_parts

from msgspec.structs import replace

from chaoskit.core.errors import Inconclusive, NotApplicable
from chaoskit.core.fingerprints import fingerprints_in
from chaoskit.core.request import Request
from chaoskit.core.result import Damaged, Evidence, Finding, Step, Trial, Usage, Verdict
from chaoskit.core.rule import Rule
from chaoskit.core.run import Death
from chaoskit.core.schedule import Schedule
from chaoskit.oracle.protocol import Accepted
from chaoskit.sweep.allowed import has_standing, is_allowed, worth_showing
from chaoskit.sweep.search_result import SearchResult

_POINT_UNREACHED = (
    "the fault never fired: no run came to this point again, nor to another of its class. The program may depend on "
    "what an earlier run has left outside, such as a file in /tmp or one that --ignore names."
)
_DAMAGE_UNREACHED = "the fault never fired: the run has left no such byte, or the damage would not change it."
_PHASE_UNREACHED = "the fault never fired: the store did its work without this phase. Check how the phase is declared."
_PHASE_MISSED = (
    "the fault never fired: the clean run came to this phase, and this run did not in time. On a busy machine, lower "
    "--jobs. If the store gets there on a timer, have the target's `checkpoint` wait for it."
)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """What happened when a schedule was tried."""

    schedule: Schedule
    fired: bool
    # This is the outcome for what the run has really left. It is None if that was not judged.
    outcome: Accepted | Finding | Inconclusive | None = None
    more_findings: Sequence[Finding] = ()  # That state may be bad for several reasons.
    # This is the result for the run's crash states. It is None if they were not searched.
    search: SearchResult | None = None
    usage: Usage | None = None

    # The rest decides nothing, and goes into the report as it is.
    filed_as: Schedule | None = None  # The trial gets this id, which is that of a user's script, and no fault.
    derived: bool = False
    is_in_clean_run: bool = False  # The clean run has come to the schedule's phase.
    damaged: Damaged | None = None
    died_of: str = ""
    recovery_s: float | None = None
    timeline: list[Step] | None = None
    context: Sequence[Step] = ()
    invariant: str = ""
    diagnostic: bool = False
    measures: Mapping[str, float] = field(default_factory=dict)
    latencies_ms: Sequence[float] = ()
    evidence: Mapping[str, Evidence] = field(default_factory=dict)

    @property
    def findings(self) -> list[Finding]:
        in_place = [self.outcome, *self.more_findings] if isinstance(self.outcome, Finding) else []
        return [*in_place, *(self.search.findings if self.search else ())]

    @property
    def inconclusive_reason(self) -> str:
        """Says why the attempt proves nothing. It is empty only if the fault has fired and a state was judged."""
        if self.search and self.search.inconclusive_reason:
            return self.search.inconclusive_reason
        if isinstance(self.outcome, Inconclusive):
            return str(self.outcome) or "the case gives no reason."
        if not self.fired:
            if self.schedule.damage:
                return _DAMAGE_UNREACHED
            if self.schedule.rules and self.schedule.rule.phase:
                return _PHASE_MISSED if self.is_in_clean_run else _PHASE_UNREACHED
            return _POINT_UNREACHED
        if self.schedule.rules and self.schedule.rule.fault.on_disk:
            was_judged = bool(self.search and self.search.states_seen and not self.search.is_cut_short)
        else:
            was_judged = self.outcome is not None
        return "" if was_judged else "nothing was checked: the fault fired, and no state was judged."

    @property
    def has_failed(self) -> bool:
        return bool(self.findings or self.inconclusive_reason)


def conclude_with_sequences(attempt: Attempt, request: Request) -> list[Trial]:
    """Gives a trial for each longer sequence that has failed, and last the attempt's own, without those findings."""
    search = attempt.search
    if not search or attempt.schedule.in_recovery or attempt.filed_as:
        return [conclude(attempt, request)]
    own: list[Finding] = []
    by_sequence: defaultdict[Schedule, list[Finding]] = defaultdict(list)
    for finding in search.findings:
        sequence = _sequence_of(attempt.schedule, finding)
        (own if sequence == attempt.schedule or is_allowed(finding, request) else by_sequence[sequence]).append(finding)
    trials = [
        conclude(Attempt(schedule=each, fired=True, search=SearchResult(found), evidence=attempt.evidence), request)
        for each, found in by_sequence.items()
    ]
    first = replace_parts(attempt, search=replace_parts(search, findings=own))
    if trials and not first.has_failed:
        first = replace_parts(first, evidence={})
    return [*(replace(trial, states=None) for trial in trials), conclude(first, request)]


def _sequence_of(first: Schedule, finding: Finding) -> Schedule:
    if finding.then_in_recovery:
        return replace_parts(first, in_recovery=Rule.parse(finding.then_in_recovery))
    return first.then(Rule.parse(finding.then)) if finding.then else first


def without_findings(trial: Trial, dropped: Container[Finding]) -> Trial | None:
    """Gives None if no finding is left, since the trial of a sequence is made only for its findings."""
    findings = [finding for finding in trial.findings if finding not in dropped]
    return replace(trial, finding=findings[0], more_findings=findings[1:]) if findings else None


def conclude(attempt: Attempt, request: Request) -> Trial:
    verdict, reason, findings = _decide(attempt, request)
    findings = [replace(finding, then="", then_in_recovery="") for finding in findings]
    schedule = attempt.filed_as or attempt.schedule
    death = attempt.search.death if attempt.search and not attempt.died_of else None
    is_inconclusive = verdict == "inconclusive"
    trial = Trial(
        id=str(schedule),
        fault=schedule.fault.name if schedule.fault else None,
        phase=schedule.phase,
        fired=attempt.fired,
        verdict=verdict,
        reason=reason,
        unreached=_is_unreached(attempt) and not _is_over_memory(attempt, request),
        not_applicable=is_inconclusive and isinstance(attempt.outcome, NotApplicable),
        finding=findings[0] if findings else None,
        more_findings=findings[1:],
        states=attempt.search.coverage if attempt.search else None,
        sequences=attempt.search.sequences if attempt.search else 0,
        usage=attempt.usage,
        derived=attempt.derived,
        recovery_s=attempt.recovery_s,
        timeline=attempt.timeline,
        context=list(attempt.context),
        invariant=attempt.invariant,
        diagnostic=attempt.diagnostic,
        measures=dict(attempt.measures),
        latencies_ms=list(attempt.latencies_ms),
        evidence=dict(attempt.evidence),
        damaged=attempt.damaged,
        died_of=death.signal if death else attempt.died_of,
        died_in=str(_sequence_with(schedule, death)) if death else "",
    )
    named = [replace(finding, fingerprint=next(iter(fingerprints_in(trial, finding)))) for finding in findings]
    return replace(trial, finding=named[0], more_findings=named[1:]) if named else trial


def _sequence_with(schedule: Schedule, death: Death) -> Schedule:
    assert death.further_rule
    return (
        replace_parts(schedule, in_recovery=death.further_rule)
        if death.is_in_recovery
        else schedule.then(death.further_rule)
    )


def _decide(attempt: Attempt, request: Request) -> tuple[Verdict, str, list[Finding]]:
    """Gives the verdict, the reason for it, and the findings to report."""
    if request.max_memory_bytes and _is_over_memory(attempt, request):
        return "inconclusive", f"it used more than the {request.max_memory_bytes >> 20} MiB of --max-memory.", []
    findings = worth_showing(attempt.findings, request)
    if has_standing(findings, request):
        return "violation", "", findings
    if attempt.inconclusive_reason:
        return "inconclusive", attempt.inconclusive_reason, []
    if findings:
        return "pass", "allowed by --allow", findings
    return "pass", attempt.outcome.remark if isinstance(attempt.outcome, Accepted) else "", []


def _is_over_memory(attempt: Attempt, request: Request) -> bool:
    """A process tree that was killed for its memory says nothing about the fault."""
    limit_bytes = request.max_memory_bytes
    return bool(limit_bytes and attempt.usage and attempt.usage.peak_bytes > limit_bytes)


def _is_unreached(attempt: Attempt) -> bool:
    """Says whether the fault has not fired, and nothing else has gone wrong."""
    search_has_failed = attempt.search and (attempt.search.findings or attempt.search.inconclusive_reason)
    return not attempt.fired and not search_has_failed and not isinstance(attempt.outcome, Finding | Inconclusive)


def has_timed_out(trial: Trial) -> bool:
    """Says whether the trial must be tried again. A crash state that hangs has been confirmed by the search already."""
    return trial.finding is not None and trial.finding.kind == "hang" and not trial.finding.crashes


def after_second_try(first: Trial, second: Trial | None) -> Trial:
    """Settles a trial that has timed out. Without a `second`, the budget left no time for one."""
    if second and second.findings:
        return second
    if second:
        reason = "it timed out once, and not when it was run again. Raise --timeout."
    else:
        reason = "it timed out, and the budget left no time to run it again. Raise --budget."
    # A timeout that may be the machine's does not undo what the trial's crash states have shown.
    if first.verdict == "violation" and first.more_findings:
        return replace(first, finding=first.more_findings[0], more_findings=first.more_findings[1:])
    return replace(first, verdict="inconclusive", reason=reason, finding=None, more_findings=[])


def with_call_site(trial: Trial, finding: Finding, site: str) -> Trial:
    findings = [replace(each, site=site) if each is finding else each for each in trial.findings]
    return replace(trial, finding=findings[0], more_findings=findings[1:])

"""Turns what happened in a case into the records of its trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from chaoskit.core.errors import Inconclusive, NotApplicable, Violation
from chaoskit.core.op import Flag
from chaoskit.core.result import Finding, Step, Trial
from chaoskit.core.rule import Rule, locate
from chaoskit.core.timeline import outcome_of, timeline
from chaoskit.sweep.crashes import Result
from chaoskit.sweep.program import Recording
from chaoskit.sweep.trial import NEVER_FIRED

_NO_SUCH_PHASE = "the fault never fired: the store did its work without this phase. Check how the phase is declared."
Events = Mapping[Recording, Sequence[tuple[int, str]]]


@dataclass
class Proceedings:
    recordings: Sequence[Recording]
    events: Events
    outcome: Violation | Inconclusive | None
    whole_timeline: bool
    phases_at: int

    def _struck(self, rule: Rule) -> tuple[Recording, int] | None:
        """The last program in which a rule fired at the trial's own point, and at which operation."""
        for recording in reversed(self.recordings):
            for index, op in enumerate(recording.trace().ops):
                if op.flags & Flag.FAULTED and rule.point.counts(op):
                    return recording, index
        return None

    def _timeline(self, rule: Rule | None, *, whole: bool = False) -> list[Step]:
        struck = self._struck(rule) if rule else None
        if not struck and self.recordings:
            return timeline(self.recordings[-1].trace().ops, {}, self.events.get(self.recordings[-1], []), whole=whole)
        if not (rule and struck):
            return []
        recording, index = struck
        ops = recording.trace().ops
        note = "held here" if rule.fault.pauses else outcome_of(ops[index]) or "killed after this call"
        events = self.events.get(recording, [])
        if rule.fault.pauses:  # the call is recorded when it goes on, after what was done meanwhile
            events = [(max(count, index + 1), event) for count, event in events]
        return timeline(ops, {index: note}, events, whole=whole)

    def _up_to_power_loss(self, rule: Rule) -> list[Step]:
        ops = self.recordings[-1].trace().ops
        done = (locate(rule.steps, ops, self.phases_at) or 0) + 1
        return timeline(ops[:done], {done - 1: ""}, [(done, "power lost")])

    def trial(self, subject: Rule | str, crashed: Result | None) -> Trial:
        """A scenario, which is given by its id, sees to it that its own faults fire."""
        rule, outcome = subject if isinstance(subject, Rule) else None, self.outcome
        if not rule:
            fired = not isinstance(outcome, Inconclusive)
        else:
            fired = crashed is not None if rule.fault.name == "power-loss" else self._struck(rule) is not None
            fired |= rule.fault.pauses and isinstance(outcome, Violation) and outcome.kind != "hang"
        fault, phase = (rule.fault.name, rule.phase) if rule else (None, None)
        trial = Trial(id=str(subject), fault=fault, phase=phase, fired=fired, verdict="pass")
        trial.timeline = self._timeline(rule, whole=True) if self.whole_timeline else None
        trial.not_applicable = isinstance(outcome, NotApplicable)
        if isinstance(outcome, Violation) and outcome.kind == "hang" and not fired:
            outcome = Inconclusive(f"{outcome.detail}, before the fault. Raise --timeout.")
        if isinstance(outcome, Violation):
            trial.verdict, family = "violation", "error" if rule and rule.fault.error else fault or ""
            trial.finding = Finding(
                kind=outcome.kind,
                group_key=family,
                detail=outcome.detail,
                fix=outcome.fix,
                timeline=self._timeline(rule),
            )
        elif outcome or not fired:
            trial.verdict, trial.reason = (
                "inconclusive",
                str(outcome or (_NO_SUCH_PHASE if trial.phase else NEVER_FIRED)),
            )
        if rule and phase and fired and not trial.finding:
            trial.context = self._up_to_power_loss(rule) if fault == "power-loss" else self._timeline(rule)
        return crashed.enter_in(trial) if crashed else trial

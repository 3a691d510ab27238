"""`chaoskit repro`: one trial of an earlier request, again."""

import math
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from chaoskit.core.errors import Inconclusive, UsageError
from chaoskit.core.fault import Fault
from chaoskit.core.request import CheckRequest, RunRequest
from chaoskit.core.result import Crash, Finding, Report, Step, Trial
from chaoskit.core.rule import Rule
from chaoskit.core.timeline import timeline
from chaoskit.interpose.interposers import fit_for
from chaoskit.sweep.case import Case, Orders
from chaoskit.sweep.check import finish_findings, prepare_trials, validated_faults
from chaoskit.sweep.crash_trials import CrashTrials
from chaoskit.sweep.matrix import require_case_for, run_ids, scenario_named, survey
from chaoskit.sweep.plan import Plan
from chaoskit.sweep.pool import Progress
from chaoskit.sweep.program import Hold, Recording
from chaoskit.sweep.slot import Run, Start
from chaoskit.sweep.subject import Subject
from chaoskit.sweep.target import catalogue, load_target
from chaoskit.sweep.trial import FaultTrials, ending_of
from chaoskit.sweep.versions import versions
from chaoskit.system import disk
from chaoskit.system.resolver import Resolver
from chaoskit.system.scratch import Scratch


def parse_id(request: CheckRequest | RunRequest, text: str) -> Rule | str:
    if isinstance(request, CheckRequest):
        return check_rule(text)
    phases = load_target(request).phases
    if text.startswith(("scenario:", "load:", "mutant:")):
        return scenario_named(text)
    require_case_for(rule := Rule.parse(text, phases))
    return rule


def check_rule(text: str) -> Rule:
    if (rule := Rule.parse(text)).fault.pauses:
        raise UsageError(f"`check` makes no {rule.fault} trials. Try it with `chaoskit inject`.")
    return rule


def recorded_finding(trials: Sequence[Trial], rule: Rule | str, number: int) -> Finding | None:
    findings = next((t.findings for t in trials if t.id == str(rule) and t.verdict == "violation"), [])
    if number > max(1, len(findings)):
        raise UsageError(f"that run has no finding {number} at {rule}.")
    return findings[number - 1] if findings else None


def repro(
    request: CheckRequest | RunRequest,
    rule: Rule | str,
    earlier: Finding | None,
    hold: Hold | None,
    keep: Path,
    progress: Progress,
) -> Report:
    crashes, request = earlier.crashes if earlier else [], replace(request, budget_s=None, shard=(1, 1))
    if hold and hold.debugs:
        request = replace(request, interposer=fit_for("debugger", request.interposer))
    if isinstance(request, RunRequest):
        report = _of_case(
            Orders(replace(request, tx=[]), [str(rule)], keep=str(keep), crashes=crashes), rule, hold, progress
        )
    else:
        report = _of_check(replace(request, origin=_origin_now(request)), check_rule(str(rule)), crashes, hold, keep)
    if report.verdict == "pass" and earlier:
        report.verdict = "inconclusive"
        report.reasons.append("the failure does not recur. It has been fixed, or it depends on timing.")
    return report


def _origin_now(request: CheckRequest) -> str:
    """Where the user stands, unless the program's scripts are only where they stood then."""
    here = Resolver(Path.cwd(), ())
    return (
        str(Path.cwd()) if here.finds_script(request.command) or not Path(request.origin).is_dir() else request.origin
    )


class OnePoint:
    """A calibrated check, whose points are tried one at a time."""

    def __init__(self, subject: Subject) -> None:
        self._request = subject.request
        self._runner, self._clean = prepare_trials(subject, [], math.inf)

    def planned(self) -> tuple[list[Rule], int]:
        """The trials that every clean run has, and how many others there are."""
        plan = Plan([trace.ops for trace in self._clean], validated_faults(self._request))
        certain = [rule for rule in plan.rules if rule in plan.certain]
        if not certain:
            raise Inconclusive("nothing would be checked: the program does nothing that these faults can strike.")
        return certain, len(plan.rules) - len(plan.certain)

    def report(
        self, rule: Rule, crashes: Sequence[Crash] = (), hold: Hold | None = None, keep: Path | None = None
    ) -> Report:
        started = time.monotonic()
        if rule.fault.on_disk:
            trial = _one_crash(self._runner, rule, crashes, hold, keep)
        else:
            trial = _one_trial(self._runner.faults, rule, hold, keep)
        finish_findings([trial], self._runner)
        wall_s = round(time.monotonic() - started, 2)
        return Report(verdict=trial.verdict, request=self._request, trials=[trial], wall_s=wall_s, versions=versions())


def _of_check(request: CheckRequest, rule: Rule, crashes: list[Crash], hold: Hold | None, keep: Path) -> Report:
    validated_faults(request)
    with Scratch() as scratch:
        try:
            return OnePoint(Subject(request, scratch)).report(rule, crashes, hold, keep)
        except Inconclusive as reason:
            return Report(verdict="inconclusive", request=request, trials=[], reasons=[str(reason)])


def _one_trial(runner: FaultTrials, rule: Rule, hold: Hold | None, keep: Path | None) -> Trial:
    slot, whole = runner.subject.slots[0], list[Step]()

    def inspect(run: Run) -> None:
        if keep:
            disk.copy(slot.directory, keep)
            whole[:] = timeline(run.trace.ops, {}, ending_of(run.trace), whole=True)

    trial = runner.run(slot, rule, inspect, _holding(rule, hold, runner.subject.timeout_s) if hold else None)
    trial.timeline = whole
    return trial


def _holding(rule: Rule, hold: Hold, timeout_s: float) -> Start:
    def start(recording: Recording) -> None:
        firing = recording.arm(Rule(Fault.parse("pause" if hold.debugs else "pause:process"), rule.steps))
        recording.start()
        if recording.family.wait(lambda: firing.count, timeout_s):
            recording.attend(firing, hold, once=True)

    return start


def _one_crash(
    runner: CrashTrials, rule: Rule, crashes: Sequence[Crash], hold: Hold | None, keep: Path | None
) -> Trial:
    slot = runner.subject.slots[0]
    if hold:
        runner.subject.run(slot, [], _holding(rule, hold, runner.subject.timeout_s))
    if not crashes or not keep:
        if not (trial := runner.at_one_point(slot, rule)).finding or not keep:
            return trial
        crashes = trial.finding.crashes
    return runner.recorded_state(slot, rule, crashes, lambda tree: disk.build(tree, keep))


def _of_case(orders: Orders, rule: Rule | str, hold: Hold | None, progress: Progress) -> Report:
    started, name = time.time(), rule if isinstance(rule, str) else rule.fault.name
    if reason := catalogue().lacks(load_target(orders.request), name):
        raise UsageError(f"{name} does not apply: {reason}.")
    if hold and isinstance(rule, str):
        raise UsageError("a scenario has no one point to stop at.")
    if hold and isinstance(rule, Rule):  # in a run of its own, since the case's deadlines would not wait for a person
        with Scratch() as scratch:
            case = Case(scratch, [rule], Orders(orders.request))
            with case._resources, catalogue().held(case) as armed:
                case._recordings[-1].attend(armed._firing, hold, once=True)
    orders.temporary_names = survey(orders.request).naming.wildcards
    return run_ids(orders, progress, started, {})

"""`chaoskit run`: plans the target's trials, and collects them into a report."""

import contextlib
import itertools
import math
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from chaoskit.core.errors import Inconclusive, UsageError, Violation, unknown_name
from chaoskit.core.fault import FAULTS, Fault
from chaoskit.core.naming import Naming
from chaoskit.core.op import LOOKS, Op
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Report, Trial, grouped_findings, overall
from chaoskit.core.rule import Point, Rule, locate, phase_steps
from chaoskit.core.trace import require_replay
from chaoskit.sweep.case import Case, Orders
from chaoskit.sweep.mutants import try_mutant
from chaoskit.sweep.plan import faults_at
from chaoskit.sweep.pool import Progress
from chaoskit.sweep.scripts import run_scripts
from chaoskit.sweep.target import catalogue, is_reference, load_target
from chaoskit.sweep.trial import NEVER_FIRED, settle_hang
from chaoskit.sweep.versions import versions
from chaoskit.system import disk
from chaoskit.system.scratch import Scratch


def require_case_for(rule: Rule) -> None:
    if str(rule.fault) == "pause:process" or rule.fault.delay_ms:
        raise UsageError(f"no case uses {rule.fault}. Use it with `inject`.")
    if rule.fault.pauses and not rule.phase:
        raise UsageError(f"{rule.fault} is tried at phases only. `chaoskit list phases` names them.")


def scenario_named(name: str) -> str:
    """Its id, from that or from the part after the colon."""
    if name.startswith("mutant:"):
        return name
    ids = {spelling: id for id in catalogue().SCENARIOS for spelling in (id.partition(":")[2], id)}
    if name not in ids:
        raise unknown_name("scenario", name, (id.partition(":")[2] for id in catalogue().SCENARIOS))
    return ids[name]


@dataclass
class Survey:
    """Two runs without a fault."""

    runs: list[list[Op]]
    phases_span: range  # in the first run
    naming: Naming


def survey(request: RunRequest) -> Survey:
    runs, spans = [], []
    for _ in range(2):
        with Scratch() as scratch:
            case = Case(scratch, [], Orders(request))
            with case._resources:
                catalogue().exercise(case)
                require_replay(trace := case._recordings[0].trace(), disk.scan(case._recordings[0].directory)[0])
        runs.append(trace.ops)
        spans.append(range(case._phases_at, case._phases_end or len(trace.ops)))
    if not any(op.changes for op in runs[0]):
        raise Inconclusive(
            "the store changed nothing in its directory. Make the target keep its data in self.directory."
        )
    return Survey(runs, spans[0], Naming(runs))


@dataclass
class _Plan:
    ids: list[str] = field(default_factory=list)
    not_applicable: dict[str, str] = field(default_factory=dict)
    temporary_names: list[str] = field(default_factory=list)


def _rules(request: RunRequest, faults: Sequence[Fault], found: Survey) -> list[Rule]:
    """Each fault at each phase where it can apply, and, unless phases are chosen, at the other operations."""
    phases, ops = load_target(request).phases, found.runs[0]
    steps = {phase.name: phase_steps(phase.name, phases) for phase in phases}
    places = {name: locate(steps[name], ops, found.phases_span.start) for name in steps}
    rules = [
        Rule(fault, steps[name], name)
        for name, index in places.items()
        if name in (request.phases or steps)
        for fault in faults
        if fault.can_strike(steps[name][-1].kind) and (fault.error or index is None or fault.is_planned_at(ops[index]))
    ]
    anywhere = [fault for fault in faults if not fault.pauses and not request.phases]
    for index, point in found.naming.points(ops).items():
        if index not in places.values() and point.kind not in LOOKS:
            rules += [Rule(fault, (point,)) for fault in faults_at(ops, index, anywhere)]
    for rule in rules:
        require_case_for(rule)
    return rules


def _plan(request: RunRequest) -> _Plan:
    target, plan = load_target(request), _Plan()
    faults = list(dict.fromkeys(map(Fault.parse, request.faults or FAULTS)))
    scenarios = list(dict.fromkeys(scenario_named(name) for name in request.scenarios if name != "mutants"))
    is_whole = not (request.faults or request.phases or request.scenarios or request.mutant)
    if "mutants" in request.scenarios or (is_whole and request.profile == "nightly"):
        plan.ids = [f"mutant:{name}" for name in target.mutants]
    for name in (id.removeprefix("mutant:") for id in scenarios if id.startswith("mutant:")):
        load_target(replace(request, mutant=name))
    for name in set(request.phases) - {phase.name for phase in target.phases}:
        raise unknown_name("phase", name, (phase.name for phase in target.phases))
    if not (request.faults or request.phases):
        faults, scenarios = ([], scenarios) if request.scenarios else (faults, list(catalogue().SCENARIOS))
    reasons = {name: catalogue().lacks(target, name) for name in (*(fault.name for fault in faults), *scenarios)}
    plan.not_applicable = {name: reason for name, reason in reasons.items() if reason}
    found = survey(request)
    plan.temporary_names = found.naming.wildcards
    rules = _rules(request, [fault for fault in faults if not reasons[fault.name]], found)
    plan.ids = [*map(str, rules), *(id for id in scenarios if not reasons[id]), *plan.ids]
    return plan


def _call_site(request: RunRequest, point: Point) -> str:
    with Scratch() as scratch, contextlib.suppress(Inconclusive, Violation):  # the point may come only after a fault
        case = Case(scratch, [Rule(Fault.parse("pause"), (point,))], Orders(request, stacks=True))
        with case._resources, catalogue().held(case) as armed:
            return case._recordings[-1].call_site(armed._firing)
    return ""


def _collect(orders: Orders, progress: Progress) -> dict[str, Trial]:
    """The load gates run alone, since they measure time."""
    trials = {id: progress.earlier[id] for id in orders.ids if id in progress.earlier}
    waiting = [id for id in orders.ids if id not in trials]
    progress.expect(len(waiting))
    mutants = [id for id in waiting if id.startswith("mutant:")]
    waiting = [id for id in waiting if id not in mutants]
    alone = replace(orders, request=replace(orders.request, jobs=1, tx=orders.request.tx[:1]))
    trials |= run_scripts(replace(orders, ids=[id for id in waiting if not id.startswith("load:")]), progress)
    trials |= run_scripts(replace(alone, ids=[id for id in waiting if id.startswith("load:")]), progress)
    if hung := [id for id in waiting if id in trials and (finding := trials[id].finding) and finding.kind == "hang"]:
        progress.expect(len(hung))
        again = run_scripts(replace(orders, ids=hung, deadline=None), progress)
        trials |= {id: settle_hang(trials[id], again[id]) for id in hung}
    unfiltered = replace(orders.request, faults=[], phases=[], scenarios=[], profile="quick")
    everything = _plan(unfiltered).ids if mutants else []
    for id in itertools.takewhile(lambda _: time.time() < (orders.deadline or math.inf), mutants):
        trials[id] = try_mutant(id, orders, everything, trials, lambda each: _collect(each, Progress()))
        progress.finish(trials[id])
    return trials


def _never_applying(trials: Collection[Trial]) -> list[str]:
    """A misspelt pattern must not pass for a fault that does not apply."""
    applied = {trial.fault for trial in trials if not trial.not_applicable}
    idle = {trial.fault: trial.reason for trial in trials if trial.fault and trial.fault not in applied}
    return [f"{fault} applied at no phase: {why} Check the target's `wal` and `lock`." for fault, why in idle.items()]


def run_ids(orders: Orders, progress: Progress, started: float, not_applicable: dict[str, str]) -> Report:
    """The verdict comes from the trials' records alone: to pytest, a skipped trial would be a success."""
    request, ids = orders.request, orders.ids
    done = _collect(replace(orders, deadline=request.budget_s and started + request.budget_s), progress)
    not_applicable = not_applicable | {id: trial.reason for id, trial in done.items() if trial.not_applicable}
    is_exact = is_reference(request) or len(ids) == 1  # a store with timers may not come to every operation again
    trials = [done[id] for id in ids if id in done and id not in not_applicable]
    trials = [trial for trial in trials if is_exact or trial.reason != NEVER_FIRED]
    for (_, finding), *_ in grouped_findings(trials):
        if finding.blamed and len(finding.crashes) == 1:
            finding.site = _call_site(request, Point.parse(finding.blamed))
    reasons = [] if request.phases or request.shard[1] > 1 else _never_applying(done.values())
    if not trials and request.budget_s and ids:
        reasons.append("nothing was checked: no trial ran before the budget was spent. Raise --budget.")
    elif not trials:
        reasons.append("nothing was checked: none of what was asked for can apply to this target at these phases.")
    elif len(done) < len(ids) and not request.budget_s:
        reasons.append(f"no case script ran {next(id for id in ids if id not in done)}.")
    return Report(
        verdict=overall(trials, reasons),
        request=request,
        trials=trials,
        reasons=reasons,
        untried=len(set(ids) - not_applicable.keys()) - len(trials),
        not_applicable=not_applicable,
        wall_s=round(time.time() - started, 2),
        versions=versions(),
    )


def run(request: RunRequest, progress: Progress) -> Report:
    started = time.time()
    try:
        plan = _plan(request)
    except Inconclusive as reason:
        return Report(verdict="inconclusive", request=request, trials=[], reasons=[str(reason)], versions=versions())
    orders = Orders(request, [id for id in plan.ids if request.has_in_shard(id)], plan.temporary_names)
    return replace(run_ids(orders, progress, started, plan.not_applicable), planned=plan.ids)

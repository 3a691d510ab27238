"""`chaoskit check`: record, calibrate, plan, and run every trial."""

import itertools
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from chaoskit.core.errors import Inconclusive, UsageError, unknown_name
from chaoskit.core.fault import Fault
from chaoskit.core.naming import Naming
from chaoskit.core.op import LOOKS, Op
from chaoskit.core.request import CheckRequest
from chaoskit.core.result import CAUSES, TITLES, Report, Trial, grouped_findings, overall
from chaoskit.core.rule import Rule
from chaoskit.core.trace import Trace
from chaoskit.oracle.acks import AckReader
from chaoskit.sweep.crash_trials import CrashTrials
from chaoskit.sweep.judges import calibrated_judge
from chaoskit.sweep.kills import Attempt, attempts, can_derive
from chaoskit.sweep.plan import Plan
from chaoskit.sweep.pool import Pool, Progress
from chaoskit.sweep.slot import Slot
from chaoskit.sweep.subject import Subject
from chaoskit.sweep.trial import FaultTrials, apply_allowances, require_memory
from chaoskit.sweep.versions import versions
from chaoskit.system.scratch import Scratch

DEFAULT_FAULTS = ("kill", "enospc", "disk-full", "eio", "power-loss")
_REPLANS = 2


def _require_runnable(text: str) -> None:
    try:
        if b"\0" in os.fsencode(text):
            raise UsageError(f"{text!a} holds a NUL, which no command can.")
    except UnicodeEncodeError:
        raise UsageError(f"{text!a} can't be passed on in this locale. Set LC_ALL=C.UTF-8.") from None


def validated_faults(request: CheckRequest) -> list[Fault]:
    faults = list(dict.fromkeys(map(Fault.parse, request.faults)))
    for fault in faults:
        if fault.delay_ms:
            raise UsageError("a delay damages nothing by itself. Use it with `inject` or `arm`.")
        if fault.pauses:
            raise UsageError(f"{fault} needs a case that acts while it lasts. Use it with `run` or `inject`.")
    if not faults:
        raise UsageError("the list of faults is empty.")
    for kind in request.allow:
        if kind not in CAUSES | TITLES:
            raise unknown_name("kind of finding", kind, TITLES | CAUSES)
    if request.verify is not None and request.observe is not None:
        raise UsageError("give --verify or --observe, not both.")
    if request.per_file and (request.verify or request.observe):
        raise UsageError("--per-file is for the built-in oracle. Leave it out with --verify or --observe.")
    if any(script is not None and not script.strip() for script in (request.verify, request.observe)):
        raise UsageError("the checker is an empty command, which would accept anything.")
    if request.depth > 1 and request.verify is None and request.observe is None:
        raise UsageError("--depth 2 crashes the recovery, which --verify or --observe must run by opening the store.")
    if request.depth > 1 and not any(fault.on_disk for fault in faults):
        raise UsageError("--depth 2 is for power-loss and fsync-loss. Add one of them to --faults.")
    if bool(request.ready) != bool(request.client) or (request.offline and not request.client):
        raise UsageError("a server needs both --ready, which says when it is up, and --client, which drives it.")
    if request.client and request.depth > 1 and not request.offline:
        raise UsageError("--depth 2 records the checker until it ends. For a server, add --offline.")
    for text in request.texts:
        _require_runnable(text)
    AckReader(request.ack)
    return faults


def record_clean_runs(subject: Subject, warnings: list[str]) -> list[Trace]:
    """Two runs show which names are temporary, and a third makes a chance likeness unlikely."""
    runs = [subject.record(), subject.record()]
    if Naming([run.trace.ops for run in runs]).found_temporary_names:
        runs.append(subject.record())
    if runs[0].left_processes:
        warnings.append("the program leaves processes running. They are killed 2 s after it exits.")
    return [run.trace for run in runs]


@dataclass
class _Tally:
    trials: list[Trial] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    untried: int = 0
    planned: list[str] = field(default_factory=list)


def prepare_trials(subject: Subject, warnings: list[str], deadline: float) -> tuple[CrashTrials, list[Trace]]:
    clean = record_clean_runs(subject, warnings)
    judge = calibrated_judge(subject, clean)
    warnings += judge.warnings
    faults = FaultTrials(subject, judge, clean[0], Naming([trace.ops for trace in clean]))
    return CrashTrials(subject, judge, clean[0], faults, deadline), clean


def finish_findings(trials: list[Trial], runner: CrashTrials) -> None:
    for trial in trials:
        apply_allowances(trial, runner.subject.request.allow)
    for (trial, finding), *_ in grouped_findings(trials):
        if finding.blamed:
            finding.site = runner.call_site(runner.subject.slots[0], trial, finding)


def check(request: CheckRequest, progress: Progress) -> Report:
    validated_faults(request)
    with Scratch(max_memory_bytes=request.max_memory_bytes) as scratch:
        return check_subject(Subject(request, scratch), progress)


def check_subject(subject: Subject, progress: Progress) -> Report:
    request, tally, started = subject.request, _Tally(), time.monotonic()
    faults = validated_faults(request)
    try:
        runner, clean = prepare_trials(subject, tally.warnings, started + (request.budget_s or math.inf))
        if request.jobs > 1 and subject.stores_own_path(clean[0]):
            tally.warnings.append("the data holds its directory's path, so trials run there, one at a time.")
        else:
            subject.add_slots(request.jobs)
        _sweep(runner, clean, faults, Pool(subject.slots, subject.stop), progress, tally)
        _require_trials(faults, tally)
        finish_findings(tally.trials, runner)
    except Inconclusive as reason:
        tally.reasons.append(str(reason))
    return Report(
        verdict=overall(tally.trials, tally.reasons),
        request=subject.request,
        trials=tally.trials,
        reasons=tally.reasons,
        warnings=tally.warnings,
        untried=tally.untried,
        planned=tally.planned,
        wall_s=round(time.monotonic() - started, 2),
        versions=versions(),
    )


def _sweep(
    runner: CrashTrials, clean: list[Trace], faults: list[Fault], pool: Pool, progress: Progress, tally: _Tally
) -> None:
    others = [fault for fault in faults if fault.name != "power-loss"]
    if others != faults:  # it could fill any budget, so it gets half
        deadline = (time.monotonic() + runner.deadline) / 2 if others else runner.deadline
        _sweep_states(runner, pool, progress, deadline, tally)
    if others:
        _sweep_runs(runner, [trace.ops for trace in clean], others, pool, progress, tally)
    order = [fault.name for fault in faults]
    tally.planned.sort(key=lambda id: order.index(Rule.parse(id).fault.name))
    tally.trials.sort(key=lambda trial: order.index(trial.fault or ""))


def _sweep_states(runner: CrashTrials, pool: Pool, progress: Progress, deadline: float, tally: _Tally) -> None:
    tally.planned = ids = [str(rule) for rule in runner.power_loss_rules.values()]
    if not ids or not runner.subject.request.has_in_shard(ids[0]):
        return
    if all(id in progress.earlier for id in ids):
        tally.trials = [progress.earlier[id] for id in ids]
        return
    tally.trials = runner.power_loss(pool, progress, deadline)
    tally.untried = sum(op.is_point and op.kind not in LOOKS for op in runner.clean.ops) - len(tally.trials)
    for trial in tally.trials:
        progress.record(trial)


def _attempts(runner: CrashTrials, plan: Plan, waiting: list[Rule]) -> Iterator[tuple[Rule, Attempt]]:
    """What is new comes before its repeats, in case the budget runs out."""
    is_derived = can_derive(runner)
    for _, group in itertools.groupby(
        sorted(waiting, key=plan.ranks.__getitem__), lambda r: plan.ranks[r].bit_length() // 4
    ):
        rules = list(group)
        kills = {
            rule: plan.places[rule]
            for rule in rules
            if is_derived and rule.fault.name == "kill" and rule in plan.places
        }
        yield from attempts(runner, kills)
        for rule in (rule for rule in rules if rule not in kills):
            yield (
                rule,
                partial(runner.at_one_point if rule.fault.name == "fsync-loss" else runner.faults.run, rule=rule),
            )


def _sweep_runs(
    runner: CrashTrials, runs: list[list[Op]], faults: list[Fault], pool: Pool, progress: Progress, tally: _Tally
) -> None:
    """The trials of one fault at one point."""
    request = runner.subject.request

    def try_rule(slot: Slot, work: tuple[Rule, Attempt]) -> Trial:
        (rule, attempt), usage = work, runner.subject.meter()
        try:
            trial = attempt(slot)
        except Inconclusive as reason:
            trial = Trial(
                id=str(rule), fault=rule.fault.name, phase=None, fired=True, verdict="inconclusive", reason=str(reason)
            )
        trial.usage = usage()
        require_memory(trial, request)
        return trial

    def has_time(_: object = None) -> bool:
        return time.monotonic() < runner.deadline

    results: dict[Rule, Trial] = {}
    plan = Plan(runs, faults, runner.naming)
    for replans_left in range(_REPLANS, -1, -1):
        runner.faults.naming, own = plan.naming, [rule for rule in plan.rules if request.has_in_shard(str(rule))]
        results = {rule: progress.earlier[str(rule)] for rule in own if str(rule) in progress.earlier} | results
        progress.expect(len(waiting := [rule for rule in own if rule not in results]))
        for (rule, _), trial in pool.map(try_rule, itertools.takewhile(has_time, _attempts(runner, plan, waiting))):
            results[rule] = trial
            progress.finish(trial)
        missed = [rule for rule in plan.certain if rule in results and not results[rule].fired]
        if not (missed and replans_left and has_time()):
            break
        # The clean runs may have agreed by chance: on a name made from the clock, or on a thread's timing.
        runs += [runner.subject.record().trace.ops for _ in range(2)]
        plan = Plan(runs, faults)
    counted = [rule for rule in own if rule in results and (results[rule].fired or rule in plan.certain)]
    tally.trials += [results[rule] for rule in counted]
    tally.trials += [
        trial for rule, trial in results.items() if rule not in plan.ranks and trial.verdict == "violation"
    ]
    tally.untried += len(own) - len(counted) + plan.left_out
    tally.planned = [*tally.planned, *(str(rule) for rule in plan.rules if rule in plan.certain)]


def _require_trials(faults: list[Fault], tally: _Tally) -> None:
    if not tally.trials and tally.untried:
        raise Inconclusive("nothing was checked: no trial ran before the budget was spent. Raise --budget.")
    if not tally.trials:
        names = " or ".join(map(str, faults))
        raise Inconclusive(
            f"nothing was checked: the program does nothing that {names} can strike. Try other --faults."
        )

"""The questions that a release must answer, and how a run answers them."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from chaoskit.core.fault import Fault
from chaoskit.core.request import CheckRequest, RunRequest
from chaoskit.core.result import Provenance, Report, Trial
from chaoskit.project.config import Project
from chaoskit.project.nights import unwaived

Status = Literal["PASS", "FAIL", "NOT RUN"]
# Each with its question and its threshold.
DEFINITIONS = {
    "intact": ("Is each report as chaoskit wrote it?", "all"),
    "one-source": ("Are the reports of one clean commit or, for a bundled target, one build?", "all"),
    "fresh": ("Are they recent, and of the commit or build that is here now?", "all"),
    "subjects": ("Is each check and target of the nightly profile there?", "all"),
    "full-run": ("Was the run whole: no mutant, filter, budget cut or scaled-down profile?", "all"),
    "shards": ("Is every shard there?", "all"),
    "cells": ("Did the fault fire and pass at each of its points?", "all"),
    "other-trials": ("Did every other trial pass, or fail under a waiver?", "all"),
    "scenarios": ("Did each recovery scenario pass?", "all"),
    "load:health": ("Did health answer in time while a checkpoint was held?", "each under 100 ms"),
    "load:isolation": ("Did each call complete, with nothing seen across namespaces?", "all, in 60 s"),
    "load:reads-during-io": ("Did a read answer while each file operation was held?", "all"),
    "load:stress": ("Was each acknowledged write there once, after 300 s of faults?", "all"),
    "mutants": ("Was each mutant of the target caught?", "all"),
}
# For a load gate: the figure that is its sample, the least that this may be, and the figures that count against it.
LOADS = {
    "load:health": ("samples", 601, ["over_limit"]),
    "load:isolation": ("completed", 10000, ["seen_across"]),
    "load:reads-during-io": ("paused_operations", 1, []),
    "load:stress": ("writes", 1000, ["lost", "duplicated"]),
}


class Gate(Struct):
    name: str
    subject: str
    question: str
    threshold: str
    minimum_sample: int
    numerator: int
    denominator: int
    status: Status
    why: str = ""


def _gate(name: str, subject: str, problems: Sequence[str], total: int, *, minimum: int = 1, ran: bool = True) -> Gate:
    question, threshold = DEFINITIONS.get(name) or DEFINITIONS[name.partition(":")[0]]
    status: Status = "NOT RUN" if not ran or not total else "FAIL" if problems or total < minimum else "PASS"
    why = "; ".join(problems[:3]) + f"; and {len(problems) - 3} more" * (len(problems) > 3)
    return Gate(name, subject, question, threshold, minimum, max(0, total - len(problems)), total, status, why)


def _of_trials(name: str, run: Report, ids: Sequence[str]) -> Gate:
    trials = {trial.id: trial for trial in run.trials}
    problems = [
        f"{id} is {'missing' if not trial else 'a violation' if trial.verdict == 'violation' else 'inconclusive'}"
        for id in ids
        if not ((trial := trials.get(id)) and trial.fired and trial.verdict == "pass")
    ]
    return _gate(
        name, run.request.label, problems, len(ids), minimum=max(1, len(ids)), ran=any(id in trials for id in ids)
    )


def _of_load(id: str, run: Report, trial: Trial | None) -> Gate:
    sample, minimum, against = LOADS[id]
    figures = trial.measures if trial else {}
    gate = _gate(id, run.request.label, [], int(figures.get(sample, 0)), minimum=minimum)
    gate.numerator -= sum(int(figures.get(name, 0)) for name in against)
    if trial and trial.verdict != "pass":
        gate.status, gate.why = "FAIL", trial.finding.detail if trial.finding else trial.reason
    elif trial and trial.diagnostic:
        gate.status, gate.why = "NOT RUN", "it was scaled down"
    return gate


def _shortcuts(run: Report) -> list[str]:
    request = run.request
    was_cut = request.budget_s and (run.untried or run.wall_s >= request.budget_s / 2)  # crash states get half of it
    found = ["--budget has cut it"] * bool(was_cut) + [
        f"it is inconclusive: {reason}" for reason in run.reasons[:1] if not run.missing_shards
    ]
    if isinstance(request, RunRequest):
        filters = ("mutant", "faults", "phases", "scenarios", "model", "states")
        found += [f"it was run with --{name}" for name in filters if getattr(request, name)]
        found += [f"its profile is {request.profile}"] * (request.profile != "nightly")
    return found


def _of_run(run: Report, project: Project, today: datetime.date) -> Iterator[Gate]:
    subject, is_check = run.request.label, isinstance(run.request, CheckRequest)
    planned = [id for id in run.planned if id not in run.not_applicable]
    yield _gate("full-run", subject, ["; ".join(_shortcuts(run))] * bool(_shortcuts(run)), 1)
    lone = [f"only shard {run.request.shard[0]} is there"] * (run.request.shard[1] > 1)
    absent = [f"shard {number} is missing" for number in run.missing_shards] + lone
    yield _gate("shards", subject, absent, max(run.shard_count, run.request.shard[1]))
    required: list[str] = []
    tried = {trial.id for trial in run.trials}
    for fault in project.gates.faults:
        ids = [id for id in planned if id.partition("@")[0].partition(":")[0] == fault]
        if not is_check:  # a store with timers may not come to an operation outside its phases again
            ids = [id for id in ids if id in tried or ":" not in id.partition("@")[2] or not run.untried]
        has_no_point = not ids and (
            fault in run.request.faults if is_check else not run.request.faults and bool(run.trials)
        )
        if not (has_no_point or fault in run.not_applicable or (is_check and Fault.parse(fault).pauses)):
            required += ids
            yield _of_trials(f"cells:{fault}", run, ids)
    others = [trial for trial in run.trials if trial.fault and trial.id not in set(required)]
    failing = set(unwaived(run, project, today))
    if others:
        problems = [t.id for t in others if t.id in failing or t.verdict == "inconclusive"]
        yield _gate("other-trials", subject, problems, len(others))
    if not is_check:
        yield _of_trials("scenarios", run, [id for id in planned if id.startswith("scenario:")])
        trials = {trial.id: trial for trial in run.trials}
        yield from (_of_load(id, run, trials.get(id)) for id in LOADS if id not in run.not_applicable)
        yield _of_trials("mutants", run, [id for id in planned if id.startswith("mutant:")])


def _source_of(report: Report, provenance: Provenance) -> str:
    is_bundled = isinstance(report.request, RunRequest) and report.request.target_source is None
    return f"build {provenance.build[:12]}" if is_bundled else f"commit {(provenance.commit or 'none')[:12]}"


@dataclass
class Circumstances:
    project: Project
    here: Provenance
    now: datetime.datetime


def judge(files: dict[str, Report], runs: Sequence[Report], when: Circumstances) -> list[Gate]:
    """`runs` are the reports in `files`, with their shards merged."""
    mixed, stale = [], []
    for name, report in files.items():
        source, here = _source_of(report, report.provenance), _source_of(report, when.here)
        others = {
            _source_of(report, other.provenance) for other in files.values() if _source_of(other, when.here) == here
        }
        if source.startswith("commit") and (report.provenance.dirty or not report.provenance.commit):
            mixed.append(f"{name} is of {'a tree with changes' if report.provenance.commit else 'no git commit'}")
        elif len(others) > 1:
            mixed.append(f"{name} is of {source}, and another is not")
        if (age := when.now - report.started) > datetime.timedelta(when.project.gates.max_age_days):
            stale.append(f"{name} is {age.days} days old")
        elif source != here and here != "commit none":
            stale.append(f"{name} is of {source}, and here is {here}")
    gates = [
        _gate(
            "intact", "", [f"{name} has been edited" for name, report in files.items() if not report.seal], len(files)
        ),
        _gate("one-source", "", mixed, len(files)),
        _gate("fresh", "", stale, len(files)),
    ]
    if wanted := when.project.labels("nightly"):
        absent = [f"{name} has no report" for name in wanted if all(run.request.label != name for run in runs)]
        gates.append(_gate("subjects", "", absent, len(wanted)))
    return gates + [gate for run in runs for gate in _of_run(run, when.project, when.now.date())]

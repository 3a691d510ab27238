"""Judges a release's reports by the gates that gate_definitions.py defines.

This comes after the pipeline, and signoff.py makes a document of the result. A gate passes only on evidence: one that
has nothing to count is NOT RUN, which refuses the release just as FAIL does.
"""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from chaoskit.core.fault import ALL, DEFAULT_RUN_FAULTS, FAULTS, Fault
from chaoskit.core.request import CheckRequest, RunRequest
from chaoskit.core.result import Provenance, Report, Trial
from chaoskit.core.schedule import Scenario, ScenarioKind, fault_name_in, is_a_round, names_a_phase
from chaoskit.project import gate_definitions as definitions
from chaoskit.project.config import Project
from chaoskit.project.gate_definitions import Definition
from chaoskit.project.waivers import unwaived
from chaoskit.targets.catalogue import LoadGate, descriptions

Status = Literal["PASS", "FAIL", "NOT RUN"]

_MAX_PROBLEMS_SHOWN = 3
_DIGEST_DIGITS_SHOWN = 12


class Gate(Struct, frozen=True):
    """The answer to one gate's question. A sign-off stores it."""

    name: str
    # This names the check or target. It is empty in a gate of all the reports together.
    label: str = field(name="subject")
    question: str
    threshold: str
    minimum_sample: int
    # The denominator counts what was looked at, and the numerator how much of that was good.
    numerator: int
    denominator: int
    status: Status
    why: str = ""


@dataclass
class Circumstances:
    """What the reports are judged against: the project's settings, the code that is here, and the time."""

    project: Project
    here: Provenance
    now: datetime.datetime


def judge(files: dict[str, Report], runs: Sequence[Report], when: Circumstances) -> list[Gate]:
    """Answers every gate. `files` has each report by its path, and `runs` has the same reports with shards merged."""
    gates = [_intact(files), _one_source(files), _fresh(files, when)]
    if nightly_labels := when.project.labels("nightly"):
        gates.append(_all_labels(runs, nightly_labels))
    for run in runs:
        gates += _gates_of_run(run, when)
    return gates


def _gate(definition: Definition, label: str, problems: Sequence[str], sample: int, *, minimum: int = 1) -> Gate:
    """Makes the gate that has looked at `sample` things, and has found a problem with some of them."""
    status: Status
    if sample == 0:
        status = "NOT RUN"
    elif problems or sample < minimum:
        status = "FAIL"
    else:
        status = "PASS"
    why = "; ".join(problems[:_MAX_PROBLEMS_SHOWN])
    if len(problems) > _MAX_PROBLEMS_SHOWN:
        why += f"; and {len(problems) - _MAX_PROBLEMS_SHOWN} more"
    return Gate(
        name=definition.name,
        label=label,
        question=definition.question,
        threshold=definition.threshold,
        minimum_sample=minimum,
        numerator=max(0, sample - len(problems)),
        denominator=sample,
        status=status,
        why=why,
    )


# The gates from here on are those of all the reports together.


@dataclass(frozen=True)
class _Source:
    """Identifies the code that a run has tested."""

    kind: Literal["build", "commit"]
    # This is None for a commit outside any git repository.
    digest: str | None

    @staticmethod
    def of(report: Report, provenance: Provenance) -> "_Source":
        """Picks from `provenance` what identifies the report's program.

        A bundled target is a part of chaoskit, so that is chaoskit's build. For any other it is the project's commit.
        """
        if isinstance(report.request, RunRequest) and report.request.target_source is None and not report.request.cases:
            return _Source("build", provenance.build[:_DIGEST_DIGITS_SHOWN])
        return _Source("commit", provenance.commit[:_DIGEST_DIGITS_SHOWN] if provenance.commit else None)

    def __str__(self) -> str:
        return f"{self.kind} {'none' if self.digest is None else self.digest}"


def _intact(files: Mapping[str, Report]) -> Gate:
    problems = [f"{name} has been edited" for name, report in files.items() if not report.seal]
    return _gate(definitions.INTACT, "", problems, len(files))


def _one_source(files: Mapping[str, Report]) -> Gate:
    sources = {name: _Source.of(report, report.provenance) for name, report in files.items()}
    distinct_sources = set(sources.values())
    problems = []
    for name, source in sources.items():
        if source.digest is None:
            problems.append(f"{name} is of no git commit")
        elif source.kind == "commit" and files[name].provenance.dirty:
            problems.append(f"{name} is of a tree with changes")
        elif any(other.kind == source.kind and other != source for other in distinct_sources):
            problems.append(f"{name} is of {source}, and another is not")
    return _gate(definitions.ONE_SOURCE, "", problems, len(files))


def _fresh(files: Mapping[str, Report], when: Circumstances) -> Gate:
    max_age = datetime.timedelta(days=when.project.gates.max_age_days)
    problems = []
    for name, report in files.items():
        age = when.now - report.started
        tested = _Source.of(report, report.provenance)
        here = _Source.of(report, when.here)
        if age > max_age:
            problems.append(f"{name} is {age.days} days old")
        # Outside a git repository there is no commit here to compare with.
        elif here.digest is not None and tested != here:
            problems.append(f"{name} is of {tested}, and here is {here}")
    return _gate(definitions.FRESH, "", problems, len(files))


def _all_labels(runs: Sequence[Report], nightly_labels: Sequence[str]) -> Gate:
    present = {run.request.label for run in runs}
    problems = [f"{label} has no report" for label in nightly_labels if label not in present]
    return _gate(definitions.ALL_LABELS, "", problems, len(nightly_labels))


# The gates from here on are those of one run.


def _gates_of_run(run: Report, when: Circumstances) -> Iterator[Gate]:
    yield _full_run(run)
    yield _shards(run)

    required_ids: set[str] = set()
    for fault_name in when.project.gates.faults:
        trial_ids = _cells_of(fault_name, run)
        if not _is_exempt(fault_name, run, has_cells=bool(trial_ids)):
            required_ids.update(trial_ids)
            yield _each_must_pass(definitions.cells_of(fault_name), run, trial_ids)
    if others := [trial for trial in run.trials if trial.fault and trial.id not in required_ids]:
        yield _other_trials(run, others, when)

    if isinstance(run.request, RunRequest):
        scenarios = [*_scenarios_of(ScenarioKind.RECOVERY, run), *_scenarios_of(ScenarioKind.OWN, run)]
        yield _each_must_pass(definitions.SCENARIOS, run, scenarios)
        yield _exploration(run)
        for trial_id, load_gate in descriptions().LOAD_GATES.items():
            if trial_id not in run.not_applicable:
                yield _load(trial_id, load_gate, run)
        yield _each_must_pass(definitions.MUTANTS, run, _scenarios_of(ScenarioKind.MUTANT, run))


def _full_run(run: Report) -> Gate:
    shortcuts = _shortcuts(run)
    # The sample is the one run, so all its shortcuts are one problem.
    problems = ["; ".join(shortcuts)] if shortcuts else []
    return _gate(definitions.FULL_RUN, run.request.label, problems, 1)


def _shortcuts(run: Report) -> list[str]:
    """Lists the ways in which the run did less than a whole nightly one."""
    request = run.request
    shortcuts = []
    # The search for crash states may get only half of the budget. A run that took that long may have skipped states,
    # even if it has tried every point.
    if request.budget_s and (run.untried or run.wall_s >= request.budget_s / 2):
        shortcuts.append("--budget has cut it")
    # A missing shard makes a run inconclusive too, but that has a gate of its own.
    if run.reasons and not run.missing_shards:
        shortcuts.append(f"it is inconclusive: {run.reasons[0]}")
    if isinstance(request, RunRequest):
        narrowing_options = {
            "--mutant": request.mutant,
            "--faults": _is_narrowed(request),
            "--phases": request.phases,
            "--scenarios": request.scenarios,
            "--model": request.model,
            "--states": request.states,
        }
        shortcuts += [f"it was run with {option}" for option, value in narrowing_options.items() if value]
        if request.profile != "nightly":
            shortcuts.append(f"its profile is {request.profile}")
    return shortcuts


def _shards(run: Report) -> Gate:
    problems = [f"shard {number} is missing" for number in run.missing_shards]
    # Merging sets the request's shard to 1/1, so any other count is that of a shard that was not merged.
    shard, unmerged_count = run.request.shard
    if unmerged_count > 1:
        problems.append(f"only shard {shard} is there")
    return _gate(definitions.SHARDS, run.request.label, problems, max(run.shard_count, unmerged_count))


def _applicable_ids(run: Report) -> list[str]:
    return [trial_id for trial_id in run.planned if trial_id not in run.not_applicable]


def _scenarios_of(kind: ScenarioKind, run: Report) -> list[str]:
    return [trial_id for trial_id in _applicable_ids(run) if Scenario.kind_of(trial_id) is kind]


def _cells_of(fault_name: str, run: Report) -> list[str]:
    """Gives the ids of the trials that must pass for a fault that the project requires."""
    planned = [trial_id for trial_id in _applicable_ids(run) if fault_name_in(trial_id) == fault_name]
    if isinstance(run.request, CheckRequest) or not run.untried:
        return planned
    # A store with timers may not make the same operations twice. So an untried point is required only at a phase.
    tried = {trial.id for trial in run.trials}
    return [trial_id for trial_id in planned if trial_id in tried or names_a_phase(trial_id)]


def _is_exempt(fault_name: str, run: Report, *, has_cells: bool) -> bool:
    """Says whether a required fault gets no gate in this run, because it cannot apply there.

    A fault cannot apply if the run asked for it and found no point for it. A fault that the run's options left out is
    not exempt, so its gate refuses the release.
    """
    if fault_name in run.not_applicable:
        return True
    if isinstance(run.request, CheckRequest):
        was_asked_for = fault_name in _names_in(run.request.faults)
        # Only a case script can let a paused program go on, and a check has none.
        return (was_asked_for and not has_cells) or Fault.parse(fault_name).pauses
    was_tried = not _is_narrowed(run.request) and fault_name in _names_in(run.request.faults or DEFAULT_RUN_FAULTS)
    return was_tried and bool(run.trials) and not has_cells


def _names_in(faults: Sequence[str]) -> set[str]:
    """One variant, such as `corrupt:flip`, does not stand for its whole fault."""
    return {*faults, *(FAULTS if ALL in faults else ())}


def _is_narrowed(request: RunRequest) -> bool:
    return bool(request.faults) and ALL not in request.faults


def _each_must_pass(definition: Definition, run: Report, trial_ids: Sequence[str], minimum: int = 1) -> Gate:
    """Makes a gate that needs each of these trials to have fired and passed. No waiver excuses one."""
    trials = {trial.id: trial for trial in run.trials}
    problems = []
    for trial_id in trial_ids:
        trial = trials.get(trial_id)
        if trial is None:
            problems.append(f"{trial_id} is missing")
        elif trial.verdict == "violation":
            problems.append(f"{trial_id} is a violation")
        elif trial.verdict != "pass" or not trial.fired:
            problems.append(f"{trial_id} is inconclusive")
    gate = _gate(definition, run.request.label, problems, len(trial_ids), minimum=max(minimum, len(trial_ids)))
    has_any_run = any(trial_id in trials for trial_id in trial_ids)
    return gate if has_any_run else replace(gate, status="NOT RUN")


def _other_trials(run: Report, trials: Sequence[Trial], when: Circumstances) -> Gate:
    failing = set(unwaived(run, when.project, when.now.date()))
    problems = [trial.id for trial in trials if trial.id in failing or trial.verdict == "inconclusive"]
    return _gate(definitions.OTHER_TRIALS, run.request.label, problems, len(trials))


def _exploration(run: Report) -> Gate:
    """Makes the gate that needs every round to have passed. No waiver excuses one, since the next has another id."""
    rounds = [trial for trial in run.trials if is_a_round(trial.id)]
    ids = [trial.id for trial in rounds]
    gate = _each_must_pass(definitions.EXPLORATION, run, ids, minimum=definitions.MIN_ROUNDS)
    explored_s = sum(trial.usage.wall_s for trial in rounds if trial.usage)
    if not rounds:
        return replace(gate, why="no round was played. Run the nightly profile")
    if gate.numerator == len(rounds) and explored_s < definitions.MIN_EXPLORED_S:
        return replace(gate, status="NOT RUN", why=f"its rounds have taken only {explored_s:.0f} s")
    return gate


def _load(trial_id: str, load_gate: LoadGate, run: Report) -> Gate:
    """Makes a gate that needs its one trial to have passed at full size, with a large enough sample."""
    trial = {trial.id: trial for trial in run.trials}.get(trial_id)
    figures = trial.measures if trial else {}
    sample = int(figures.get(load_gate.sample, 0))
    failures = sum(int(figures.get(name, 0)) for name in load_gate.failures)
    definition = Definition(trial_id, load_gate.question, load_gate.threshold)
    gate = _gate(definition, run.request.label, [], sample, minimum=load_gate.minimum_sample)
    gate = replace(gate, numerator=gate.numerator - failures)
    if trial and trial.verdict != "pass":
        return replace(gate, status="FAIL", why=trial.finding.detail if trial.finding else trial.reason)
    if trial and trial.diagnostic:
        return replace(gate, status="NOT RUN", why="it was scaled down")
    return gate

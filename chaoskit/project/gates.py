"""Judges a release's reports by the gates that gate_definitions.py defines. signoff.py makes a document of the result.

The gates here are those of one run. source_gates.py has those of all the reports together.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from chaoskit.core.fault import ALL, DEFAULT_RUN_FAULTS, FAULTS, Fault
from chaoskit.core.request import CheckRequest, RunRequest
from chaoskit.core.result import Report, Trial
from chaoskit.core.schedule import Scenario, ScenarioKind, fault_name_in, is_a_round, last_of, names_a_phase
from chaoskit.project import gate_definitions as definitions
from chaoskit.project import source_gates
from chaoskit.project.gate import Circumstances, Gate, answer
from chaoskit.project.gate_definitions import Definition
from chaoskit.project.known import excuses_for
from chaoskit.targets.catalogue import LoadGate, descriptions


def judge(files: dict[str, Report], runs: Sequence[Report], when: Circumstances) -> list[Gate]:
    """Answers every gate. `files` has each report by its path, and `runs` has the same reports with shards merged."""
    return [*source_gates.judge(files, runs, when), *(gate for run in runs for gate in _gates_of_run(run, when))]


def _gates_of_run(run: Report, when: Circumstances) -> Iterator[Gate]:
    yield _full_run(run, when)
    yield _shards(run)
    if isinstance(run.request, CheckRequest):
        yield _coverage(run)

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


def _full_run(run: Report, when: Circumstances) -> Gate:
    shortcuts, profile = _shortcuts(run), run.request.suite
    if isinstance(run.request, CheckRequest) and profile and when.project.size_of(profile) != "nightly":
        shortcuts.append(f"its profile is {profile}, which has not the nightly size")
    # The sample is the one run, so all its shortcuts are one problem.
    problems = ["; ".join(shortcuts)] if shortcuts else []
    return answer(definitions.FULL_RUN, run.request.label, problems, 1)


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
    return answer(definitions.SHARDS, run.request.label, problems, max(run.shard_count, unmerged_count))


def _coverage(run: Report) -> Gate:
    """Of a very long run only a few points of each class are tried. That may earn a pass, but no release."""
    tried, points = len(run.trials), len(run.trials) + run.untried
    unknowns = [] if run.extent else ["the report does not say how much of the floor was tried"]
    if tried < definitions.MIN_SHARE_OF_POINTS * points:
        unknowns.append(f"only {tried:,} of {points:,} points were tried")
    return replace(answer(definitions.COVERAGE, run.request.label, [], points, unknowns=unknowns), numerator=tried)


def _applicable_ids(run: Report) -> list[str]:
    return [trial_id for trial_id in run.planned if trial_id not in run.not_applicable]


def _scenarios_of(kind: ScenarioKind, run: Report) -> list[str]:
    return [trial_id for trial_id in _applicable_ids(run) if Scenario.kind_of(trial_id) is kind]


def _cells_of(fault_name: str, run: Report) -> list[str]:
    """Gives the ids of the trials that must pass for a fault that the project requires."""
    planned = [trial_id for trial_id in _applicable_ids(run) if _is_of(fault_name, trial_id)]
    if isinstance(run.request, CheckRequest) or not run.untried:
        return planned
    # A store with timers may not make the same operations twice. So an untried point is required only at a phase.
    tried = {trial.id for trial in run.trials}
    return [trial_id for trial_id in planned if trial_id in tried or names_a_phase(trial_id)]


def _is_of(fault_name: str, trial_id: str) -> bool:
    """A plain name stands for all the variants of its fault. A variant, such as `kill:after`, stands for itself."""
    fault = Fault.parse(fault_name)
    return last_of(trial_id).startswith(f"{fault}@") if fault.variant else fault_name_in(trial_id) == fault.name


def _is_exempt(fault_name: str, run: Report, *, has_cells: bool) -> bool:
    """Says whether a required fault gets no gate in this run, because it cannot apply there.

    A fault cannot apply if the run asked for it and found no point for it. A fault that the run's options left out is
    not exempt, so its gate refuses the release.
    """
    if fault_name in run.not_applicable:
        return True
    if isinstance(run.request, CheckRequest):
        was_asked_for = not _names_in(run.request.faults).isdisjoint([fault_name, fault_name.partition(":")[0]])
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
    """Makes a gate that needs each of these trials to have fired and passed. Nothing excuses one."""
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
    gate = answer(definition, run.request.label, problems, len(trial_ids), minimum=max(minimum, len(trial_ids)))
    if run.missing_shards:
        gate = replace(gate, remedy=definitions.SHARDS.remedy)
    has_any_run = any(trial_id in trials for trial_id in trial_ids)
    return gate if has_any_run else replace(gate, status="NOT RUN", why=gate.why or "no such trial was made")


def _other_trials(run: Report, trials: Sequence[Trial], when: Circumstances) -> Gate:
    excuses = excuses_for(run, when.project, when.baseline, when.now.date())
    problems = [trial.id for trial in trials if trial.verdict != "pass" and not excuses.covers(trial)]
    return answer(definitions.OTHER_TRIALS, run.request.label, problems, len(trials))


def _exploration(run: Report) -> Gate:
    """Makes the gate that needs every round to have passed. No waiver excuses one, since the next has another id."""
    rounds = [trial for trial in run.trials if is_a_round(trial.id)]
    ids = [trial.id for trial in rounds]
    gate = _each_must_pass(definitions.EXPLORATION, run, ids, minimum=definitions.MIN_ROUNDS)
    explored_s = sum(trial.usage.wall_s for trial in rounds if trial.usage)
    if not rounds:
        return replace(gate, why="no round was played")
    if gate.numerator == len(rounds) and explored_s < definitions.MIN_EXPLORED_S:
        return replace(gate, status="NOT RUN", why=f"its rounds have taken only {explored_s:.0f} s")
    return gate


def _load(trial_id: str, load_gate: LoadGate, run: Report) -> Gate:
    """Makes a gate that needs its one trial to have passed at full size, with a large enough sample."""
    trial = {trial.id: trial for trial in run.trials}.get(trial_id)
    figures = trial.measures if trial else {}
    sample = int(figures.get(load_gate.sample, 0))
    failures = sum(int(figures.get(name, 0)) for name in load_gate.failures)
    definition = Definition(trial_id, load_gate.question, load_gate.threshold, definitions.MEND_OR_RUN)
    gate = answer(definition, run.request.label, [], sample, minimum=load_gate.minimum_sample)
    gate = replace(gate, numerator=gate.numerator - failures)
    if trial and trial.verdict != "pass":
        return replace(gate, status="FAIL", why=trial.finding.detail if trial.finding else trial.reason)
    if failures:
        return replace(gate, status="FAIL", why=f"it has counted {failures} failures")
    if trial and trial.diagnostic:
        return replace(gate, status="NOT RUN", why="it was scaled down")
    return gate

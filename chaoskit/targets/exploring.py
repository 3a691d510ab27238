"""Makes the trial of one round of exploration: it generates the round, plays it, and shrinks it if it fails.

pytest collects `test_round` from here, beside the scripts in cases/, so that the workers share the rounds.
"""

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace as replace_parts
from pathlib import Path

import pytest
from msgspec.structs import replace

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.result import Coverage, Finding
from chaoskit.core.schedule import ScenarioKind
from chaoskit.core.story import Act, Restart
from chaoskit.oracle.protocol import ACCEPTED
from chaoskit.sweep.search_result import SearchResult
from chaoskit.sweep.verdict import Attempt
from chaoskit.targets.case import Case
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.catalogue import catalogue
from chaoskit.targets.playing import Failure, Play
from chaoskit.targets.replaying import KINDS_TO_CONFIRM, Shrinker, failure_of, group_of, replay
from chaoskit.targets.rounds import faults_in_rounds, seed_of
from chaoskit.targets.second_faults import models_of
from chaoskit.targets.stage import EntriesSystem, Stage
from chaoskit.workload.generator import generate

_MAX_SHRUNK_GROUPS = 8
_TIMEOUTS_FOR_OWN_WORK = 2  # One is for playing the round, and one for shrinking it.
_BEHIND_A_FAILURE_S = 30.0  # A round that has failed goes on for at most this long, to find other failures.


@pytest.mark.scenario(ScenarioKind.ROUND)
def test_round(case: Case, case_run: CaseRun) -> None:
    """chaoskit's own work on a round ends before the trial's time does, so that it is never taken for a hang."""
    config = case_run.config
    limit_s = _TIMEOUTS_FOR_OWN_WORK * config.trial_timeout_s
    try:
        _play_round(case, case_run, Budget(min(config.budget().left_s, limit_s)))
    except BudgetSpent:
        config.budget().require_time()
        raise Inconclusive(f"the round needs more than {limit_s:g} s. Raise --timeout.") from None


def _play_round(case: Case, case_run: CaseRun, budget: Budget) -> None:
    (schedule,), config = case_run.schedules, case_run.config
    seed, models, faults = seed_of(schedule), models_of(config.request), faults_in_rounds(config.request)
    stage = Stage(case_run, catalogue().access(case), models[seed % len(models)], budget)
    if config.story:
        play, failures = replay(stage, config.story)
    else:
        cuts_power = any(fault.cuts_power for fault in faults)
        play, failures = _explore(stage, generate(seed, config.abilities, faults), seed if cuts_power else None)
    outcomes = [_finding_for(failure, stage) for failure in failures]
    has_checked = play.figures["faults"] > 0 and play.figures["acknowledged"] > 0
    case_run.attempts[schedule] = Attempt(
        schedule=schedule,
        fired=has_checked or bool(failures or config.story),
        outcome=next((each for each in outcomes if isinstance(each, Inconclusive)), ACCEPTED),
        search=SearchResult(
            [each for each in outcomes if isinstance(each, Finding)], coverage=Coverage(play.states, complete=False)
        ),
        measures=play.figures,
    )


def _explore(stage: Stage, acts: Sequence[Act], seed_of_cuts: int | None) -> tuple[Play, list[Failure]]:
    """One bug may show in nearly every round. So that it hides no other, the round is played again with it excused."""
    failures: list[Failure] = []

    def is_known(violation: Violation) -> bool:
        return group_of(violation) in (group_of(failure.violation) for failure in failures)

    def new_play(stage: Stage, acts: Sequence[Act]) -> Play:
        return Play(stage, acts, None if seed_of_cuts is None else random.Random(seed_of_cuts), is_known)

    play = new_play(stage, acts)
    failure = failure_of(play)
    hurried = replace_parts(stage, budget=Budget(min(stage.budget.left_s, _BEHIND_A_FAILURE_S)))
    # A store that fails on a torn write gets further if its power cuts lose all that is unsynced.
    untorn = [replace(act, loss_seed=0) if isinstance(act, Restart) else act for act in acts]
    with suppress(BudgetSpent, Inconclusive):
        while failure and not is_known(failure.violation):
            failures.append(failure)
            if failure.explain or untorn != acts:
                play = new_play(hurried, untorn)
                failure = failure_of(play)
    return play, failures


def _finding_for(failure: Failure, stage: Stage) -> Finding | Inconclusive:
    """Shrinking takes dozens of plays, so a worker does it only for the first failure of each group."""
    config, group = stage.case_run.config, group_of(failure.violation)
    shrinker = Shrinker(failure, stage)
    explained = None
    if group not in config.shrunk_groups and len(config.shrunk_groups) < _MAX_SHRUNK_GROUPS:
        with suppress(BudgetSpent):
            with suppress(BudgetSpent):
                shrinker.run()
            stage.budget.require_time()
            explained = shrinker.best.explain() if shrinker.best.explain else None
        if shrinker.has_recurred:
            config.shrunk_groups.append(group)
        # The search has seen a failure in a copy twice already.
        elif group[0] in KINDS_TO_CONFIRM and not failure.explain:
            stage.budget.require_time()
            return Inconclusive(f"a failure was not seen a second time: {failure.violation.detail}")
    best = shrinker.best
    if config.keep and not Path(config.keep).exists():
        stage.case_run.keep(EntriesSystem(stage).build(best.files))
    return replace(
        explained or Finding(kind=group[0], detail=""),
        detail=best.violation.detail,
        group_key=group[1],
        story=list(best.story),
        acts=list(best.acts),
        shrunk=shrinker.is_done,
        # These would have the point looked for in the work of the matrix.
        crashes=[],
        blamed="",
        states=0,
    )

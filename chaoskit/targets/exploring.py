"""Makes the trial of one round of exploration: it generates the round, plays it, and shrinks it if it fails.

pytest collects `test_round` from here, beside the scripts in cases/, so that the workers share the rounds.
"""

import random
import re
import time
from collections.abc import Sequence
from contextlib import suppress

import pytest
from msgspec.structs import replace

from chaoskit.core.budget import BudgetSpent
from chaoskit.core.errors import Inconclusive
from chaoskit.core.result import Coverage, Finding
from chaoskit.core.schedule import ScenarioKind
from chaoskit.core.story import Act, operation_count
from chaoskit.oracle.protocol import ACCEPTED, Accepted
from chaoskit.sweep.search_result import SearchResult
from chaoskit.sweep.verdict import Attempt
from chaoskit.targets.case import Case
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.catalogue import catalogue
from chaoskit.targets.playing import Failure, Play, Stage
from chaoskit.targets.rounds import faults_in_rounds, seed_of
from chaoskit.targets.second_faults import models_of
from chaoskit.targets.system import EntriesSystem
from chaoskit.workload.generator import generate
from chaoskit.workload.shrinking import shrink

_REPLAYS = 3  # A failure that depends on timing gets so many tries to recur.
_MAX_SHRUNK_GROUPS = 8
# A busy machine can cause these by itself, so they count only if they recur.
_KINDS_TO_CONFIRM = ("hang", "recovery-failed")
_VARYING_WORDS = re.compile(r"\S*[0-9/]\S*")
_GROUP_KEY_CHARACTERS = 120


class _OutOfTime(Exception):
    """The shrinking has had its share of the trial's time."""


@pytest.mark.scenario(ScenarioKind.ROUND)
def test_round(case: Case, case_run: CaseRun) -> None:
    (schedule,), config = case_run.schedules, case_run.config
    seed, models, faults = seed_of(schedule), models_of(config.request), faults_in_rounds(config.request)
    stage = Stage(case_run, catalogue().access(case), models[seed % len(models)], config.budget())
    acts = config.story or generate(seed, config.abilities, faults)
    cuts_power = not config.story and any(fault.cuts_power for fault in faults)
    outcome: Accepted | Finding | Inconclusive = ACCEPTED
    try:
        for _ in range(_REPLAYS if config.story else 1):
            play = Play(stage, acts, random.Random(seed) if cuts_power else None)
            play.run()
    except Failure as failure:
        outcome = _finding_for(failure, stage)
    has_checked = play.figures["faults"] > 0 and play.figures["acknowledged"] > 0
    case_run.attempts[schedule] = Attempt(
        schedule=schedule,
        fired=has_checked or outcome is not ACCEPTED or bool(config.story),
        outcome=outcome,
        search=SearchResult(coverage=Coverage(play.states, complete=False)),
        measures={"operations": operation_count(acts), **play.figures},
    )


def _group_key_of(failure: Failure) -> str:
    """Recoveries that fail with other words fail for other reasons."""
    if failure.violation.kind not in _KINDS_TO_CONFIRM:
        return "a round"
    last_line = failure.violation.detail.removeprefix("after the restart: ").strip().rpartition("\n")[2]
    return " ".join(_VARYING_WORDS.sub("", last_line).split())[-_GROUP_KEY_CHARACTERS:]


def _group_of(failure: Failure) -> tuple[str, str]:
    return failure.violation.kind, _group_key_of(failure)


def _finding_for(failure: Failure, stage: Stage) -> Finding | Inconclusive:
    """Shrinking takes dozens of plays, so a worker does it only for the first failure of each group."""
    config = stage.case_run.config
    group, shrunk_groups = _group_of(failure), config.shrunk_groups
    is_first = group not in shrunk_groups and len(shrunk_groups) < _MAX_SHRUNK_GROUPS
    shrinker = _Shrinker(failure, stage)
    explained = None
    if is_first:
        with suppress(BudgetSpent):
            with suppress(_OutOfTime):
                shrinker.run()
            explained = shrinker.best.explain()
        if not shrinker.has_recurred and failure.violation.kind in _KINDS_TO_CONFIRM:
            return Inconclusive(f"a failure was not seen a second time: {failure.violation.detail}")
        if shrinker.has_recurred:
            shrunk_groups.append(group)
    best = shrinker.best
    if config.keep:
        stage.case_run.keep(EntriesSystem(stage.case_run, stage.access).build(best.files))
    finding = explained if explained and explained.kind == group[0] else Finding(kind=group[0], detail="")
    return replace(
        finding,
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


class _Shrinker:
    def __init__(self, failure: Failure, stage: Stage) -> None:
        self.best = failure
        self.has_recurred = False
        self.is_done = False
        self._stage = stage
        self._group = _group_of(failure)
        self._deadline = time.monotonic() + stage.case_run.config.trial_timeout_s

    def run(self) -> None:
        self.has_recurred = any(self._still_fails(self.best.acts) for _ in range(_REPLAYS))
        if self.has_recurred:
            shrink(self.best.acts, self._stage.case_run.config.abilities, self._still_fails)
            self.is_done = True

    def _still_fails(self, acts: Sequence[Act]) -> Sequence[Act] | None:
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        try:
            Play(self._stage, acts).run()
        except Failure as failure:
            if _group_of(failure) == self._group:
                self.best = failure
                return failure.acts
        except Inconclusive:
            pass
        return None

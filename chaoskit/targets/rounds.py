"""Says which rounds of exploration a `run` plays. A round is a trial, and its id holds its seed."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator

from chaoskit.core.budget import Budget
from chaoskit.core.errors import UsageError
from chaoskit.core.fault import DEFAULT_RUN_FAULTS, Fault
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Trial
from chaoskit.core.schedule import Scenario, ScenarioKind, Schedule, is_a_round
from chaoskit.interpose.interposers import refusals_of
from chaoskit.sweep.chosen_faults import choose
from chaoskit.workload.generator import can_be_in_a_round

# --scenarios takes either of these names, and `list` shows the second.
NAMES = (str(ScenarioKind.ROUND), str(Scenario(ScenarioKind.RECOVERY, ScenarioKind.ROUND)))
INVARIANT = "under generated work and faults, each recovery finds what the calls before it allow"
_NIGHTLY_S = 300
# A pass needs so many rounds. With a --budget for them, it is the user who says how long they go on.
_NEEDED_ROUNDS = {"quick": 12, "nightly": 30}
_NEEDED_WITH_A_BUDGET = 2
_SEEDS_OF_A_RUN = 1_000_000
_SHORTEST_ROUND_S = 0.1
_SHORTEST_BATCH_S = 1.0  # The workers take about this long to start.
_MAX_ROUNDS_IN_A_BATCH = 400  # Those that are left over when the time is up must each be skipped.


def _round(request: RunRequest, number: int) -> Schedule:
    return Schedule(scenario=Scenario(ScenarioKind.ROUND, str(request.seed * _SEEDS_OF_A_RUN + number)))


def seed_of(schedule: Schedule) -> int:
    assert schedule.scenario
    if not re.fullmatch("0|[1-9][0-9]{0,29}", schedule.scenario.name):
        raise UsageError(f"a round's id ends in its seed, as in {ScenarioKind.ROUND}:7.")
    return int(schedule.scenario.name)


def faults_in_rounds(request: RunRequest) -> list[Fault]:
    chosen = choose(request.faults or DEFAULT_RUN_FAULTS, refusals_of(request.interposer))
    return list(filter(can_be_in_a_round, chosen.faults))


def fills_the_budget(request: RunRequest) -> bool:
    return bool(request.budget_s) and any(name in request.scenarios for name in NAMES)


def needed_rounds(request: RunRequest) -> list[Schedule]:
    count = _NEEDED_WITH_A_BUDGET if fills_the_budget(request) else _NEEDED_ROUNDS[request.profile]
    return [_round(request, number) for number in range(1, count + 1)]


def further_batches(
    request: RunRequest, budget: Budget, trials: Iterable[Trial]
) -> Iterator[tuple[list[Schedule], Budget]]:
    """Yields this shard's rounds beyond the needed ones until their time is up, each batch with that time.

    pytest must know its tests beforehand. `trials` grows meanwhile, and shows how many rounds are likely to fit.
    """
    own_budget = Budget(min(budget.left_s, math.inf if fills_the_budget(request) else _NIGHTLY_S))
    shard, shard_count = request.shard
    numbers = itertools.count(len(needed_rounds(request)) + shard, shard_count)
    while own_budget.left_s > _SHORTEST_BATCH_S:
        times_s = [trial.usage.wall_s for trial in trials if is_a_round(trial.id) and trial.usage]
        for_a_worker = math.ceil(own_budget.left_s / max(min(times_s, default=1), _SHORTEST_ROUND_S))
        count = min((len(request.tx) or request.jobs) * for_a_worker, _MAX_ROUNDS_IN_A_BATCH)
        yield [_round(request, number) for number in itertools.islice(numbers, count)], own_budget

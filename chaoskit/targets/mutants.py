"""Makes the trials of mutants for runner.py. They show that the case scripts are able to find a bug.

A mutant is a variant of the store with a deliberate bug. It is caught if it fails a trial that the real store passes.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from chaoskit.core.errors import Inconclusive
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Trial, Usage
from chaoskit.core.schedule import Schedule
from chaoskit.oracle.protocol import Accepted
from chaoskit.sweep.verdict import Attempt
from chaoskit.targets.catalogue import catalogue
from chaoskit.targets.loader import load_target
from chaoskit.targets.matrix import optional_faults_for

# This takes schedules through the trial loop for another request, and gives their trials by id.
TryAll = Callable[[RunRequest, Sequence[Schedule]], Mapping[str, Trial]]


@dataclass(frozen=True)
class MutantHunt:
    request: RunRequest
    schedules_of: Callable[..., Sequence[Schedule]]  # This takes names of faults, or none for a whole run.
    real_trials: Mapping[str, Trial]  # These have been made on the real store already.
    try_all: TryAll

    def attempt(self, schedule: Schedule) -> Attempt:
        """Looks for a trial that catches the schedule's mutant. The likeliest are tried first, to save time."""
        assert schedule.scenario
        started = time.monotonic()
        mutant, target = schedule.scenario.name, load_target(self.request)
        prefix = catalogue().likely_catch(target, mutant)
        candidates = [
            *self.schedules_of(),
            *(self.schedules_of(*optional) if (optional := optional_faults_for(target, mutant)) else ()),
        ]
        likely = [each for each in candidates if str(each).startswith(prefix)]
        others = [each for each in candidates if each not in likely]
        catch = self._first_catch(mutant, likely) or self._first_catch(mutant, others)
        missed = Inconclusive("no trial catches this mutant, so a pass may mean nothing.")
        return Attempt(
            schedule=schedule,
            fired=True,
            outcome=Accepted(f"caught by {catch}") if catch else missed,
            invariant=f"this mistake is caught: {target.mutants[mutant]}",
            usage=Usage(round(time.monotonic() - started, 2)),
        )

    def _first_catch(self, mutant: str, schedules: Sequence[Schedule]) -> Schedule | None:
        trials = self.try_all(replace(self.request, mutant=mutant, profile="quick", depth=1), schedules)
        for schedule in schedules:
            trial = trials.get(str(schedule))
            if trial and trial.finding and self._real_store_passes(schedule):
                return schedule
        return None

    def _real_store_passes(self, schedule: Schedule) -> bool:
        trial = None if self.request.mutant else self.real_trials.get(str(schedule))
        trial = (
            trial
            or self.try_all(replace(self.request, mutant=None, profile="quick", depth=1), [schedule])[str(schedule)]
        )
        return trial.verdict == "pass"

"""Tries just the faults of one id in a `check`. Under `repro` it keeps the directory that they leave."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from chaoskit.core.budget import Budget, BudgetSpent
from chaoskit.core.errors import UsageError
from chaoskit.core.result import Crash
from chaoskit.core.schedule import Schedule
from chaoskit.core.tree import Tree
from chaoskit.sweep.allowed import worth_showing
from chaoskit.sweep.at_rest import AtRest
from chaoskit.sweep.baselines import Baselines
from chaoskit.sweep.execute import Executor
from chaoskit.sweep.explain_crash import Explaining
from chaoskit.sweep.like_paths import LikePaths
from chaoskit.sweep.pipeline import Reproduction
from chaoskit.sweep.recovery_faults import RecoveryFaults, replaying_of
from chaoskit.sweep.sequels import Sequels, attempt_in_clean_recovery, with_further_faults
from chaoskit.sweep.verdict import Attempt
from chaoskit.system import disk
from chaoskit.system.protocol import System


@dataclass(frozen=True)
class OneTrial:
    system: System
    baselines: Baselines
    at_rest: AtRest
    recovery_faults: RecoveryFaults
    reproduction: Reproduction | None  # `Check.run(point)` has none.
    budget: Budget
    search: Callable[[Schedule, Executor], list[Attempt]]  # This tries a schedule as a whole sweep would.

    def attempt(self, schedule: Schedule) -> Attempt:
        if schedule.damage:
            return self.at_rest.attempt(self.system, schedule, self._keep)
        replaying = replaying_of(schedule, self._crashes, self._keep)
        first = Schedule(schedule.rules)
        executor = self.baselines.executor_of(first)
        if not replaying:
            return self._attempt_first(executor, first)
        if self.system.request.checker is None:
            raise UsageError("a fault in the recovery needs --verify or --observe, which opens the store.")
        deep = replace(self.recovery_faults, replaying=replaying)
        if first.rules:
            sequels = Sequels((), deep, self.budget, LikePaths(), output_counts=False)
            attempt = self._attempt_first(with_further_faults(executor, sequels, deep), first)
        else:
            attempt = attempt_in_clean_recovery(executor, deep)
        has_fired = attempt.fired and (replaying.has_fired or bool(attempt.findings))
        return replace(attempt, schedule=schedule, fired=has_fired)

    @property
    def _crashes(self) -> Sequence[Crash]:
        return self.reproduction.crashes if self.reproduction else ()

    def _keep(self, tree: Tree) -> None:
        if self.reproduction:
            disk.remove_with_copies(self.reproduction.keep)
            disk.build(tree, self.reproduction.keep)

    def _attempt_first(self, executor: Executor, schedule: Schedule) -> Attempt:
        reproduction = self.reproduction
        keep, attendant = (reproduction.keep, reproduction.attendant) if reproduction else (None, None)
        if not schedule.rule.fault.on_disk:
            usage = self.system.meter()
            return replace(executor.with_real_fault(schedule, keep, attendant), usage=usage())
        # A crash state is simulated, so the person is shown the point in a separate run without that fault.
        if attendant:
            self.system.run(schedule.lead_up, hold=(schedule.rule.point, attendant))
        crashes, is_shrunk = self._crashes, bool(reproduction and reproduction.is_shrunk)
        if not crashes:
            attempts = self.search(schedule, executor)
            if not attempts:
                raise BudgetSpent
            if not attempts[0].findings:
                return attempts[0]
            finding = worth_showing(attempts[0].findings, self.system.request)[0]
            crashes, is_shrunk = finding.crashes, finding.shrunk
            executor = replace(executor, search=replace(executor.search, deep_cache={}))
        how = Explaining(self.budget, shrinks=not is_shrunk)
        return executor.with_recorded_state(schedule, crashes[0], self._keep, how)

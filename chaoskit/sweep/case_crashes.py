"""Power loss for a case script: it says how to recover, and chaoskit builds the states."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from chaoskit.core.errors import Inconclusive
from chaoskit.core.naming import Naming
from chaoskit.core.op import Kind
from chaoskit.core.request import RunRequest
from chaoskit.core.result import Crash, Model
from chaoskit.core.rule import Rule, locate
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.crash import stored
from chaoskit.crash.moments import moments_of
from chaoskit.sweep.crashes import CrashSweep, Limit, Result, judge_recorded, points_from
from chaoskit.sweep.examiner import Examiner, FailedInRecovery, Outcomes
from chaoskit.sweep.target import is_reference
from chaoskit.system import disk

Recover = Callable[[Path, Sequence[Hashable]], None]
# How many states to check beyond the likeliest at each point: for power-loss, and after another fault.
_STATES = {"quick": (400, 0), "nightly": (5000, 40)}
_SLOWER_RESTART = 10  # another store gets this many times fewer, since it starts a process for each


@dataclass
class CaseCrashes:
    request: RunRequest
    naming: Naming
    trace: Trace
    promises: Sequence[tuple[int, Hashable]]  # each with the index of the operation that made it
    recover: Recover
    record_recovery: Callable[[Path], Trace] | None
    directory: Path
    claimed_models: Sequence[Literal["linux", "posix"]]
    outcomes: dict[int, Outcomes] = field(default_factory=lambda: {1: {}, 2: {}})  # by depth

    def models(self, rule: Rule | None = None) -> list[Model]:
        names = [self.request.model] if self.request.model else self.claimed_models
        return [Model(name, self.request.block_bytes, bool(rule and rule.fault.name == "fsync-loss")) for name in names]

    def _limit(self, *, after_fault: bool) -> Limit:
        share = 1 if is_reference(self.request) else _SLOWER_RESTART
        return Limit(self.request.states or _STATES[self.request.profile][after_fault] // share)

    def everywhere(self) -> Result:
        indexes, limit = points_from(self.trace), Limit(self._limit(after_fault=False).states // 4 + 1)
        sweeps = (self.sweep(self.trace, model, _InCase(self), indexes, limit) for model in self.models())
        return sum((result for results in sweeps for result in results.values()), Result())

    def at_points(self, rules: Sequence[Rule], phases_at: int) -> dict[Rule, Result]:
        found_at = ((rule, locate(rule.steps, self.trace.ops, phases_at if rule.phase else 0)) for rule in rules)
        places = {rule: index for rule, index in found_at if index is not None}
        results = dict.fromkeys(places, Result())
        limit = self._limit(after_fault=False)
        for model in self.models(rules[0]):
            found = self.sweep(self.trace, model, _InCase(self), sorted(set(places.values())), limit)
            results = {
                rule: results[rule] + found.get(index, Result(doubt="a recovery hangs."))
                for rule, index in places.items()
            }
        return results

    def after_fault(self, rule: Rule) -> Result:
        """The quick profile cuts the power only where the store has just answered, unless the fault is about that."""
        ops, start = self.trace.ops, self.trace.first_faulted()
        indexes = [] if start is None else points_from(self.trace, stored.point_before(ops, start))
        if self.request.profile == "quick" and rule.fault.name != "fsync-loss":
            answers = (at for at in indexes if ops[moments_of(ops, at)[-1].done - 1].kind is Kind.SEND)
            indexes = sorted({*answers, *indexes[-1:]})
        if self.request.profile == "quick" and not is_reference(self.request):
            indexes = indexes[-1:]
        limit = self._limit(after_fault=True)
        sweeps = (self.sweep(self.trace, model, _InCase(self), indexes, limit) for model in self.models(rule))
        return sum((result for results in sweeps for result in results.values()), Result())

    def sweep(
        self, trace: Trace, model: Model, examiner: Examiner, indexes: list[int], limit: Limit
    ) -> dict[int, Result]:
        return CrashSweep(trace, model, self.naming, examiner, self.request.seed).run(indexes, limit)

    def recovery_of(self, tree: Tree) -> Trace:
        if not self.record_recovery:
            raise Inconclusive("this case does not say how to restart the store, which --depth 2 needs.")
        self.build(tree)
        return self.record_recovery(self.directory)

    def build(self, tree: Tree) -> None:
        disk.remove(self.directory)
        disk.build(tree, self.directory)

    def recorded_state(self, crashes: Sequence[Crash]) -> tuple[Result, Tree]:
        trace, examiner = self.trace, _InCase(self, depth=1)
        state = stored.rebuild(trace, crashes[0])
        if crashes[1:]:
            trace, examiner = self.recovery_of(state.unsynced.tree(state.lost)), _InCase(self, state.moment.done)
            state = stored.rebuild(trace, crashes[1])
        return judge_recorded(trace, self.naming, examiner, state), state.unsynced.tree(state.lost)


class _InCase(Examiner):
    """For the crash of a recovery, `first_crash` is how many operations were done before the first."""

    def __init__(self, crashes: CaseCrashes, first_crash: int | None = None, depth: int = 0) -> None:
        self._depth = 1 if first_crash else depth or crashes.request.depth
        super().__init__(crashes.outcomes[self._depth])
        self._crashes, self._first_crash = crashes, first_crash

    def knowledge(self, done: int) -> tuple[Hashable, ...]:
        return tuple(promise for at, promise in self._crashes.promises if at < (self._first_crash or done))

    def judge(self, tree: Tree, done: int) -> None:
        crashes = self._crashes
        crashes.build(tree)
        crashes.recover(crashes.directory, self.knowledge(done))
        if self._depth > 1:
            recovery = crashes.recovery_of(tree)
            model = Model(crashes.request.model or "posix", crashes.request.block_bytes)
            results = crashes.sweep(recovery, model, _InCase(crashes, done), points_from(recovery), Limit(0))
            if findings := sum(results.values(), Result()).findings:
                raise FailedInRecovery(findings[0])

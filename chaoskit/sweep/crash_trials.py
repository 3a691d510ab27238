"""The trials of `check` whose states are rebuilt from a trace: power-loss and fsync-loss."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from chaoskit.core import evidence
from chaoskit.core.errors import Inconclusive
from chaoskit.core.fault import Fault
from chaoskit.core.naming import Naming
from chaoskit.core.op import Kind
from chaoskit.core.result import Crash, Finding, Model, Trial, Usage
from chaoskit.core.rule import Point, Rule, locate
from chaoskit.core.timeline import timeline
from chaoskit.core.trace import Told, Trace, require_replay
from chaoskit.core.tree import Tree
from chaoskit.crash import stored
from chaoskit.oracle.causes import Cause, explain
from chaoskit.sweep.crashes import CrashSweep, Limit, Result, judge_recorded, points_from
from chaoskit.sweep.examiner import Examiner, FailedInRecovery, Outcome, Outcomes, Question
from chaoskit.sweep.judges import Judge, State
from chaoskit.sweep.plan import by_novelty
from chaoskit.sweep.pool import Pool, Progress
from chaoskit.sweep.slot import Slot, site_in
from chaoskit.sweep.subject import Subject
from chaoskit.sweep.trial import FaultTrials, require_memory

DEFAULT_STATES = 1000
_STATES_AFTER_A_FAILED_SYNC = 50
_STATES_IN_A_RECOVERY = 40


@dataclass
class CrashTrials:
    subject: Subject
    judge: Judge
    clean: Trace
    faults: FaultTrials
    deadline: float
    outcomes: dict[int, Outcomes] = field(default_factory=lambda: {1: {}, 2: {}})  # by depth

    @property
    def naming(self) -> Naming:
        return self.faults.naming

    def model(self, *, failed_syncs_lose_data: bool = False) -> Model:
        request = self.subject.request
        return Model(request.model or "linux", request.block_bytes, failed_syncs_lose_data)

    @cached_property
    def power_loss_rules(self) -> dict[int, Rule]:
        points = self.naming.points(self.clean.ops)
        chosen = (at for at in by_novelty(self.clean.ops, points) if not points[at].only_looks)
        return {at: Rule(Fault.parse("power-loss"), (points[at],)) for at in chosen}

    def examiner(self, slot: Slot) -> Examiner:
        """Of the clean trace's states. It shares its verdicts with power-loss."""
        return _OnSlot(self, slot, self.clean, depth=1)

    def power_loss(self, pool: Pool, progress: Progress, deadline: float) -> list[Trial]:
        """A trial for each point that the deadline has not cut off."""
        rules, request = self.power_loss_rules, self.subject.request
        examiner = _Parallel(self, self.subject.slots[0], self.clean, pool, progress)
        limit = Limit(request.states or max(DEFAULT_STATES, 10 * len(rules)), deadline)
        results = self._sweep(self.clean, self.model(), examiner).run(list(rules), limit)
        trials = [result.enter_in(_passed(rules[at])) for at, result in results.items()]
        for at, trial in zip(results, trials, strict=True):
            trial.usage = examiner.usage.get(at, Usage())
            require_memory(trial, request)
        if failed := [trial for trial in trials if trial.verdict != "pass"]:
            failed[0].evidence = evidence.of_run(self.clean, b"")
        return trials

    def at_one_point(self, slot: Slot, rule: Rule) -> Trial:
        trial = _passed(rule)
        try:
            trace, start = self.trace_for(slot, rule)
        except Inconclusive as reason:
            trial.fired, trial.verdict, trial.reason = False, "inconclusive", str(reason)
            return trial
        is_sync = rule.fault.name == "fsync-loss"
        indexes = points_from(trace, start) if is_sync else [start]
        limit = Limit(self.subject.request.states or (_STATES_AFTER_A_FAILED_SYNC if is_sync else DEFAULT_STATES))
        sweep = self._sweep(trace, self.model(failed_syncs_lose_data=is_sync), _OnSlot(self, slot, trace))
        results = sweep.run(indexes, replace(limit, deadline=self.deadline))
        result = sum(results.values(), Result())
        if len(results) < len(indexes):
            result.doubt = "the budget ran out before the power was cut at every later point. Raise --budget."
        trial.evidence = evidence.of_run(trace, b"") if result.findings or result.doubt else {}
        return result.enter_in(trial)

    def trace_for(self, slot: Slot, rule: Rule) -> tuple[Trace, int]:
        """The trace in which the power is cut, and the index of the rule's point in it."""
        trace = self.clean
        if rule.fault.name == "fsync-loss":
            run = self.subject.run(slot, [rule], whole=True)
            if run.timed_out:
                raise Inconclusive("the program does not end after the failed sync. --faults eio tells if it hangs.")
            require_replay(trace := run.trace, slot.scan())
        if (start := locate(rule.steps, trace.ops)) is None:
            raise Inconclusive(f"the fault never fired: this run did not reach {rule.point}.")
        return trace, start

    def _sweep(self, trace: Trace, model: Model, examiner: Examiner, naming: Naming | None = None) -> CrashSweep:
        return CrashSweep(trace, model, naming or self.naming, examiner, self.subject.request.seed)

    def crash_recovery(self, slot: Slot, state: State) -> None:
        recovery, naming = self.record_recovery(slot, state)
        sweep = self._sweep(recovery, self.model(), _OnSlot(self, slot, recovery, state.told), naming)
        result = sum(sweep.run(points_from(recovery), Limit(_STATES_IN_A_RECOVERY)).values(), Result())
        if result.findings:
            raise FailedInRecovery(result.findings[0])
        if result.doubt:
            raise Inconclusive(result.doubt)

    def record_recovery(self, slot: Slot, state: State) -> tuple[Trace, Naming]:
        runs = [self.judge.record_recovery(slot, state)]
        if any(op.kind in (Kind.CREATE, Kind.MKDIR) for op in runs[0].ops):  # the names may be temporary
            runs.append(self.judge.record_recovery(slot, state))
        return runs[0], Naming([trace.ops for trace in runs])

    def recorded_state(self, slot: Slot, rule: Rule, crashes: Sequence[Crash], keep: Callable[[Tree], object]) -> Trial:
        """Judges exactly the state that a report describes."""
        trace, _ = self.trace_for(slot, rule)
        state = stored.rebuild(trace, crashes[0])
        tree, told, naming = state.unsynced.tree(state.lost), trace.told(state.moment.done), self.naming
        examiner = _OnSlot(self, slot, trace, depth=1)
        if crashes[1:]:
            trace, naming = self.record_recovery(slot, State(tree, told))
            state, examiner = stored.rebuild(trace, crashes[1]), _OnSlot(self, slot, trace, told)
        keep(state.unsynced.tree(state.lost))
        trial = judge_recorded(trace, naming, examiner, state).enter_in(_passed(rule))
        trial.timeline = timeline(trace.ops[: state.moment.done], {}, [(state.moment.done, "power lost")], whole=True)
        return trial

    def call_site(self, slot: Slot, trial: Trial, finding: Finding) -> str:
        """Runs the program, or the recovery, once more up to the operation that is to blame."""
        rule, blamed = Rule.parse(trial.id), Point.parse(finding.blamed)
        if finding.crashes[1:]:
            trace, _ = self.trace_for(slot, rule)
            first = stored.rebuild(trace, finding.crashes[0])
            state = State(first.unsynced.tree(first.lost), trace.told(first.moment.done))
            return site_in(self.judge.prepare_recovery(slot, state, stacks=True), [], blamed, self.subject.timeout_s)
        leads_there = rule.fault.name not in ("power-loss", "kill") and rule.point != blamed
        return self.subject.site_of(slot, [rule] * leads_there, blamed)


def _passed(rule: Rule) -> Trial:
    return Trial(id=str(rule), fault=rule.fault.name, phase=None, fired=True, verdict="pass")


class _OnSlot(Examiner):
    """For the crash of a recovery, `told` is what the program had told before the first crash."""

    def __init__(self, trials: CrashTrials, slot: Slot, trace: Trace, told: Told | None = None, depth: int = 0) -> None:
        self._depth = 1 if told else depth or trials.subject.request.depth
        super().__init__(trials.outcomes[self._depth])
        self._trials, self._slot, self._trace, self._fixed = trials, slot, trace, told

    def _told(self, done: int) -> Told:
        return self._fixed or self._trace.told(done)

    def knowledge(self, done: int) -> Hashable:
        return self._trials.judge.knowledge(self._told(done))

    def judge(self, tree: Tree, done: int) -> None:
        self._trials.judge.judge(self._slot, state := State(tree, self._told(done)))
        if self._depth > 1:
            self._trials.crash_recovery(self._slot, state)

    def explain(self, done: int) -> Cause:
        trace = replace(self._trace, ops=self._trace.ops[:done])
        goal = self._trace.final if self._fixed else self._trials.clean.final
        acks_at = [] if self._fixed else self._trials.judge.acks.positions(trace)
        return explain(trace, goal, acks_at, lambda tree: not self.outcome(tree, done))


class _Parallel(_OnSlot):
    def __init__(self, trials: CrashTrials, slot: Slot, trace: Trace, pool: Pool, progress: Progress) -> None:
        super().__init__(trials, slot, trace)
        self._pool, self._progress = pool, progress
        self.usage: dict[int, Usage] = {}  # by the index of the point

    def answer_all(self, questions: Iterable[Question]) -> Iterator[tuple[Question, Outcome]]:
        def answer(slot: Slot, question: Question) -> tuple[Outcome, Usage]:
            usage = self._trials.subject.meter()
            return _OnSlot(self._trials, slot, self._trace).afresh(question), usage()

        for question, (outcome, usage) in self._pool.map(answer, questions):
            point = stored.point_before(self._trace.ops, question.done - 1)
            self.usage[point] = self.usage.get(point, Usage()) + usage
            self._progress.expect(1)
            self._progress.advance()
            yield question, outcome

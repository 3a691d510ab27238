"""The calibrate stage: chooses the oracle of a `check`, and takes from the clean runs what that oracle should expect.

The checker is the user's --verify or --observe command. One that is wrong about the clean runs can't be trusted with
any other state, so the sweep is then inconclusive.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from chaoskit.core.content import Content
from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.footprint import Footprint
from chaoskit.core.history import History
from chaoskit.core.naming import Naming
from chaoskit.core.op import Kind
from chaoskit.core.run import Completed, Observation, State
from chaoskit.core.timeline import quoted
from chaoskit.core.tree import Tree
from chaoskit.oracle.any_order import AnyOrder
from chaoskit.oracle.exit_status import ExitStatusOracle
from chaoskit.oracle.observed import Concurrency, ObserveOracle
from chaoskit.oracle.output import OutputOracle, UnchangedOracle
from chaoskit.sweep.expectations import Expectations, ExpectedOn
from chaoskit.sweep.file_judging import FileJudging
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.originals import Originals
from chaoskit.sweep.recoveries import Recoveries
from chaoskit.sweep.trust import prints_all_at_the_end
from chaoskit.sweep.verify import VerifiedRun, verify
from chaoskit.system.protocol import System
from chaoskit.system.resolver import Resolver

_SHORTER_HISTORIES = 8


@dataclass(frozen=True)
class Calibration:
    judge: Judge
    unread: set[int] = field(default_factory=set)  # The recovery of the clean result reads none of these files.
    # The checker is sound, and still rejects what the kill at the end of a clean server run leaves.
    loses_data_at_the_end: bool = False
    files: FileJudging | None = None  # This is there if no checker is, unless the program only reads.
    footprint: Footprint | None = None  # The recovery of the clean result reads this.

    @property
    def concurrency(self) -> Concurrency | None:
        return self.judge.oracle.concurrency if isinstance(self.judge.oracle, ObserveOracle) else None

    def judge_for_held_back(self, run: VerifiedRun) -> Judge:
        """Gives the judge for the crash states of a further clean run, whose syncs have returned late."""
        oracle = self.judge.oracle
        if self.files:
            oracle = self.files.oracle_for_clean(run)
        elif isinstance(oracle, ObserveOracle):
            oracle = oracle.for_run_ahead(run.history, overlaps=_overtakes_a_sync(run))
        return replace(self.judge, oracle=oracle, cache={})


def calibrate(system: System, runs: Sequence[VerifiedRun], *, judges_rewrites: bool = False) -> Calibration:
    """Does only what no state can be judged without. trust.py tests the checker further, once the search has begun."""
    request, clean = system.request, runs[0]
    # Exit status 0 is an acknowledgement too, so there are at least two if any line has matched.
    if request.ack is not None and len(clean.history.acks) < 2:
        raise Inconclusive(f"no line of the program's stdout matches --ack. It printed {quoted(clean.history.output)}.")
    system.adapt_to(clean.trace)
    durable = request.promise == "durable"
    if request.checker is None and not clean.trace.changed_nodes:
        return Calibration(Judge(system, _output_oracle(runs)))
    if request.checker is None:
        files = FileJudging(system, runs, judges_rewrites=judges_rewrites)
        return Calibration(Judge(system, files.oracle), files=files)
    recoveries = Recoveries(Originals(request, clean.trace), output_counts=request.verify is None)
    with system.timeouts.learning():
        learn = _learn_observe if request.verify is None else _learn_verify
        judge, result, loses_data = learn(system, runs, recoveries, durable=durable)
        footprint = recoveries.try_watching(system, clean.final_state(), result)
    if request.depth > 1 and not loses_data:
        _require_repeatable_recovery(judge, clean)
    return Calibration(judge, _unread_files(clean.trace.final, footprint), loses_data, footprint=footprint)


def _output_oracle(runs: Sequence[VerifiedRun]) -> OutputOracle:
    outputs = {run.history.output for run in runs}
    if len(outputs) > 1 or not any(outputs):
        what = "something else in each clean run" if any(outputs) else "nothing"
        raise Inconclusive(f"the program changes no file and prints {what}. Give --verify to say what matters.")
    return OutputOracle(UnchangedOracle(runs[0].trace.initial), outputs.pop())


def _unread_files(tree: Tree, footprint: Footprint | None) -> set[int]:
    read = footprint.paths if footprint else set()
    files = {path: node for path, node in tree.walk() if isinstance(tree.bodies[node], Content)}
    return set(files.values()) - {files.get(path) for path in read} if read else set()


def _learn_verify(
    system: System, runs: Sequence[VerifiedRun], recoveries: Recoveries, *, durable: bool
) -> tuple[Judge, Completed, bool]:
    """Gives the judge, the checker's result for the clean result, and whether that has lost data."""
    clean = runs[0]
    initial = _run_checker(system, clean.initial_state())
    if initial.status != 0:
        failure = _failure(system, initial, clean.trace.initial)
        raise Inconclusive(f"the checker must accept the initial state, but {failure}")
    result = _run_checker(system, clean.final_state())
    loses_data = bool(result.status and system.request.client) and _accepts_with_less_promised(system, clean)
    if result.status != 0 and not loses_data:
        raise Inconclusive(
            f"the checker must accept the clean result, but {_failure(system, result, clean.trace.final)}"
        )
    return Judge(system, ExitStatusOracle(durable=durable), recoveries), result, loses_data and durable


def _failure(system: System, checker: Completed, tree: Tree) -> str:
    """Says how the checker has failed on a state that no fault has touched."""
    request = system.request
    text = checker.describe_without_fault("--observe" if request.verify is None else "--verify")
    uncopied = Resolver(Path(request.origin), dict(tree.walk())).uncopied_files(request.verify or request.observe or "")
    if not uncopied or checker.status is None:
        return text
    return f"{text}\nIt runs in a scratch directory. If it needs your {uncopied[0]}, give --copy {uncopied[0]}."


def _accepts_with_less_promised(system: System, clean: VerifiedRun) -> bool:
    """If so, the checker can open the clean result, and objects only that the last promises are not kept in it."""
    positions = [event.position for event in clean.history.printed[-_SHORTER_HISTORIES:]]
    histories = (clean.history.after(position) for position in dict.fromkeys([*reversed(positions), 0]))
    return any(_run_checker(system, State(clean.trace.final, history)).status == 0 for history in histories)


def _learn_observe(
    system: System, runs: Sequence[VerifiedRun], recoveries: Recoveries, *, durable: bool
) -> tuple[Judge, Completed, bool]:
    """Gives the same as `_learn_verify`."""

    def observe(state: State, moment: str) -> Completed:
        checker = _run_checker(system, state)
        if checker.status != 0:
            raise Inconclusive(f"with no fault, at {moment}, {_failure(system, checker, state.tree)}")
        return checker

    _require_same_acks(runs)
    _require_exit_as_last_ack(runs[0].history)
    clean = runs[0]
    initial = observe(clean.initial_state(), "the initial state")
    result, second_result = (observe(run.final_state(), "the clean result") for run in runs[:2])
    concurrency = _concurrency_of(runs, AnyOrder(clean.history.acks, initial.output, result.output, durable=durable))
    if result.output != second_result.output:
        if not (concurrency and concurrency.differ_only_in_order(result.output, second_result.output)):
            raise Inconclusive("--observe prints something else after each clean run. Leave out timestamps and paths.")
        concurrency.reorders = True

    expectations = Expectations(clean, recoveries, Observation(checker=initial), Observation(checker=result))
    oracle = ObserveOracle(
        clean.history.acks,
        durable=durable,
        needs_exact_kinds=bool(system.request.allow),
        has_late_acks=system.request.ack is not None and prints_all_at_the_end(system.request, clean),
        concurrency=concurrency,
    )
    judge = Judge(system, oracle, recoveries, expectations)
    live = system.observe_before_the_end() if durable else None
    if live and live.status == 0 and set(live.output.splitlines()) != set(result.output.splitlines()):
        expectations.expect_at_the_end(live.output)
        return judge, result, True
    outcome = judge.decide(Observation(checker=result), clean.history)
    if isinstance(outcome, Violation):
        if system.request.offline and _shows_an_earlier_capture(clean, ExpectedOn(expectations, system)):
            return judge, result, True
        raise Inconclusive(f"even after the clean run, {outcome.detail}. Capture text that --observe prints.")
    return judge, result, False


def _shows_an_earlier_capture(clean: VerifiedRun, expected: ExpectedOn) -> bool:
    """Says whether the clean result is still what an earlier acknowledgement has left, whose text it shows."""
    acks = clean.history.acks
    result = expected.output(len(acks))
    shown = (
        number for number in range(len(acks), 0, -1) if (text := acks[number - 1].captured) and text.encode() in result
    )
    return any(expected.output(number) == result for number in itertools.islice(shown, 1))


def _run_checker(system: System, state: State) -> Completed:
    checker = system.recover(state).checker
    assert checker
    return checker


def _require_same_acks(runs: Sequence[VerifiedRun]) -> None:
    if any(Counter(run.history.acks) != Counter(runs[0].history.acks) for run in runs):
        raise Inconclusive("two clean runs print different acknowledgements. Narrow --ack, or use --verify.")


def _concurrency_of(runs: Sequence[VerifiedRun], any_order: AnyOrder) -> Concurrency | None:
    reorders = any(run.history.acks != runs[0].history.acks for run in runs)
    if reorders and not any_order.can_judge:
        raise Inconclusive(
            "two clean runs print their acknowledgements in different orders. Then --ack needs a group, as in "
            "'saved (\\w+)', and --observe must show each captured text as a word of the clean result. Or use --verify."
        )
    if not any_order.can_judge:
        return None
    naming = Naming([run.trace.ops for run in runs])
    orders = {tuple((op.kind, naming.pattern(op.path)) for op in run.trace.ops if op.changes) for run in runs}
    return Concurrency(any_order, reorders, overlaps=len(orders) > 1 or any(map(_overtakes_a_sync, runs)))


def _overtakes_a_sync(run: VerifiedRun) -> bool:
    return any(op.overtakes_a_sync and (op.changes or op.kind is Kind.PRINT) for op in run.trace.ops)


def _require_exit_as_last_ack(history: History) -> None:
    """Exit status 0 promises the clean result. An earlier state must not be learned as the right one for it."""
    if history.exited and history.exit_status == 0 and history.acknowledged_at[-1] > history.exited.position:
        raise Inconclusive(
            "the program exits 0 before its last acknowledgement. Make it wait for its children, or use --verify."
        )


def _require_repeatable_recovery(judge: Judge, clean: VerifiedRun) -> None:
    """--depth 2 runs the checker on what the checker has left, so its own writes must not upset it."""
    run = judge.system.record_recovery(clean.final_state())
    recovery = verify(run, judge.system.current_files())
    if not judge.accepts(State(recovery.trace.final, clean.history)):
        raise Inconclusive("the checker rejects what it has left itself. For --depth 2 it must not add data.")

"""The calibrate stage: chooses the oracle of a `check`, and takes from the clean runs what that oracle should expect.

The checker is the user's --verify or --observe command. One that is wrong about the clean runs can't be trusted with
any other state, so the sweep is then inconclusive.
"""

from collections.abc import Iterator, Sequence

from chaoskit.core.errors import Inconclusive, Violation
from chaoskit.core.history import History
from chaoskit.core.pattern import escape
from chaoskit.core.run import Completed, Observation, State
from chaoskit.core.timeline import quoted
from chaoskit.core.tree import Tree
from chaoskit.oracle.exit_status import ExitStatusOracle
from chaoskit.oracle.files import FileOracle
from chaoskit.oracle.observed import ObserveOracle
from chaoskit.oracle.protocol import Oracle
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.verify import VerifiedRun, verify
from chaoskit.system.protocol import System


def calibrate(system: System, runs: Sequence[VerifiedRun]) -> tuple[Judge, list[str]]:
    """Gives the judge of every later state, and warnings about it."""
    request, clean = system.request, runs[0]
    # Exit status 0 is an acknowledgement too, so there are at least two if any line has matched.
    if request.ack is not None and len(clean.history.acks) < 2:
        raise Inconclusive(f"no line of the program's stdout matches --ack. It printed {quoted(clean.history.output)}.")
    system.adapt_to(clean.trace)
    with system.timeouts.learning():
        judge = Judge(system, _oracle(system, runs))
    warnings = []
    if request.verify is not None and judge.accepts(State(Tree(), clean.history)):
        warnings.append("--verify accepts an emptied directory, so it may not notice lost data.")
    if request.depth > 1:
        _require_repeatable_recovery(judge, clean)
    return judge, warnings


def _oracle(system: System, runs: Sequence[VerifiedRun]) -> Oracle:
    request = system.request
    durable = request.promise == "durable"
    if request.verify is not None:
        return _exit_status_oracle(system, runs[0], durable=durable)
    if request.observe is not None:
        return _observe_oracle(system, runs, durable=durable)
    return _file_oracle(runs, per_file=request.per_file, durable=durable)


def _file_oracle(runs: Sequence[VerifiedRun], *, per_file: bool, durable: bool) -> FileOracle:
    advice = "Give --observe or --verify to say what matters."
    before, after = runs[0].trace.initial, runs[0].trace.final
    for other in runs[1:]:
        files = after.files().keys() | other.trace.final.files().keys()
        if differing := [path for path in after.differences(other.trace.final) if path in files]:
            raise Inconclusive(f"two clean runs leave {escape(differing[0])} different (a timestamp?). {advice}")
    _require_same_acks(runs)
    # Two are allowed, since a printed line and the exit may both acknowledge the same change.
    if len(runs[0].history.acks) > 2:
        raise Inconclusive(f"the program acknowledges several steps, so it has more states than two. {advice}")
    oracle = FileOracle(before, after, per_file=per_file, durable=durable)
    if not oracle.touched:
        raise Inconclusive(f"the clean run leaves every file as it was, so old and new look alike. {advice}")
    return oracle


def _exit_status_oracle(system: System, clean: VerifiedRun, *, durable: bool) -> ExitStatusOracle:
    for name, state in (("initial state", clean.initial_state()), ("clean result", clean.final_state())):
        checker = _run_checker(system, state)
        if checker.status != 0:
            raise Inconclusive(f"the checker must accept the {name}, but {checker.describe('--verify')}")
    return ExitStatusOracle(durable=durable)


def _observe_oracle(system: System, runs: Sequence[VerifiedRun], *, durable: bool) -> ObserveOracle:
    def observe(state: State, moment: str) -> Completed:
        checker = _run_checker(system, state)
        if checker.status != 0:
            raise Inconclusive(f"with no fault, at {moment}, {checker.describe('--observe')}")
        return checker

    _require_same_acks(runs)
    _require_exit_as_last_ack(runs[0].history)
    clean, acks = runs[0], runs[0].history.acks
    on_the_way = [observe(clean.initial_state(), "the initial state").output]
    for number, state in enumerate(_states_at_acks(clean), 1):
        on_the_way.append(observe(state, f"acknowledgement {number}").output)
    result, second_result = (observe(run.final_state(), "the clean result") for run in runs[:2])

    if result.output != second_result.output:
        raise Inconclusive("--observe prints something else after each clean run. Leave out timestamps and paths.")
    if set(on_the_way) == {result.output}:
        raise Inconclusive(f"--observe always prints {quoted(result.output)}. Make it print what the program stores.")
    lags_behind = len(on_the_way) > 1 and on_the_way[0] == on_the_way[1] and on_the_way[-1] != result.output
    if lags_behind and durable and not any(ack.captured for ack in acks):
        raise Inconclusive(
            "--observe shows nothing new at the first acknowledgement, and something new after the last: the "
            "program may acknowledge before it writes. Capture the written text in --ack, or narrow it."
        )
    oracle = ObserveOracle(acks, [*on_the_way, result.output], durable=durable)
    outcome = oracle.judge(Observation(checker=result), clean.history)
    if isinstance(outcome, Violation):
        raise Inconclusive(f"even after the clean run, {outcome.detail}. Capture text that --observe prints.")
    return oracle


def _states_at_acks(clean: VerifiedRun) -> Iterator[State]:
    """Gives the state at each acknowledgement but the last. The caller uses the run's final state for that one."""
    tree, done = clean.trace.initial, 0
    for position in clean.history.acknowledged_at[:-1]:
        tree = tree.after(clean.trace.ops[done:position])
        done = position
        yield State(tree, clean.history.after(position + 1))


def _run_checker(system: System, state: State) -> Completed:
    checker = system.recover(state).checker
    assert checker
    return checker


def _require_same_acks(runs: Sequence[VerifiedRun]) -> None:
    if any(run.history.acks != runs[0].history.acks for run in runs):
        raise Inconclusive("two clean runs print different acknowledgements. Narrow --ack, or use --verify.")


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

"""The rest of the calibrate stage: says how far a pass can be trusted, given the checker and the clean run.

A finding needs none of this. So it is done after the likeliest states have been tried, and costs them no time.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from chaoskit.core.op import ROOT_NODE, SYNCS
from chaoskit.core.request import CheckRequest
from chaoskit.core.run import State
from chaoskit.core.timeline import quoted
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.oracle.protocol import Accepted
from chaoskit.sweep.early_acks import EarlyAcks
from chaoskit.sweep.expectations import ExpectedOn
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.sight import Sight, sees_damage, sight_of
from chaoskit.sweep.verify import VerifiedRun

BLIND = (
    "the checker reads none of the files that the program changes, and accepts them damaged or removed, so it proves "
    "nothing. Make it look at the state in its working directory."
)
CONSTANT_OUTPUT = "--observe always prints the same, so it can't show a lost write."
_UNDISCERNING = (
    "the checker accepts the changed files even when they are garbled, cut in half or removed, so a pass shows little."
)


@dataclass
class Trust:
    is_blind: bool = False  # The run is then inconclusive, unless the checker does reject some state.
    doubts: list[str] = field(default_factory=list)  # Each of these makes the run inconclusive.
    warnings: list[str] = field(default_factory=list)


def examine(request: CheckRequest, judge: Judge, clean: VerifiedRun, ack_numbers: Iterable[int]) -> Trust:
    """`ack_numbers` are the acknowledgements that stand for all, counted from 1."""
    trust = Trust(warnings=_warnings_about_output(request, clean))
    if request.checker is None:
        return trust
    if not clean.trace.changed_nodes:
        _examine_without_changes(trust, request, judge, clean)
        return trust
    sight = sight_of(judge, clean)
    if sight is Sight.BLIND:
        trust.is_blind = True
        return trust
    if sight is Sight.READS:
        trust.warnings.append(_UNDISCERNING)
    if judge.expectations:
        expected = ExpectedOn(judge.expectations, judge.system)
        _examine_observe(trust, request, expected, clean, ack_numbers, counts_texts=judge.oracle.knows_of_races)
    elif isinstance(judge.judge(State(_emptied(clean.trace), clean.history)), Accepted):
        trust.warnings.append("--verify accepts an emptied directory, so it may not notice lost data.")
    elif _promises_lines(request) and isinstance(judge.judge(State(clean.trace.initial, clean.history)), Accepted):
        trust.warnings.append("--verify accepts the initial state after the last --ack, so it may miss a lost write.")
    return trust


def _examine_without_changes(trust: Trust, request: CheckRequest, judge: Judge, clean: VerifiedRun) -> None:
    """The files are the same in every state, but for damage at rest. So only the program's output can be wrong."""
    if not request.reads:
        if not sees_damage(judge, clean):
            trust.warnings.append(_UNDISCERNING)
    elif request.verify is None:
        trust.doubts.append(
            "the program only reads, so --observe can't show what it gets wrong. Use --verify, or no checker."
        )
    else:
        silent = State(clean.trace.final, replace(clean.history, printed=()))
        trust.is_blind = isinstance(judge.judge(silent), Accepted) and not sees_damage(judge, clean)


def _emptied(clean: Trace) -> Tree:
    """A further volume loses only what the run has changed there. The rest of it is none of the program's data."""
    return clean.final.without([*(path for path, _ in clean.final.walk_below(ROOT_NODE)), *clean.changed_paths])


def _promises_lines(request: CheckRequest) -> bool:
    return request.ack is not None and request.promise == "durable"


def _examine_observe(
    trust: Trust,
    request: CheckRequest,
    expected: ExpectedOn,
    clean: VerifiedRun,
    ack_numbers: Iterable[int],
    *,
    counts_texts: bool,
) -> None:
    """With `counts_texts` the oracle requires each captured text by itself, and learns no early acknowledgement."""
    numbers = [*ack_numbers, len(clean.history.acknowledged)]
    if all(expected.digest(number) == expected.digest(0) for number in numbers):
        if _promises_lines(request):
            trust.doubts.append(
                f"--observe always prints {quoted(expected.output(0))}, so it can't show a lost write. "
                "Make it print what the program stores."
            )
        else:
            trust.warnings.append(CONSTANT_OUTPUT)
    elif (
        _promises_lines(request)
        and not counts_texts
        and (doubt := EarlyAcks(clean, expected, request.ack or "").doubt(numbers))
    ):
        trust.doubts.append(doubt)


def _warnings_about_output(request: CheckRequest, clean: VerifiedRun) -> list[str]:
    """An acknowledgement that is seen late is held against fewer states than it should be."""
    if not clean.history.printed or (request.ack is None and request.verify is None):
        return []
    if clean.run.has_undated_output:
        return ["no answer of the server's was seen, so an acknowledgement counts only from when the client prints it."]
    if clean.run.has_unknown_sockets:
        return [
            "this machine hides which socket is which, so an answer that comes too early may be missed. "
            "In Docker, add --cap-add SYS_PTRACE."
        ]
    if prints_all_at_the_end(request, clean):
        return ["all output comes at once, after the last change. If it was held in a buffer, flush each line instead."]
    return []


def prints_all_at_the_end(request: CheckRequest, clean: VerifiedRun) -> bool:
    """Says whether several lines that may be acknowledgements all come after the work, as from a buffer at exit."""
    history = clean.history
    line_count = len(history.acknowledged) - 1 if request.ack is not None else history.output.count(b"\n")
    if line_count < 2:
        return False
    return not any(op.changes or op.kind in SYNCS for op in clean.trace.ops[history.printed[0].position :])

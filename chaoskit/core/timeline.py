"""Puts the operations of a trace into words. The explain stage stores these steps in a finding, for the report."""

import errno
import itertools
from collections.abc import Container, Mapping, Sequence

from msgspec.structs import replace

from chaoskit.core.op import CHANGES, SEEN_BY_CLIENTS, SYNCS, TWO_NAMES, Flag, Kind, Op
from chaoskit.core.pattern import escape
from chaoskit.core.result import Step
from chaoskit.core.trace import LONG_OPS

GAP = "..."  # A step with this as its `op` stands for operations that a timeline leaves out.
_NUMBERED = CHANGES | SYNCS
_CONTEXT_STEPS = 2  # This many steps are shown before each one that matters.
_MAX_SHOWN_FAULTS = 2
_NEARBY_OPS = 50  # In a long trace, context is sought only within this distance of an operation that matters.
_MAX_LINE_BYTES = 1000
_MAX_BYTES_PER_CHARACTER = 4


def printable(text: str) -> str:
    """Escapes whatever a terminal would act on, in a file name or in text from a program. Newlines stay."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def quoted(data: bytes, limit: int = 60) -> str:
    """Returns the first `limit` characters of some output, on one line and in quotes."""
    start = data[: limit * _MAX_BYTES_PER_CHARACTER].decode(errors="backslashreplace")
    text = printable(start.removesuffix("\n")).replace("\n", "\\n")
    return f'"{text}"' if len(text) <= limit else f'"{text[:limit]}..."'


def operand_of(op: Op) -> str:
    """Says what the operation acts on, as in `db 512 bytes at 0`."""
    path = escape(op.path)
    if op.kind in TWO_NAMES:
        return f"{escape(op.source)} -> {path}"
    match op.kind:
        case Kind.PRINT:
            return quoted(op.data)
        case Kind.EXIT:
            return str(op.length)
        case Kind.TRUNCATE:
            return f"{path} to {op.length} bytes"
        case Kind.WRITE | Kind.STORE | Kind.FALLOCATE:
            return f"{path} {op.length} bytes at {op.offset}"
        case Kind.READ if op.length:
            return f"{path} {op.length} bytes at {op.offset}"
    return path


def outcome_of(op: Op) -> str:
    """Says what went wrong with the operation, or nothing if it succeeded."""
    if op.error == errno.ECANCELED:
        return "killed before this call"
    if op.error:
        return f"fails with {errno.errorcode.get(op.error, op.error)}"
    return "cut short" if op.flags & Flag.CUT else ""


def steps_of(ops: Sequence[Op], notes: Mapping[int, str], wanted: Container[int] | None = None) -> dict[int, Step]:
    """Returns the operations that are worth showing, by index, or only those of them that are `wanted`.

    Reads and implied operations take no number of their own, so that recording them shifts no other step. They are
    shown only if they have a note or a fault. A line that was printed in pieces is one step, at its last piece.
    """
    steps: dict[int, Step] = {}
    number = 0
    last_shown = 0
    unfinished_line = b""
    for index, op in enumerate(ops):
        is_print = op.kind is Kind.PRINT
        if is_print and unfinished_line:
            steps.pop(last_shown, None)
        elif (op.kind in _NUMBERED and not op.flags & Flag.IMPLIED) or op.kind in SEEN_BY_CLIENTS:
            number += 1
        elif index not in notes and not op.flags & Flag.FAULTED:
            continue
        printed = op.data if is_print else b""
        if wanted is None or index in wanted:
            operand = quoted(unfinished_line + printed) if is_print else operand_of(op)
            steps[index] = Step(max(number, 1), str(op.kind), operand, notes.get(index) or outcome_of(op))
        last_shown = index
        line_goes_on = is_print and not printed.endswith(b"\n")
        unfinished_line = (unfinished_line + printed)[:_MAX_LINE_BYTES] if line_goes_on else b""
    return steps


def numbered_step(ops: Sequence[Op], index: int) -> int | None:
    """Gives the number that a timeline shows for the operation."""
    return steps_of(ops[: index + 1], {index: ""}, (index,))[index].number


def timeline(
    ops: Sequence[Op],
    notes: Mapping[int, str],
    events: Sequence[tuple[int, str]] = (),
    *,
    whole: bool = False,
    lost: Container[int] = (),
) -> list[Step]:
    """Returns the noted and the faulted operations with a little of what led to them, and the last operation.

    An event is something that is no operation, such as the power loss, and comes with the count of operations before
    it. `whole` keeps every step, unless the trace is long. The steps at the indexes in `lost` are marked as lost.
    """
    is_long = len(ops) > LONG_OPS
    steps = steps_of(ops, notes, _near_what_matters(ops, notes) if is_long else None)
    indexes = list(steps)
    shown = range(len(indexes)) if whole and not is_long else _positions_to_show(ops, notes, indexes)
    # An event sorts half a place before the operation that follows it.
    placed = [(count - 0.5, Step(None, event)) for count, event in events]
    for position, index in enumerate(indexes):
        follows_shown_step = position - 1 in shown
        # A gap in place of a single step would save nothing.
        if position in shown or (follows_shown_step and position + 1 in shown):
            placed.append((index, replace(steps[index], lost=True) if index in lost else steps[index]))
        elif follows_shown_step:
            placed.append((index, Step(None, GAP)))
    return [step for _, step in sorted(placed, key=lambda place_and_step: place_and_step[0])]


def _near_what_matters(ops: Sequence[Op], notes: Mapping[int, str]) -> set[int]:
    """Returns the indexes that a timeline may show. Putting all of a long trace into words would take too long."""
    faulted = (index for index, op in enumerate(ops) if op.flags & Flag.FAULTED)
    centres = [*notes, *itertools.islice(faulted, _MAX_SHOWN_FAULTS), len(ops)]
    return {index for centre in centres for index in range(centre - _NEARBY_OPS, centre + _NEARBY_OPS)}


def _positions_to_show(ops: Sequence[Op], notes: Mapping[int, str], indexes: list[int]) -> set[int]:
    """Chooses among the steps, whose operations are at `indexes`, and returns their positions in that list."""
    faulted = [index for index in indexes if ops[index].flags & Flag.FAULTED][:_MAX_SHOWN_FAULTS]
    shown = {len(indexes) - 1}
    for position, index in enumerate(indexes):
        if index in notes or index in faulted:
            shown.update(range(position - _CONTEXT_STEPS, position + 1))
    return shown

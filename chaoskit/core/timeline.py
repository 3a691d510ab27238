"""Operations as lines that people read."""

import errno
import itertools
from collections.abc import Container, Mapping, Sequence

from msgspec.structs import replace

from chaoskit.core.op import LOOKS, TWO_NAMES, Flag, Kind, Op
from chaoskit.core.pattern import escape
from chaoskit.core.result import Step
from chaoskit.core.trace import LONG_OPS

GAP = "..."  # A step with this as its `op` stands for operations that a timeline leaves out.
_CONTEXT_STEPS = 2
_MAX_EXCERPT_LINES = 8


def printable(text: str) -> str:
    """Text from a program or a file name, with nothing left that a terminal would act on."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def quoted(data: bytes, limit: int = 60) -> str:
    text = printable(data[: limit * 4].decode(errors="backslashreplace").removesuffix("\n")).replace("\n", "\\n")
    return f'"{text}"' if len(text) <= limit else f'"{text[:limit]}..."'


def excerpt(output: bytes) -> str:
    """The end of a program's output, which is where its error is."""
    lines = output[-8000:].decode(errors="backslashreplace").expandtabs(4).strip().splitlines()
    return "\n".join(printable(line)[:200] for line in lines[-_MAX_EXCERPT_LINES:])


def operand_of(op: Op) -> str:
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
    return path


def outcome_of(op: Op) -> str:
    if op.error == errno.ECANCELED:
        return "killed before this call"
    if op.error:
        return f"fails with {errno.errorcode.get(op.error, op.error)}"
    return "cut short" if op.flags & Flag.CUT else ""


def steps_of(ops: Sequence[Op], notes: Mapping[int, str], wanted: Container[int] | None = None) -> dict[int, Step]:
    """The operations worth showing, by index. Reads take no number, so that recording them shifts nothing."""
    steps: dict[int, Step] = {}
    number, last, unfinished = 0, 0, b""
    for index, op in enumerate(ops):
        if continues := op.kind is Kind.PRINT and unfinished:  # a line that was printed in pieces is one step
            steps.pop(last, None)
            number -= 1
        numbered = (op.is_point and op.kind not in LOOKS) or op.kind in (Kind.PRINT, Kind.EXIT, Kind.SEND)
        number += numbered
        if numbered or index in notes or op.flags & Flag.FAULTED:
            if wanted is None or index in wanted:
                subject = quoted(unfinished + op.data) if continues else operand_of(op)
                steps[index] = Step(max(number, 1), str(op.kind), subject, notes.get(index) or outcome_of(op))
            last, is_cut = index, op.kind is Kind.PRINT and not op.data.endswith(b"\n")
            unfinished = (unfinished + op.data)[:1000] if is_cut else b""
    return steps


def timeline(
    ops: Sequence[Op],
    notes: Mapping[int, str],
    events: Sequence[tuple[int, str]] = (),
    *,
    whole: bool = False,
    lost: Container[int] = (),
) -> list[Step]:
    """The noted and the faulted operations with a little of what led to them, and the last one.

    Each event comes with the count of operations before it. The steps at the indexes in `lost` are marked as lost.
    """
    wanted = None
    if len(ops) > LONG_OPS:  # only what may be shown is put in words
        struck = itertools.islice((at for at, op in enumerate(ops) if op.flags & Flag.FAULTED), 2)
        wanted, whole = {at + step for at in (*notes, *struck, len(ops)) for step in range(-50, 50)}, False
    steps = steps_of(ops, notes, wanted)
    indexes = list(steps)
    faulted = [index for index in indexes if ops[index].flags & Flag.FAULTED][:2]
    marked = [at for at, index in enumerate(indexes) if index in notes or index in faulted]
    kept = {at - back for at in marked for back in range(_CONTEXT_STEPS + 1)} | {len(indexes) - 1}
    lines = [(count - 0.5, Step(None, event)) for count, event in events]
    for at, index in enumerate(indexes):
        if whole or at in kept or (at - 1 in kept and at + 1 in kept):
            lines.append((index, replace(steps[index], lost=index in lost)))
        elif at - 1 in kept:
            lines.append((index, Step(None, GAP)))
    return [step for _, step in sorted(lines, key=lambda line: line[0])]

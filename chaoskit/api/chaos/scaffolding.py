"""Sets apart what a test has done to arrange its files and to clear them away, since no user would crash there.

- An *input* is the first content of a file that the test's own code has made with `open`. It counts as on the disk at
  once, unless the test goes on to sync that file or to rename it: then it is a save, and is judged.
- The removals with which the test or its fixtures end are left out.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from chaoskit.api.chaos.statements import Burst, Phase
from chaoskit.core.op import CHANGES, CHANGES_CONTENT, SETS_ATTRIBUTES, SYNCS, TWO_NAMES, Flag, Kind, Op
from chaoskit.core.trace import Trace

_CLEARS_AWAY = frozenset({Kind.UNLINK, Kind.RMDIR, Kind.CHMOD})


@dataclass(frozen=True)
class Work:
    """What is left to be judged of a test's trace."""

    trace: Trace
    bursts: Sequence[Burst]  # Each operation has the one that it was noticed in.
    inputs: list[str]

    @property
    def statement_ends(self) -> list[int]:
        """Gives the index of the last operation of each statement."""
        last = {id(burst): index for index, burst in enumerate(self.bursts) if burst.ends_a_statement}
        return list(last.values())


def without_scaffolding(trace: Trace, noticed: Sequence[Burst]) -> Work:
    """Changes the flags of the trace's operations."""
    ends = [burst.end for burst in noticed]
    noticed = [*noticed, Burst(0, Phase.TEARDOWN, [])]
    bursts = [noticed[bisect_left(ends, op.data_start)] for op in trace.ops]
    length = _length_before_clearing(trace, bursts)
    ops, bursts = trace.ops[:length], bursts[:length]
    inputs = _inputs(ops, bursts)
    for op in (op for first_content in inputs for op in first_content):
        op.flags |= Flag.IGNORED | (Flag.SYNCED if op.kind is Kind.WRITE else 0)
    for op, burst in zip(ops, bursts, strict=True):
        if burst.is_own and op.kind in (Kind.MKDIR, Kind.SYMLINK):
            op.flags |= Flag.IGNORED
    return Work(Trace(trace.initial, ops), bursts, list(dict.fromkeys(first[0].path for first in inputs)))


def _length_before_clearing(trace: Trace, bursts: Sequence[Burst]) -> int:
    """A store may remove its lock file when a fixture closes it. That stays in, unless nothing at all is left."""
    keeps_nothing = not trace.final.files()
    length = len(trace.ops)
    for index in reversed(range(length)):
        op, burst = trace.ops[index], bursts[index]
        if op.kind not in CHANGES:
            continue
        if op.kind not in _CLEARS_AWAY or not (burst.is_own or (keeps_nothing and burst.phase is Phase.TEARDOWN)):
            break
        length = index
    return length


def _inputs(ops: Sequence[Op], bursts: Sequence[Burst]) -> list[list[Op]]:
    """Gives the operations that make each input."""
    inputs: dict[int, list[Op]] = {}
    phases: dict[int, Phase] = {}
    sizes: dict[int, int] = {}  # These files are still getting their first content.
    for op, burst in zip(ops, bursts, strict=True):
        node = op.node
        if op.kind is Kind.CREATE and burst.is_own and burst.is_opening and not op.error:
            inputs[node], phases[node], sizes[node] = [op], burst.phase, 0
        elif node not in inputs or op.error:
            continue
        elif op.kind in TWO_NAMES or (op.kind in SYNCS and burst.is_own):
            if node in sizes and burst.phase is phases[node]:
                del inputs[node]
            sizes.pop(node, None)
        elif node in sizes and burst.is_own and op.kind is Kind.WRITE and op.offset == sizes[node]:
            inputs[node].append(op)
            sizes[node] += op.data_bytes
        elif node in sizes and burst.is_own and op.kind in SETS_ATTRIBUTES:
            inputs[node].append(op)
        elif op.kind in CHANGES_CONTENT:
            sizes.pop(node, None)
    return list(inputs.values())

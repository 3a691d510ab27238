"""Sets apart what a test has done to arrange its files and to clear them away, since no user would crash there.

- An *input* is what the test's own code puts into a file that it has made or emptied with `open`. It counts as on the
  disk at once. But if the test goes on to sync or rename that file, then it is a save and is judged. So it is if the
  code under test renames it over another file, or from a temporary name.
- A test that calls no package is itself the code under test. Only the first content of a file is an input then, and
  only if the test function or a fixture writes it.
- The removals with which the test or its fixtures end are left out.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Sequence, Set
from dataclasses import dataclass

from chaoskit.api.chaos.statements import Author, Burst, Phase, Statements
from chaoskit.core.op import CHANGES, CHANGES_CONTENT, SETS_ATTRIBUTES, SYNCS, TWO_NAMES, Flag, Kind, Op
from chaoskit.core.trace import Trace

_CLEARS_AWAY = frozenset({Kind.UNLINK, Kind.RMDIR, Kind.CHMOD})
_TEMPORARY_NAME = re.compile(r"te?mp|part|new|stag|pending|lock|~|\.t\Z|\A\.", re.IGNORECASE)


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

    @property
    def unsure_ends(self) -> list[int]:
        """At these of the ends another thread or process is at work, and may be in the middle of a save."""
        bursts = self.bursts
        has_more = (at for at in self.statement_ends if at + 1 < len(bursts) and not bursts[at].was_awaited)
        return [at for at in has_more if not bursts[at].stack and not bursts[at + 1].is_a_file_call]


def without_scaffolding(trace: Trace, statements: Statements) -> Work:
    """Changes the flags of the trace's operations."""
    # pytest has threads and pipes of its own, and what those do says nothing about the test.
    has_threads = any(not burst.stack for burst in statements.bursts)
    left_out = {Kind.SEND} if has_threads else {Kind.SEND, Kind.CONCURRENT}
    trace = Trace(trace.initial, [op for op in trace.ops if op.kind not in left_out])
    ends = [burst.end for burst in statements.bursts]
    noticed = [*statements.bursts, Burst(0, Phase.TEARDOWN, [])]
    bursts = [noticed[bisect_left(ends, op.data_start)] for op in trace.ops]
    own = {Author.TEST, Author.HELPER} if statements.calls_a_package else {Author.TEST}
    length = _length_before_clearing(trace, bursts, own)
    ops, bursts = trace.ops[:length], bursts[:length]
    inputs = _inputs(ops, bursts, own, may_replace=statements.calls_a_package)
    for op in (op for each in inputs for op in each.ops):
        op.flags |= Flag.IGNORED | (Flag.SYNCED if op.kind is Kind.WRITE else 0)
    for op, burst in zip(ops, bursts, strict=True):
        if burst.author in own and op.kind in (Kind.MKDIR, Kind.SYMLINK):
            op.flags |= Flag.IGNORED
    paths = (trace.last_name_of(each.ops[0].node, each.ops[0].path, 0) for each in inputs if each.size)
    return Work(Trace(trace.initial, ops), bursts, list(dict.fromkeys(paths)))


def _length_before_clearing(trace: Trace, bursts: Sequence[Burst], own: Set[Author]) -> int:
    """A store may remove its lock file when a fixture closes it. That stays in, unless nothing at all is left."""
    keeps_nothing = not trace.final.files()
    length = len(trace.ops)
    for index in reversed(range(length)):
        op, burst = trace.ops[index], bursts[index]
        if op.kind not in CHANGES:
            continue
        is_tidying = burst.author in own or (keeps_nothing and burst.phase is Phase.TEARDOWN)
        if op.kind not in _CLEARS_AWAY or not is_tidying:
            break
        length = index
    return length


@dataclass
class _Input:
    ops: list[Op]
    phase: Phase
    size: int = 0
    is_a_save: bool = False


def _inputs(ops: Sequence[Op], bursts: Sequence[Burst], own: Set[Author], *, may_replace: bool) -> list[_Input]:
    """With `may_replace`, an input may also take the place of what a file has held."""
    inputs = []
    unfinished: dict[int, _Input] = {}  # By its node, this has each file that nothing else has changed since.
    written: set[int] = set()
    for op, burst in zip(ops, bursts, strict=True):
        if op.error:
            continue
        is_own, current = burst.author in own, unfinished.get(op.node)
        empties = op.kind is Kind.TRUNCATE and op.length == 0 and (may_replace or op.node not in written)
        if is_own and burst.is_opening and (op.kind is Kind.CREATE or empties):
            unfinished[op.node] = _Input([op], burst.phase)
            inputs.append(unfinished[op.node])
        elif current and (op.kind in TWO_NAMES or (op.kind in SYNCS and is_own)):
            is_published = is_own or op.replaced or _TEMPORARY_NAME.search(os.path.basename(op.source))
            current.is_a_save = burst.phase is current.phase and bool(is_published)
            del unfinished[op.node]
        elif current and is_own and op.kind in SETS_ATTRIBUTES:
            current.ops.append(op)
        elif current and is_own and op.kind is Kind.WRITE and (may_replace or op.offset == current.size):
            current.ops.append(op)
            current.size += op.data_bytes
        elif op.kind in CHANGES_CONTENT:
            unfinished.pop(op.node, None)
        if op.kind is Kind.WRITE:
            written.add(op.node)
    return [each for each in inputs if not each.is_a_save]

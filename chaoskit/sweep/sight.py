"""Tests whether the checker can see: it is shown the clean result with the changed files damaged.

This belongs to the calibrate stage. A checker that accepts everything would turn any program into a pass.
"""

import enum
import itertools
from collections.abc import Iterator

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.content import Content
from chaoskit.core.errors import Violation
from chaoskit.core.op import Kind
from chaoskit.core.run import State
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.verify import VerifiedRun

_MAX_GARBLED_BLOCKS = 256
_INVERTED = bytes(range(255, -1, -1))


class Sight(enum.Enum):
    REJECTS = enum.auto()  # It rejects some damaged state.
    READS = enum.auto()  # It rejects none, although it reads a changed file.
    BLIND = enum.auto()  # It rejects none, and was not seen to read any changed file.


def sight_of(judge: Judge, clean: VerifiedRun) -> Sight:
    with_leftover = _before_last_clean_up(clean.trace)
    for tree in itertools.chain(_damaged_trees(clean.trace), with_leftover):
        outcome = judge.judge(State(tree, clean.history))
        # A timeout may be the machine's doing.
        if isinstance(outcome, Violation) and outcome.kind != "hang":
            return Sight.REJECTS
    assert judge.recoveries
    changed_paths = clean.trace.changed_paths | {op.path for op in clean.trace.ops if op.changes}
    for state in (clean.final_state(), clean.initial_state(), *(State(tree, clean.history) for tree in with_leftover)):
        footprint = judge.recoveries.afresh(judge.system, state, watch=True).footprint
        if footprint and footprint.paths & changed_paths:
            return Sight.READS
    return Sight.BLIND


def sees_damage(judge: Judge, clean: VerifiedRun) -> bool:
    """Serves a run that has changed nothing. It garbles every file."""
    tree = clean.trace.final.copy()
    for node in {node for _, node in tree.walk()}:
        _garble(tree.content(node))
    return isinstance(judge.judge(State(tree, clean.history)), Violation)


def _damaged_trees(clean: Trace) -> Iterator[Tree]:
    """Undoes the run, and then garbles, halves and removes the files that it has changed. It leaves the others."""
    yield clean.initial
    files = {path: node for path, node in clean.final.walk() if not isinstance(clean.final.bodies[node], dict)}
    changed = {path: node for path, node in files.items() if path in clean.changed_paths}
    for damage in (_garble, _halve):
        tree = clean.final.copy()
        for node in set(changed.values()):
            damage(tree.content(node))
        yield tree
    yield clean.final.without(clean.changed_paths)


def _before_last_clean_up(clean: Trace) -> list[Tree]:
    """A file that the run makes and removes, such as a lock file, may be all that the checker looks for.

    Gives the directory from just before the last such removal, if there is one.
    """
    removals = (index for index, op in enumerate(clean.ops) if op.kind in (Kind.UNLINK, Kind.RMDIR) and op.changes)
    own = [index for index in removals if clean.ops[index].node not in clean.initial.bodies]
    return [clean.initial.after(clean.ops[:index]) for index in own[-1:]]


def _garble(content: Content) -> None:
    """Inverts the first block, and the first of those that were written. The file may be far too large to do all."""
    if content.size == 0:
        content.write(0, _INVERTED)
    for number in sorted({0, *content.changed})[:_MAX_GARBLED_BLOCKS]:
        offset = number * BLOCK_BYTES
        content.write(offset, content.read(offset, BLOCK_BYTES).translate(_INVERTED))


def _halve(content: Content) -> None:
    content.resize(content.size // 2)

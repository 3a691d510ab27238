"""Builds traces by hand, without a process."""

import errno
import os

from chaoskit.core.op import MAKES_NODE, NO_NODE, ROOT_NODE, Flag, Kind, Op
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.crash.aim import Suspicion
from chaoskit.crash.explore import Exploration

# A step is named after the kind of its operation, except for these two.
SPECIAL_STEPS = {"dsync": Kind.WRITE, "failed-fsync": Kind.FSYNC}


def trace_of(steps, setup=(), initial=None):
    """Returns the trace of `steps`, in a directory that the steps of `setup` have made durable.

    A step is like ("write", "f", offset, data), ("rename", "a", "b") or ("print", "ok"). "dsync" is an O_DSYNC write.
    """
    tree = initial.copy() if initial else Tree()
    for step in setup:
        tree.apply(_op(tree, *step))
    initial = tree.copy()
    ops = []
    for step in steps:
        ops.append(_op(tree, *step))
        tree = tree.after(ops[-1:])
    return Trace(initial, ops)


def every_state(trace, model, moment, seed=0):
    """Yields the crash states of one moment in the order of the search. It ends only if it has given them all."""
    exploration = Exploration(trace, model, seed)
    while moment not in exploration.exhausted:
        yield from exploration.next_round({moment: Suspicion.ACKNOWLEDGED_UNSYNCED})


def _op(tree, name, path=".", *arguments):
    if name == "print":
        return Op(Kind.PRINT, buffer=path.encode(), data_bytes=len(path))
    if name == "exit":
        return Op(Kind.EXIT)
    nodes = dict(tree.walk()) | {".": ROOT_NODE, "": ROOT_NODE}
    kind = SPECIAL_STEPS.get(name) or Kind[name.upper()]
    op = Op(kind, path, nodes.get(path, NO_NODE), nodes[os.path.dirname(path)])
    if kind in MAKES_NODE:
        op.node = max(tree.bodies) + 1
        op.mode = 0o755
    elif kind in (Kind.RENAME, Kind.LINK):
        op.source = path
        op.source_parent = op.parent if kind is Kind.RENAME else NO_NODE
        (op.path,) = arguments
        op.parent = nodes[os.path.dirname(op.path)]
        op.replaced = nodes.get(op.path, NO_NODE)
    elif kind in (Kind.WRITE, Kind.STORE):
        op.offset, op.buffer = arguments
        op.length = op.data_bytes = len(op.buffer)
        op.flags = Flag.SYNCED if name == "dsync" else 0
    elif kind in (Kind.MSYNC, Kind.FALLOCATE):
        op.offset, op.length = arguments
    elif kind is Kind.TRUNCATE:
        (op.length,) = arguments
    elif kind is Kind.CHMOD:
        (op.mode,) = arguments
    elif kind is Kind.UTIME:
        (op.time_ns,) = arguments
    elif name == "failed-fsync":
        op.error = errno.EIO
        op.flags = Flag.FAULTED
    return op

"""Builds traces by hand, without a process."""

import errno
import os

from chaoskit.core.op import MAKES_NODE, NO_NODE, ROOT_NODE, Flag, Kind, Op
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree

# A step is named after the kind of its operation, except for these two.
SPECIAL_STEPS = {"dsync": Kind.WRITE, "failed-fsync": Kind.FSYNC}


def trace_of(steps, setup=()):
    """Returns the trace of `steps`, in a directory that the steps of `setup` have made durable.

    A step is like ("write", "f", offset, data), ("rename", "a", "b") or ("fsync", "."). "dsync" is an O_DSYNC write.
    """
    tree = Tree()
    for step in setup:
        tree.apply(_op(tree, *step))
    initial = tree.copy()
    ops = []
    for step in steps:
        ops.append(_op(tree, *step))
        tree = tree.after(ops[-1:])
    return Trace(initial, ops)


def _op(tree, name, path=".", *arguments):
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
    elif name == "failed-fsync":
        op.error = errno.EIO
        op.flags = Flag.FAULTED
    return op

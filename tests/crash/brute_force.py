"""A second implementation of the models `linux` and `posix`, written straight from their prose, to test the first.

It shares no code with the page cache. It keeps the whole history of the directory, and tries every combination.
An operation is given by its index `at`. A `time` is a count of operations, so operation `at` ends at time `at + 1`.
"""

import itertools
import math

from chaoskit.core.content import Content
from chaoskit.core.op import CHANGES_CONTENT, CHANGES_NAMES, MAKES_NODE, Flag, Kind

BLOCK = 4096


def listing(tree):
    """Returns the paths of a tree with their modes and bytes, as a value that can go into a set."""
    bodies = ((path, tree.modes[node], tree.bodies[node]) for path, node in tree.walk())
    return frozenset((path, mode, body.read() if isinstance(body, Content) else None) for path, mode, body in bodies)


class BruteForce:
    def __init__(self, trace, model):
        self.ops = trace.ops
        self.linux = model == "linux"
        # This is the initial tree with every node that the trace makes, as yet without a name.
        self.base = trace.initial.copy()
        for op in self.ops:
            if op.kind in MAKES_NODE:
                self.base.make_node(op)
        self.history = [self.base.after(self.ops[:count]) for count in range(len(self.ops) + 1)]
        self.cuts = [
            at
            for at, op in enumerate(self.ops)
            if op.kind is Kind.TRUNCATE and op.length < len(self.bytes(op.node, at))
        ]
        names = [at for at, op in enumerate(self.ops) if op.kind in CHANGES_NAMES or op.kind is Kind.CHMOD]
        self.metadata = sorted(names + self.cuts)

    def bytes(self, node, time):
        return self.history[time].bodies[node].read()

    def covers(self, sync, op):
        """Says whether `sync`, which may be any later operation, makes this metadata operation durable."""
        if sync.kind is Kind.SYNC:
            return True
        if sync.kind is Kind.WRITE and sync.flags & Flag.SYNCED and sync.node == op.node:
            in_the_way = op.kind is Kind.TRUNCATE and op.length < sync.offset + sync.length
            return in_the_way or (self.linux and op.kind is Kind.CREATE)
        if sync.kind not in (Kind.FSYNC, Kind.FDATASYNC):
            return False
        if isinstance(self.base.bodies[sync.node], dict):
            inside = op.kind in CHANGES_NAMES and sync.node in (op.parent, op.source_parent)
            return inside or (sync.node == op.node and (self.linux or op.kind is Kind.CHMOD))
        kinds = {Kind.TRUNCATE} | ({Kind.CHMOD} if sync.kind is Kind.FSYNC else set())
        if self.linux:
            kinds |= CHANGES_NAMES if sync.kind is Kind.FSYNC else {Kind.CREATE}
        return sync.node == op.node and op.kind in kinds

    def survivors(self):
        """Returns every set of metadata operations that may be the ones which survive."""
        durable = {at for at in self.metadata if any(self.covers(sync, self.ops[at]) for sync in self.ops[at + 1 :])}
        counts = range(len(self.metadata) + 1)
        if self.linux:
            candidates = (self.metadata[:count] for count in counts)
        else:
            candidates = (kept for count in counts for kept in itertools.combinations(self.metadata, count))
        return [kept for kept in candidates if durable <= set(kept)]

    def synced_at(self, node, block=None):
        """Returns the last time at which the whole file, or this block of it, was synced."""
        for at, op in reversed(list(enumerate(self.ops))):
            if op.kind is Kind.SYNC or (op.node == node and op.kind in (Kind.FSYNC, Kind.FDATASYNC)):
                return at + 1
            ranged = block is not None and op.node == node and op.flags & Flag.SYNCED
            if ranged and op.offset // BLOCK <= block <= (op.offset + op.length - 1) // BLOCK:
                return at + 1
        return 0

    def grows(self, at):
        node = self.ops[at].node
        return len(self.bytes(node, at + 1)) > len(self.bytes(node, at))

    def contents(self, node, kept):
        """Yields all the bytes that a file may hold if the metadata operations in `kept` survive."""
        cuts = [at for at in self.cuts if self.ops[at].node == node]
        for size in self.sizes(node, cuts, kept):
            versions = [self.versions(node, block, cuts, kept) for block in range(math.ceil(size / BLOCK))]
            yield from (b"".join(blocks)[:size] for blocks in itertools.product(*versions))

    def sizes(self, node, cuts, kept):
        """Returns the sizes that the file has had from its last sync or surviving cut up to its first lost cut.

        The block boundaries between them count too. Each synchronous write rules out the sizes that do not reach it.
        """
        start = max([self.synced_at(node), *(at + 1 for at in cuts if at in kept)])
        stop = min([len(self.ops), *(at for at in cuts if at not in kept)])
        had = [len(self.bytes(node, time)) for time in range(start, stop + 1)]
        sizes = {*had, *(size for size in range(0, max(had), BLOCK) if size > min(had))}
        least = min(sizes)
        own = [(at, op) for at, op in enumerate(self.ops) if at >= start and op.node == node]
        for at, sync in ((at, op) for at, op in own if op.flags & Flag.SYNCED):
            end = sync.offset + sync.length
            needed = least
            for earlier, op in own:
                if earlier > at or op.offset >= end or op.kind not in CHANGES_CONTENT:
                    continue
                allocates_a_block = min(end, op.offset + op.length) > math.ceil(needed / BLOCK) * BLOCK
                if self.grows(earlier) or allocates_a_block:
                    needed = max(needed, min(end, op.offset + op.length))
            least = min((size for size in sizes if size >= needed), default=end)
        return [size for size in sizes if size >= least]

    def versions(self, node, block, cuts, kept):
        """Returns what the block has held from its last sync up to the first lost cut that frees it."""
        offset = block * BLOCK
        found = set()
        stop = min([len(self.ops), *(at for at in cuts if at not in kept and self.ops[at].length <= offset)])
        for time in range(self.synced_at(node, block), stop + 1):
            is_freed = any(at in kept and at >= time and self.ops[at].length <= offset for at in cuts)
            found.add((b"" if is_freed else self.bytes(node, time)[offset : offset + BLOCK]).ljust(BLOCK, b"\0"))
        return found

    def states(self):
        """Returns the listing of every directory that a power loss after the last operation may leave."""
        changed = sorted({op.node for op in self.ops if op.kind in CHANGES_CONTENT})
        found = set()
        for kept in self.survivors():
            tree = self.base.after(self.ops[at] for at in kept if at not in self.cuts)
            for contents in itertools.product(*(set(self.contents(node, kept)) for node in changed)):
                for node, data in zip(changed, contents, strict=True):
                    tree.bodies[node] = Content()
                    tree.bodies[node].write(0, data)
                found.add(listing(tree))
        return found

"""What one recovery has read. The judge stage uses it to tell which states must share a verdict.

A checker that is shown the same things does the same. So take two states that agree in all their names, attributes
and sizes. Listings, `stat` and failed opens then give the same answers in both, and only bytes can differ. If the
states also agree in each byte that one's recovery has read, the other's reads just those, and ends alike.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from chaoskit.core.block import BLOCK_BYTES
from chaoskit.core.content import Content, blocks_touched
from chaoskit.core.op import Kind, Op
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree

Span = tuple[int, int]  # This is the offset of a first byte, and the offset just past the last.
# For each file that was read, this has its path and its spans, in order.
Ranges = tuple[tuple[str, tuple[Span, ...]], ...]
# After any of these, something may have been read that the trace does not show.
_NOT_UNDERSTOOD = (Kind.UNKNOWN, Kind.RECEIVE, Kind.RECEIVE_END)


@dataclass(frozen=True)
class Footprint:
    ranges: Ranges
    # This is false if the recovery may have read more. It has heard from another process, say, which could read for it.
    is_complete: bool
    outside: frozenset[str] = frozenset()  # These files outside the directory were read too.
    reads_output: bool = False  # One of those is $CHAOSKIT_STDOUT.

    @staticmethod
    def of(recovery: Trace, output_path: str) -> "Footprint":
        reads = [recovery.ops[index] for index in recovery.indexes_of(Kind.READ_RANGE)]
        reads_by_node = defaultdict(list)
        for read in reads:
            reads_by_node[read.node].append(read)
        ranges = []
        for path, node in recovery.initial.walk():
            body = recovery.initial.bodies[node]
            if isinstance(body, Content) and node in reads_by_node:
                ranges.append((path, _spans_of(reads_by_node[node], body.size)))
        outside = frozenset(read.path for read in reads if read.path.startswith("/") and not read.node)
        is_complete = all(read.path for read in reads) and not any(map(recovery.indexes_of, _NOT_UNDERSTOOD))
        return Footprint(tuple(ranges), is_complete, outside, output_path in outside)

    @property
    def paths(self) -> set[str]:
        return {path for path, _ in self.ranges}


def _spans_of(reads: list[Op], size: int) -> tuple[Span, ...]:
    """Joins the reads of one file. A read at the file's position has its thread's id as its `mode`.

    Threads may share a position, and then a read may begin later than it seemed to. They count as reading all.
    """
    if len({read.mode for read in reads if read.mode}) > 1:
        return ((0, size),)
    spans: list[Span] = []
    for start, end in sorted({(read.offset, min(size, read.offset + read.length)) for read in reads}):
        if spans and start <= spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        elif start < end:
            spans.append((start, end))
    return tuple(spans)


def outline(tree: Tree) -> bytes:
    """Returns a hash of all that a recovery can learn of a directory without reading a file."""
    first_paths: dict[int, str] = {}
    nodes = list(tree.walk())
    listing: list[object] = [tree.attribute_listing(nodes)]
    for path, node in nodes:
        body = tree.bodies[node]
        seen = body.size if isinstance(body, Content) else body if isinstance(body, str) else ()
        listing.append((path, first_paths.setdefault(node, path), tree.modes[node], seen))
    return hashlib.blake2b(repr(listing).encode(), digest_size=16).digest()


def digest_in(tree: Tree, ranges: Ranges) -> bytes:
    """Returns a hash of the bytes in these ranges. The tree must have the outline of the one that they were read in."""
    parts = [list(_parts_of(tree.file_at(path), spans)) for path, spans in ranges]
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def _parts_of(content: Content, spans: Iterable[Span]) -> Iterator[object]:
    """A whole file and a whole block have their digests at hand, so only the edges of a span need to be read."""
    for start, end in spans:
        if (start, end) == (0, content.size):
            yield content.digest()
            continue
        for number in blocks_touched(start, end):
            block, offset = content.block(number), number * BLOCK_BYTES
            if start <= offset and min(offset + BLOCK_BYTES, content.size) <= end:
                yield block.digest(number)
            else:
                yield hashlib.sha256(block[max(0, start - offset) : end - offset]).digest()

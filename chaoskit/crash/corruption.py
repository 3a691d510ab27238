"""Damages one file of what a run has left, as a disk does while nothing is running. All else stays as it was.

- A flip changes the lowest bit of one byte. Text then stays text, so only a checksum can tell.
- A zeroed block reads as zeros, and the file keeps its size.
- A stale block is as it was just before the write that has left the byte: the disk has lost that write. What did not
  exist by then is zeros, and the file keeps its size.
- A cut ends the file just before the byte, or removes the file.
"""

import os
from dataclasses import dataclass

from chaoskit.core.content import Content
from chaoskit.core.damage import Damage
from chaoskit.core.fault import Corruption
from chaoskit.core.pattern import escape, matches
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree
from chaoskit.crash.extents import Extents


@dataclass(frozen=True)
class DamagedFile:
    tree: Tree
    path: str
    description: str  # This says what has happened to which bytes.
    writer: int | None  # This operation has put those bytes there, if the run has.
    first_byte: int | None = None  # This is the first that has changed, unless the file is gone.


def file_meant_by(pattern: str, tree: Tree) -> str | None:
    files = (path for path, node in tree.walk() if isinstance(tree.bodies[node], Content))
    return next((path for path in files if matches(pattern, path)), None)


def block_around(offset: int, size: int, block_bytes: int) -> tuple[int, int]:
    start = offset - offset % block_bytes
    return start, min(size, start + block_bytes)


def describe(corruption: Corruption, path: str, offset: int | None, size: int, block_bytes: int) -> str:
    name = escape(path)
    if offset is None:
        return f"{name} is gone"
    start, end = block_around(offset, size, block_bytes)
    return {
        Corruption.FLIP: f"the lowest bit of byte {offset} of {name} is flipped",
        Corruption.ZERO: f"bytes {start} to {end - 1} of {name} are zeroed",
        Corruption.STALE: f"bytes {start} to {end - 1} of {name} are as before the last write there",
        Corruption.CUT: f"{name} is cut from {size} bytes to {offset}",
    }[corruption]


def damaged(trace: Trace, extents: Extents, damage: Damage, block_bytes: int) -> DamagedFile | None:
    """Gives None if the run has left no such byte, or if the damage would change nothing."""
    path, offset = file_meant_by(damage.pattern, trace.final), damage.offset
    if path is None:
        return None
    node, sound = trace.final.node_at(path), trace.final.file_at(path)
    description = describe(damage.corruption, path, offset, sound.size, block_bytes)
    if offset is None:
        return DamagedFile(trace.final.without([path]), path, description, max(extents.changes_of(node), default=None))
    if offset >= sound.size:
        return None
    writer = next((extent.writer for extent in extents.of(node) if extent.start <= offset < extent.end), None)
    tree = trace.final.copy()
    start, end = block_around(offset, sound.size, block_bytes)
    if damage.corruption is Corruption.CUT:
        tree.content(node).resize(offset)
        return DamagedFile(tree, path, description, writer, offset)
    if damage.corruption is Corruption.FLIP:
        start, data = offset, bytes([sound.read(offset, 1)[0] ^ 1])
    elif damage.corruption is Corruption.ZERO:
        data = bytes(end - start)
    else:
        data = earlier_bytes(trace, extents, node, writer, range(start, end))
    unchanged_bytes = len(os.path.commonprefix([data, sound.read(start, len(data))]))
    if unchanged_bytes == len(data):
        return None
    tree.content(node).write(start, data)
    return DamagedFile(tree, path, description, writer, start + unchanged_bytes)


def earlier_bytes(trace: Trace, extents: Extents, node: int, writer: int | None, block: range) -> bytes:
    """Gives the block as it was before this write. Nothing is known of the time before the run."""
    initial = trace.initial.bodies.get(node)
    content = initial.copy() if isinstance(initial, Content) and writer is not None else Content()
    for index in extents.changes_of(node):
        if writer is None or index >= writer:
            break
        content.apply(trace.ops[index])
    return content.read(block.start, len(block)).ljust(len(block), b"\0")

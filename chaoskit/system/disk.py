"""Reads a real directory into a Tree, and builds a real directory from one.

The pipeline reads the state that a run starts from and the one that it leaves, and builds each state that it recovers.
Symlinks are never followed. Sockets, FIFOs and devices are left out.
"""

import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from chaoskit.core.content import Base, Content
from chaoskit.core.errors import Inconclusive
from chaoskit.core.op import BLOCK_BYTES, ROOT_NODE
from chaoskit.core.tree import Body, Tree

MAX_FILES = 200_000
_BLOCKS_PER_CALL = 256

# This gives the node of each inode number.
Nodes = dict[int, int]
# A spare is a file left from an earlier state. Patching one is cheaper than copying a large base again.
# Each is kept under the base that it was copied from, with its path and what it holds now.
Spares = dict[Base, tuple[str, Content]]


def _data_extents(fd: int, size: int) -> Iterator[range]:
    """Yields the byte ranges below `size` that are not holes. Each starts at a block boundary."""
    position = 0
    while position < size:
        try:
            start = os.lseek(fd, position, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:  # The rest of the file is a hole.
                return
            raise
        end = os.lseek(fd, start, os.SEEK_HOLE)
        yield range(start - start % BLOCK_BYTES, min(end, size))
        bytes_to_boundary = -end % BLOCK_BYTES
        position = end + bytes_to_boundary


class _FileBase(Base):
    """Bytes that stay in a real file until they are needed. That file must not change meanwhile."""

    def __init__(self, path: str, status: os.stat_result) -> None:
        self.path = path
        self.status = status

    def block(self, number: int) -> bytes:
        if number * BLOCK_BYTES >= self.status.st_size:
            return super().block(number)
        with open(self.path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), BLOCK_BYTES, number * BLOCK_BYTES).ljust(BLOCK_BYTES, b"\0")

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        chunk_bytes = _BLOCKS_PER_CALL * BLOCK_BYTES
        with open(self.path, "rb", buffering=0) as file:
            for extent in _data_extents(file.fileno(), self.status.st_size):
                for chunk_start in range(extent.start, extent.stop, chunk_bytes):
                    chunk = os.pread(file.fileno(), min(chunk_bytes, extent.stop - chunk_start), chunk_start)
                    for offset in range(0, len(chunk), BLOCK_BYTES):
                        block = chunk[offset : offset + BLOCK_BYTES].ljust(BLOCK_BYTES, b"\0")
                        yield (chunk_start + offset) // BLOCK_BYTES, block

    def copy_to(self, fd: int, size: int) -> None:
        """Copies the first `size` bytes within the kernel, and leaves holes as holes."""
        with open(self.path, "rb", buffering=0) as file:
            for extent in _data_extents(file.fileno(), min(size, self.status.st_size)):
                offset = os.lseek(fd, extent.start, os.SEEK_SET)
                while offset < extent.stop:
                    sent = os.sendfile(fd, file.fileno(), offset, extent.stop - offset)
                    if sent == 0:
                        break
                    offset += sent


def _body_of(entry: os.DirEntry[str], status: os.stat_result) -> Body | None:
    if stat.S_ISREG(status.st_mode):
        return Content(status.st_size, _FileBase(entry.path, status))
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(entry.path)
    if stat.S_ISDIR(status.st_mode):
        return {}
    return None


def scan(directory: Path) -> tuple[Tree, Nodes]:
    """Reads names and modes now, and content when it is needed, so the directory must stay as it is."""
    tree = Tree()
    nodes = {directory.stat().st_ino: ROOT_NODE}
    unread_directories = [(str(directory), ROOT_NODE)]
    while unread_directories:
        path, parent = unread_directories.pop()
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
            status = entry.stat(follow_symlinks=False)
            body = _body_of(entry, status)
            if body is None:
                continue
            node = nodes.setdefault(status.st_ino, len(nodes) + 1)
            if node > MAX_FILES:
                raise Inconclusive(f"the directory holds more than {MAX_FILES:,} files. Start from a smaller one.")
            tree.entries(parent)[entry.name] = node
            tree.bodies[node] = body
            tree.modes[node] = stat.S_IMODE(status.st_mode)
            if isinstance(body, dict):
                unread_directories.append((entry.path, node))
    return tree, nodes


def load(directory: Path) -> tuple[Tree, Nodes]:
    """Reads a directory as `scan` does, but loads all content into memory now, so that the directory may change."""
    tree, nodes = scan(directory)
    for node, body in tree.bodies.items():
        if isinstance(body, Content):
            tree.bodies[node] = Content(body.size, changed=dict(body.blocks()))
    return tree, nodes


def nodes_in(directory: Path, tree: Tree) -> Nodes:
    """Finds the node of each inode number in a directory that is known to hold `tree`."""
    nodes = {os.lstat(f"{directory}/").st_ino: ROOT_NODE}
    for name, node in tree.walk():
        nodes[os.lstat(f"{directory}/{name}").st_ino] = node
    return nodes


def spares_in(directory: Path, tree: Tree) -> Spares:
    """Finds the files that `build` may take out of a directory that is known to hold `tree`."""
    spares: Spares = {}
    for name, node in tree.walk():
        body = tree.bodies[node]
        # A file that was truncated differs from its base in more than its changed blocks.
        if isinstance(body, Content) and isinstance(body.base, _FileBase) and body.base_blocks is None:
            spares[body.base] = (f"{directory}/{name}", body)
    return spares


def _take_spare(path: str, content: Content, spares: Spares) -> list[int] | None:
    """Moves a spare with the same base to `path`, and returns the blocks that differ, or None without a spare."""
    if content.base_blocks is not None or content.base not in spares:
        return None
    spare_path, spare = spares.pop(content.base)
    try:
        os.rename(spare_path, path)
        os.chmod(path, 0o600)
    except PermissionError:
        return None
    changed_in_either = spare.changed.keys() | content.changed.keys()
    return [number for number in changed_in_either if spare.changed.get(number) != content.changed.get(number)]


def _consecutive_runs(numbers: Iterable[int]) -> Iterator[list[int]]:
    """Sorts block numbers into runs without gaps, each short enough to be written by one call."""
    run: list[int] = []
    for number in sorted(numbers):
        if run and (number != run[-1] + 1 or len(run) == _BLOCKS_PER_CALL):
            yield run
            run = []
        run.append(number)
    if run:
        yield run


def _write_blocks(fd: int, content: Content, numbers: Iterable[int]) -> None:
    for run in _consecutive_runs(numbers):
        unwritten = memoryview(b"".join(map(content.block, run)))
        offset = run[0] * BLOCK_BYTES
        while unwritten:
            written = os.pwrite(fd, unwritten, offset)
            unwritten = unwritten[written:]
            offset += written


def _write_file(path: str, content: Content, mode: int, spares: Spares) -> None:
    base = content.base if isinstance(content.base, _FileBase) else None
    blocks_to_patch = _take_spare(path, content, spares)
    with open(path, "xb" if blocks_to_patch is None else "r+b", buffering=0) as file:
        fd = file.fileno()
        if blocks_to_patch is not None:
            _write_blocks(fd, content, blocks_to_patch)
        else:
            if base:
                base_bytes = content.size if content.base_blocks is None else content.base_blocks * BLOCK_BYTES
                base.copy_to(fd, base_bytes)
            _write_blocks(fd, content, content.changed)
        file.truncate(content.size)
        os.chmod(fd, mode)
        # An unchanged file keeps its times, since programs such as make go by them.
        if base and not content.changed and content.size == base.status.st_size:
            os.utime(fd, ns=(base.status.st_atime_ns, base.status.st_mtime_ns))


def build(tree: Tree, directory: Path, spares: Spares | None = None) -> Nodes:
    """Makes `directory`, which must not exist, hold the tree. The spares that it uses are taken out of `spares`."""
    directory.mkdir()
    nodes = {directory.stat().st_ino: ROOT_NODE}
    built_paths: dict[int, str] = {}
    for name, node in tree.walk():
        path = f"{directory}/{name}"
        body = tree.bodies[node]
        if node in built_paths:
            os.link(built_paths[node], path, follow_symlinks=False)
        elif isinstance(body, Content):
            _write_file(path, body, tree.modes[node], spares or {})
        elif isinstance(body, str):
            os.symlink(body, path)
        else:
            os.mkdir(path)
        built_paths[node] = path
        nodes[os.lstat(path).st_ino] = node
    # Directories get their modes last, and the inner ones first, since a mode may shut us out.
    for node, path in reversed(built_paths.items()):
        if isinstance(tree.bodies[node], dict):
            os.chmod(path, tree.modes[node])
    return nodes


def copy(directory: Path, destination: Path) -> None:
    """Replaces whatever is at `destination` with a copy of the directory."""
    remove(destination)
    tree, _ = scan(directory)
    build(tree, destination)


def remove(directory: Path) -> None:
    """Removes whatever is at the path, if anything: a program may have put a file or a symlink in its place."""
    with suppress(OSError):  # An empty directory takes just this one call.
        os.rmdir(directory)
        return
    if directory.is_symlink() or directory.is_file():
        directory.unlink()
    shutil.rmtree(directory, ignore_errors=True)
    if directory.exists():
        _make_directories_writable(directory)
        shutil.rmtree(directory)


def _make_directories_writable(root: Path) -> None:
    root.chmod(0o700)
    for parent, directory_names, _ in os.walk(root):
        for name in directory_names:
            path = Path(parent, name)
            if not path.is_symlink():
                path.chmod(0o700)

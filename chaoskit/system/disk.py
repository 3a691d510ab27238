"""Between a real directory and a Tree. Symlinks are never followed; sockets, FIFOs and devices are left out."""

import errno
import itertools
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from chaoskit.core.content import Base, Content
from chaoskit.core.errors import Inconclusive
from chaoskit.core.op import BLOCK_BYTES, ROOT_NODE
from chaoskit.core.tree import Body, Tree

MAX_FILES = 200_000
_BLOCKS_AT_ONCE = 256
Nodes = dict[int, int]  # the node of each inode number


def _extents(fd: int, size: int) -> Iterator[range]:
    """The ranges below `size` that are not holes."""
    end = 0
    while end < size:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(fd, start, os.SEEK_HOLE)
        yield range(start - start % BLOCK_BYTES, min(end, size))
        end += -end % BLOCK_BYTES


class _FileBase(Base):
    def __init__(self, path: str, status: os.stat_result) -> None:
        self.path = path
        self.status = status

    def block(self, number: int) -> bytes:
        if number * BLOCK_BYTES >= self.status.st_size:
            return super().block(number)
        with open(self.path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), BLOCK_BYTES, number * BLOCK_BYTES).ljust(BLOCK_BYTES, b"\0")

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        with open(self.path, "rb", buffering=0) as file:
            for extent in _extents(file.fileno(), self.status.st_size):
                for start in extent[:: _BLOCKS_AT_ONCE * BLOCK_BYTES]:
                    data = os.pread(file.fileno(), min(_BLOCKS_AT_ONCE * BLOCK_BYTES, extent.stop - start), start)
                    for at in range(0, len(data), BLOCK_BYTES):
                        yield (start + at) // BLOCK_BYTES, data[at : at + BLOCK_BYTES].ljust(BLOCK_BYTES, b"\0")

    def copy_to(self, fd: int, size: int) -> None:
        with open(self.path, "rb", buffering=0) as file:
            for extent in _extents(file.fileno(), min(size, self.status.st_size)):
                offset = os.lseek(fd, extent.start, os.SEEK_SET)
                while offset < extent.stop and (sent := os.sendfile(fd, file.fileno(), offset, extent.stop - offset)):
                    offset += sent


def _body_of(entry: os.DirEntry[str], status: os.stat_result) -> Body | None:
    if stat.S_ISREG(status.st_mode):
        return Content(status.st_size, _FileBase(entry.path, status))
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(entry.path)
    return {} if stat.S_ISDIR(status.st_mode) else None


def scan(directory: Path) -> tuple[Tree, Nodes]:
    """Content is read when it is needed, so the tree holds only while the directory stays as it is."""
    tree, nodes = Tree(), {directory.stat().st_ino: ROOT_NODE}
    waiting = [(str(directory), ROOT_NODE)]
    while waiting:
        path, parent = waiting.pop()
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
            status = entry.stat(follow_symlinks=False)
            if (body := _body_of(entry, status)) is None:
                continue
            node = nodes.setdefault(status.st_ino, len(nodes) + 1)
            if node > MAX_FILES:
                raise Inconclusive(f"the directory holds more than {MAX_FILES:,} files. Start from a smaller one.")
            tree.entries(parent)[entry.name] = node
            tree.bodies[node], tree.modes[node] = body, stat.S_IMODE(status.st_mode)
            if isinstance(body, dict):
                waiting.append((entry.path, node))
    return tree, nodes


def load(directory: Path) -> tuple[Tree, Nodes]:
    """Like `scan`, with all content in memory, for a directory that is about to change."""
    tree, nodes = scan(directory)
    for node, body in tree.bodies.items():
        if isinstance(body, Content):
            tree.bodies[node] = Content(body.size, changed=dict(body.blocks()))
    return tree, nodes


Spares = dict[Base, tuple[str, Content]]  # files that can be patched, by what they began as, with what they hold


def spares_in(directory: Path, tree: Tree) -> Spares:
    bodies = ((f"{directory}/{name}", tree.bodies[node]) for name, node in tree.walk())
    files = ((path, body) for path, body in bodies if isinstance(body, Content))
    return {
        body.base: (path, body) for path, body in files if isinstance(body.base, _FileBase) and body.base_blocks is None
    }


def _take_spare(path: str, content: Content, spares: Spares) -> list[int] | None:
    """Returns the blocks in which it differs."""
    if content.base_blocks is not None or content.base not in spares:
        return None
    source, held = spares.pop(content.base)
    try:
        os.rename(source, path)
        os.chmod(path, 0o600)
    except PermissionError:
        return None
    return [n for n in held.changed.keys() | content.changed.keys() if held.changed.get(n) != content.changed.get(n)]


def _write_file(path: str, content: Content, mode: int, spares: Spares) -> None:
    base = content.base if isinstance(content.base, _FileBase) else None
    differing = _take_spare(path, content, spares)
    with open(path, "xb" if differing is None else "r+b", buffering=0) as file:
        if base and differing is None:
            base.copy_to(
                file.fileno(), content.size if content.base_blocks is None else content.base_blocks * BLOCK_BYTES
            )
        numbers = sorted(content.changed if differing is None else differing)
        for _, run in itertools.groupby(
            enumerate(numbers), lambda pair: (pair[1] - pair[0], pair[0] // _BLOCKS_AT_ONCE)
        ):
            blocks = [number for _, number in run]
            rest, offset = memoryview(b"".join(map(content.block, blocks))), blocks[0] * BLOCK_BYTES
            while rest:
                rest, offset = rest[(written := os.pwrite(file.fileno(), rest, offset)) :], offset + written
        file.truncate(content.size)
        os.chmod(file.fileno(), mode)
        if base and not content.changed and content.size == base.status.st_size:
            os.utime(file.fileno(), ns=(base.status.st_atime_ns, base.status.st_mtime_ns))


def build(tree: Tree, directory: Path, spares: Spares | None = None) -> Nodes:
    """Makes `directory`, which must not exist, hold the tree."""
    directory.mkdir()
    nodes, built = {directory.stat().st_ino: ROOT_NODE}, dict[int, str]()
    for name, node in tree.walk():
        path, body = f"{directory}/{name}", tree.bodies[node]
        if node in built:
            os.link(built[node], path, follow_symlinks=False)
        elif isinstance(body, Content):
            _write_file(path, body, tree.modes[node], spares or {})
        elif isinstance(body, str):
            os.symlink(body, path)
        else:
            os.mkdir(path)
        built[node] = path
        nodes[os.lstat(path).st_ino] = node
    for node, path in reversed(built.items()):  # last, since a directory may be read-only
        if isinstance(tree.bodies[node], dict):
            os.chmod(path, tree.modes[node])
    return nodes


def nodes_in(directory: Path, tree: Tree) -> Nodes:
    return {os.lstat(f"{directory}/{name}").st_ino: node for name, node in (("", ROOT_NODE), *tree.walk())}


def copy(directory: Path, destination: Path) -> None:
    remove(destination)
    build(scan(directory)[0], destination)


def remove(directory: Path) -> None:
    with suppress(OSError):
        os.rmdir(directory)
        return
    if directory.is_symlink() or directory.is_file():
        directory.unlink()
    shutil.rmtree(directory, ignore_errors=True)
    if directory.exists():  # something in it is read-only
        directory.chmod(0o700)
        for parent, names, _ in os.walk(directory):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(directory)

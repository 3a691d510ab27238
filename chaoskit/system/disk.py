"""Reads a real directory into a Tree, and builds a real directory from one.

The pipeline reads the state that a run starts from and the one that it leaves, and builds each state that it recovers.
Symlinks are never followed. Sockets, FIFOs and devices are left out. The private copies of further volumes lie beside
the directory, in one that has `.watched` added to its name.
"""

import errno
import os
import stat
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from chaoskit.core.block import BLOCK_BYTES, Block
from chaoskit.core.content import Base, Content, blocks_touched
from chaoskit.core.errors import Inconclusive
from chaoskit.core.op import ROOT_NODE
from chaoskit.core.tree import Body, Tree
from chaoskit.interpose.kernel import punch_hole
from chaoskit.interpose.records import file_id
from chaoskit.system import attributes

MAX_FILES = 200_000
_BLOCKS_PER_CALL = 256
_MAX_NAME_CHARACTERS = 40

# This gives the node of each file, by its `file_id`.
Nodes = dict[int, int]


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
        super().__init__(status.st_size)
        self.path = path
        self.status = status

    def __getitem__(self, part: slice) -> bytes:
        length = part.stop - part.start
        with open(self.path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), length, part.start).ljust(length, b"\0")

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        chunk_bytes = _BLOCKS_PER_CALL * BLOCK_BYTES
        with open(self.path, "rb", buffering=0) as file:
            for extent in _data_extents(file.fileno(), self.status.st_size):
                for chunk_start in range(extent.start, extent.stop, chunk_bytes):
                    chunk = os.pread(file.fileno(), min(chunk_bytes, extent.stop - chunk_start), chunk_start)
                    for offset in range(0, len(chunk), BLOCK_BYTES):
                        block = chunk[offset : offset + BLOCK_BYTES].ljust(BLOCK_BYTES, b"\0")
                        yield (chunk_start + offset) // BLOCK_BYTES, block

    def data_extents(self, size: int) -> list[range]:
        with open(self.path, "rb", buffering=0) as file:
            return list(_data_extents(file.fileno(), min(size, self.status.st_size)))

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
        base = _FileBase(entry.path, status)
        return Content(status.st_size, base, base.block_count)
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(entry.path)
    if stat.S_ISDIR(status.st_mode):
        return {}
    return None


def unreadable(path: str) -> str:
    return (
        f"{path} can't be read, and chaoskit must read all that --setup and the program leave. Let its owner read it, "
        "or run chaoskit as root."
    )


def home_of_copies(directory: Path) -> Path:
    return directory.with_name(f"{directory.name}.watched")


def copies_of(volumes: Iterable[str], directory: Path) -> dict[str, Path]:
    """Gives the place of each further volume's private copy, by the volume's path."""
    home = home_of_copies(directory)
    names = {path: os.path.basename(path)[:_MAX_NAME_CHARACTERS] for path in volumes}
    return {path: home / f"{number}-{name}" for number, (path, name) in enumerate(names.items(), 1)}


def scan(directory: Path, volumes: Sequence[str] = ()) -> tuple[Tree, Nodes]:
    """Reads names and attributes now, and content when it is needed, so the directory must stay as it is."""
    tree = Tree()
    nodes: Nodes = {}
    _scan_into(tree, nodes, directory)
    tree.volumes = {path: _scan_into(tree, nodes, copy) for path, copy in copies_of(volumes, directory).items()}
    return tree, nodes


def _scan_into(tree: Tree, nodes: Nodes, directory: Path) -> int:
    def add(path: str, status: os.stat_result, body: Body) -> int:
        node = nodes.setdefault(file_id(status), len(nodes) + 1)
        if node > MAX_FILES:
            raise Inconclusive(f"the directory holds more than {MAX_FILES:,} files. Start from a smaller one.")
        tree.bodies[node] = body
        tree.modes[node] = stat.S_IMODE(status.st_mode)
        tree.attributes[node] = attributes.read(path, status)
        return node

    root = add(str(directory), directory.stat(), {})
    unread_directories = [(str(directory), root)]
    while unread_directories:
        path, parent = unread_directories.pop()
        for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
            status = entry.stat(follow_symlinks=False)
            body = _body_of(entry, status)
            if body is None:
                continue
            node = tree.entries(parent)[entry.name] = add(entry.path, status, body)
            if isinstance(body, dict):
                unread_directories.append((entry.path, node))
    return root


def load(directory: Path, volumes: Sequence[str] = ()) -> tuple[Tree, Nodes]:
    """Reads a directory as `scan` does, but loads all content into memory now, so that the directory may change."""
    tree, nodes = scan(directory, volumes)
    for node, body in tree.bodies.items():
        if isinstance(body, Content):
            tree.bodies[node] = Content(body.size, changed={number: Block(data) for number, data in body.blocks()})
    return tree, nodes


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
        unwritten = memoryview(b"".join([content.block(number).read() for number in run]))
        offset = run[0] * BLOCK_BYTES
        while unwritten:
            written = os.pwrite(fd, unwritten, offset)
            unwritten = unwritten[written:]
            offset += written


def write_file(path: str, content: Content) -> None:
    """Makes a file that is not there yet."""
    with open(path, "xb", buffering=0) as file:
        if isinstance(content.base, _FileBase):
            content.base.copy_to(file.fileno(), content.base_blocks * BLOCK_BYTES)
        _finish_file(file.fileno(), content, content.changed)


def patch_file(path: str, held: Content, content: Content) -> None:
    """Turns a file that holds `held` into one that holds `content`. The two must show the same blocks of one base."""
    assert (held.base, held.base_blocks) == (content.base, content.base_blocks)

    def differs(number: int) -> bool:
        old, new = held.changed.get(number), content.changed.get(number)
        return old is not new and not (old and new and old.digest(number) == new.digest(number))

    block_count = len(blocks_touched(0, content.size))
    numbers = {each for each in held.changed.keys() | content.changed.keys() if each < block_count and differs(each)}
    os.chmod(path, 0o600)
    with open(path, "r+b", buffering=0) as file:
        # A hole must be one again, since a write there needs space, and so is a fault point of `disk-full`.
        holes = _holes_among(content, numbers - content.changed.keys())
        for run in _consecutive_runs(holes):
            try:
                punch_hole(file.fileno(), run[0] * BLOCK_BYTES, len(run) * BLOCK_BYTES)
            except OSError:  # Not every file system can.
                _write_blocks(file.fileno(), content, run)
        _finish_file(file.fileno(), content, numbers - holes)


def _holes_among(content: Content, numbers: set[int]) -> set[int]:
    """Takes blocks that have not been written, and gives those for which the base has no data either."""
    holes = set(numbers)
    if numbers and isinstance(content.base, _FileBase):
        in_order = sorted(numbers)
        for extent in content.base.data_extents(content.base_blocks * BLOCK_BYTES):
            blocks = blocks_touched(extent.start, extent.stop)
            holes.difference_update(in_order[bisect_left(in_order, blocks.start) : bisect_left(in_order, blocks.stop)])
    return holes


def _finish_file(fd: int, content: Content, numbers: Iterable[int]) -> None:
    _write_blocks(fd, content, numbers)
    os.ftruncate(fd, content.size)


def build(tree: Tree, directory: Path) -> None:
    """Makes `directory`, which must not exist, hold the tree."""
    _build_below(tree, ROOT_NODE, directory)
    for path, copy in copies_of(tree.volumes, directory).items():
        copy.parent.mkdir(exist_ok=True)
        _build_below(tree, tree.volumes[path], copy)


def _build_below(tree: Tree, root: int, directory: Path) -> None:
    directory.mkdir()
    built_paths = {root: str(directory)}
    for path, node in tree.walk_below(root, f"{directory}/"):
        body = tree.bodies[node]
        if node in built_paths:
            os.link(built_paths[node], path, follow_symlinks=False)
        elif isinstance(body, Content):
            write_file(path, body)
        elif isinstance(body, str):
            os.symlink(body, path)
        else:
            os.mkdir(path)
        built_paths.setdefault(node, path)
    # The inner ones get their attributes first, since a directory's mode may shut us out.
    for node, path in reversed(built_paths.items()):
        attributes.write(path, tree.attributes_of(node), tree.modes[node])


def copy(directory: Path, destination: Path, volumes: Sequence[str] = ()) -> None:
    """Replaces whatever is at `destination` with a copy of the directory."""
    remove_with_copies(destination)
    build(scan(directory, volumes)[0], destination)


def move_with_copies(directory: Path, destination: Path) -> None:
    directory.rename(destination)
    if home_of_copies(directory).exists():
        home_of_copies(directory).rename(home_of_copies(destination))
        home_of_copies(directory).mkdir()


def remove_with_copies(directory: Path) -> None:
    remove(directory)
    remove(home_of_copies(directory))


def remove(directory: Path) -> None:
    """Removes whatever is at the path, if anything: a program may have put a file or a symlink in its place.

    It goes down and up by descriptors, since a tree may be deeper than Python's stack, and than the longest path.
    """
    with suppress(OSError):  # An empty directory takes just this one call.
        os.rmdir(directory)
        return
    if directory.is_symlink() or not directory.is_dir():
        directory.unlink(missing_ok=True)
        return
    fd = _open_for_removal(str(directory), None)
    # Each level has the subdirectories that are still to be removed there. The last of them is the one being emptied.
    levels = [_remove_files(fd)]
    try:
        while levels[0]:
            if levels[-1]:
                next_fd = _open_for_removal(levels[-1][-1], fd)
                os.close(fd)
                fd = next_fd
                levels.append(_remove_files(fd))
            else:
                next_fd = os.open("..", os.O_RDONLY | os.O_DIRECTORY, dir_fd=fd)
                os.close(fd)
                fd = next_fd
                levels.pop()
                os.rmdir(levels[-1].pop(), dir_fd=fd)
    finally:
        os.close(fd)
    os.rmdir(directory)


def _open_for_removal(name: str, parent_fd: int | None) -> int:
    """The program may have left a mode that shuts us out."""
    os.chmod(name, 0o700, dir_fd=parent_fd)
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent_fd)


def _remove_files(fd: int) -> list[str]:
    """Removes all but the subdirectories, and returns their names."""
    subdirectories = []
    for entry in list(os.scandir(fd)):
        if entry.is_dir(follow_symlinks=False):
            subdirectories.append(entry.name)
        else:
            os.unlink(entry.name, dir_fd=fd)
    return subdirectories

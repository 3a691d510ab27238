"""A directory in memory, and how operations change it. Every stage of the pipeline holds a state as a `Tree`.

A tree gives each node (see op.py) a body and a mode. Names are kept only in the bodies of directories, so a file may
have several, or none.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from chaoskit.core.content import Content
from chaoskit.core.op import CHANGES_CONTENT, MAKES_NODE, ROOT_NODE, Flag, Kind, Op, last_name

Entries = dict[str, int]  # These are the names in a directory, each with its node.
Body = Content | Entries | str  # This is what a file holds, or a directory, or the target of a symlink.


@dataclass(slots=True)
class Tree:
    """Copies share their bodies until one of them is changed, so a copy is cheap."""

    bodies: dict[int, Body] = field(default_factory=lambda: {ROOT_NODE: {}})
    modes: dict[int, int] = field(default_factory=lambda: {ROOT_NODE: 0o755})
    _unshared: set[int] = field(default_factory=set)  # The bodies of only these nodes may be changed in place.

    def copy(self) -> "Tree":
        self._unshared = set()
        return Tree(dict(self.bodies), dict(self.modes))

    def after(self, ops: Iterable[Op]) -> "Tree":
        """Returns a copy in which these operations have been carried out."""
        tree = self.copy()
        for op in ops:
            if op.changes:
                tree.apply(op)
        return tree

    def _unshared_body(self, node: int) -> Body | None:
        body = self.bodies.get(node)
        if node not in self._unshared and isinstance(body, Content | dict):
            body = body.copy()
            self.bodies[node] = body
            self._unshared.add(node)
        return body

    def entries(self, node: int) -> Entries:
        """Returns a directory's entries, which the caller may change. For any other node, changes go nowhere."""
        body = self._unshared_body(node)
        return body if isinstance(body, dict) else {}

    def content(self, node: int) -> Content:
        """Returns a file's content, which the caller may change. For any other node, changes go nowhere."""
        body = self._unshared_body(node)
        return body if isinstance(body, Content) else Content()

    def make_node(self, op: Op) -> None:
        """Adds the directory, symlink or empty file that the operation makes, without giving it a name."""
        if op.kind is Kind.MKDIR:
            self.bodies[op.node] = {}
        elif op.kind is Kind.SYMLINK:
            self.bodies[op.node] = op.source
        else:
            self.bodies[op.node] = Content()
        self.modes[op.node] = op.mode

    def apply(self, op: Op) -> None:
        """Carries out an operation that `changes` the directory."""
        if op.kind in CHANGES_CONTENT:
            self.content(op.node).apply(op)
        elif op.kind is Kind.CHMOD:
            self.modes[op.node] = op.mode
        elif op.kind in (Kind.UNLINK, Kind.RMDIR):
            self.entries(op.parent).pop(last_name(op.path), None)
        else:
            # All the other kinds give the node the name `path`.
            if op.kind in MAKES_NODE and op.node not in self.bodies:
                self.make_node(op)
            elif op.flags & Flag.EXCHANGE:
                self.entries(op.source_parent)[last_name(op.source)] = op.replaced
            elif op.kind is Kind.RENAME:
                self.entries(op.source_parent).pop(last_name(op.source), None)
            self.entries(op.parent)[last_name(op.path)] = op.node

    def walk(self) -> Iterator[tuple[str, int]]:
        """Yields each path with its node, parents first.

        In a crash state a directory may have two names, or be inside itself. It is given under only one of them.
        """
        waiting = [("", ROOT_NODE)]
        entered = {ROOT_NODE}
        while waiting:
            prefix, directory = waiting.pop()
            entries = self.bodies[directory]
            assert isinstance(entries, dict)
            for name, node in sorted(entries.items()):
                if node in entered or node not in self.bodies:
                    continue
                yield prefix + name, node
                if isinstance(self.bodies[node], dict):
                    entered.add(node)
                    waiting.append((f"{prefix}{name}/", node))

    def files(self) -> dict[str, Content | str]:
        """Returns the contents of regular files and the targets of symlinks, by path."""
        bodies = ((path, self.bodies[node]) for path, node in self.walk())
        return {path: body for path, body in bodies if not isinstance(body, dict)}

    def file_at(self, path: str) -> Content:
        """Returns the content of a file that `walk` has given. The caller must not change it."""
        body = self.bodies[ROOT_NODE]
        for name in path.split("/"):
            assert isinstance(body, dict)
            body = self.bodies[body[name]]
        assert isinstance(body, Content)
        return body

    def without(self, paths: Iterable[str]) -> "Tree":
        """Returns a copy from which these names have been removed."""
        tree = self.copy()
        nodes = dict(self.walk())
        for path in paths:
            directory, _, name = path.rpartition("/")
            tree.entries(nodes.get(directory, ROOT_NODE)).pop(name, None)
        return tree

    def digest(self) -> bytes:
        """Returns a hash of the names, contents and modes, and of which names are links to the same file."""
        first_paths: dict[int, str] = {}  # Nodes differ from run to run, so a file is identified by its first path.
        listing = []
        for path, node in self.walk():
            first_path = first_paths.setdefault(node, path)
            listing.append((path, first_path, self.modes[node], summary(self.bodies[node])))
        return hashlib.blake2b(repr(listing).encode(), digest_size=16).digest()

    def differences(self, other: "Tree") -> list[str]:
        """Returns the paths whose type or content differs, or that only one of the trees has."""
        mine, theirs = _summaries(self), _summaries(other)
        return sorted(path for path in mine.keys() | theirs.keys() if mine.get(path) != theirs.get(path))


def _summaries(tree: Tree) -> dict[str, object]:
    return {path: summary(tree.bodies[node]) for path, node in tree.walk()}


def summary(body: Body | None) -> object:
    """Returns a small value that is equal for equal files, for equal symlinks, and for any two directories."""
    if isinstance(body, Content):
        return body.digest()
    if isinstance(body, dict):
        return ()
    return body

"""A directory in memory, and how operations change it. Every stage of the pipeline holds a state as a `Tree`.

A tree gives each node (see op.py) a body, a mode and further attributes. Names are kept only in the bodies of
directories, so a file may have several, or none. It holds the directory under test, and any further volumes.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from chaoskit.core.content import Content
from chaoskit.core.op import CHANGES_CONTENT, MAKES_NODE, NO_NODE, ROOT_NODE, SETS_ATTRIBUTES, Flag, Kind, Op, last_name

Entries = dict[str, int]  # These are the names in a directory, each with its node.
Body = Content | Entries | str  # This is what a file holds, or a directory, or the target of a symlink.


class Attributes(NamedTuple):
    """What a node has besides its body and its mode."""

    time_ns: int | None = None  # This modification time was there at the start, or was set by the program.
    owner: int = 0  # This is the user's id << 32 | the group's id.
    xattrs: bytes = b""  # Each is its name, a NUL, the length of its value in four bytes, and the value.


NO_ATTRIBUTES = Attributes()


@dataclass(slots=True)
class Tree:
    """Copies share their bodies until one of them is changed, so a copy is cheap."""

    bodies: dict[int, Body] = field(default_factory=lambda: {ROOT_NODE: {}})
    modes: dict[int, int] = field(default_factory=lambda: {ROOT_NODE: 0o755})
    attributes: dict[int, Attributes] = field(default_factory=dict)
    # The kernel has stamped each of these nodes at this operation. That replaces the time in their attributes.
    stamps: dict[int, Op] = field(default_factory=dict)
    volumes: Mapping[str, int] = field(default_factory=dict)  # This gives the root of each further volume, by its path.
    _unshared: set[int] = field(default_factory=set)  # The bodies of only these nodes may be changed in place.

    def copy(self) -> "Tree":
        self._unshared = set()
        return Tree(dict(self.bodies), dict(self.modes), dict(self.attributes), dict(self.stamps), self.volumes)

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
        self.attributes[op.node] = Attributes(owner=op.offset)
        self.stamp(op.node, op)

    def stamp(self, node: int, op: Op) -> None:
        """Gives the node the modification time that the operation has left."""
        if node != NO_NODE:
            self.stamps[node] = op

    def apply(self, op: Op) -> None:
        """Carries out an operation that `changes` the directory."""
        if op.kind in CHANGES_CONTENT:
            self.content(op.node).apply(op)
            self.stamps[op.node] = op
        elif op.kind in SETS_ATTRIBUTES:
            self._set_attributes(op)
        else:
            self._change_names(op)
            self.stamp(op.parent, op)
            self.stamp(op.source_parent, op)

    def _change_names(self, op: Op) -> None:
        if op.kind in (Kind.UNLINK, Kind.RMDIR):
            self.entries(op.parent).pop(last_name(op.path), None)
            return
        # All the other kinds give the node the name `path`.
        if op.kind in MAKES_NODE and op.node not in self.bodies:
            self.make_node(op)
        elif op.flags & Flag.EXCHANGE:
            self.entries(op.source_parent)[last_name(op.source)] = op.replaced
        elif op.kind is Kind.RENAME:
            self.entries(op.source_parent).pop(last_name(op.source), None)
        self.entries(op.parent)[last_name(op.path)] = op.node

    def _set_attributes(self, op: Op) -> None:
        attributes = self.attributes.get(op.node, NO_ATTRIBUTES)
        if op.kind is Kind.UTIME:
            self.attributes[op.node] = attributes._replace(time_ns=op.time_ns)
            self.stamps.pop(op.node, None)
            return
        # An ACL sets the mode too, and a change of owner clears some of its bits.
        self.modes[op.node] = op.mode
        if op.kind is Kind.CHOWN:
            self.attributes[op.node] = attributes._replace(owner=op.offset)
        elif op.kind is Kind.SETXATTR:
            self.attributes[op.node] = attributes._replace(xattrs=op.data)

    def attributes_of(self, node: int) -> Attributes:
        """Gives them as `stat` would show them. The time is None if it is not known."""
        attributes = self.attributes.get(node, NO_ATTRIBUTES)
        if node in self.stamps:
            stamp = self.stamps[node]
            # An operation's time of 0 is an unknown one, unless the file had it: XFS keeps a time if the size stays.
            is_known = stamp.time_ns or (stamp.kind is Kind.TRUNCATE and attributes.time_ns == 0)
            return Attributes(stamp.time_ns if is_known else None, attributes.owner, attributes.xattrs)
        return attributes

    def permissions(self, node: int) -> tuple[object, ...]:
        """Gives the mode, the owner and the extended attributes."""
        return self.modes[node], *self.attributes.get(node, NO_ATTRIBUTES)[1:]

    def walk(self) -> Iterator[tuple[str, int]]:
        """Yields each path with its node, parents first. The further volumes come last, with absolute paths."""
        yield from self.walk_below(ROOT_NODE)
        for path, root in self.volumes.items():
            yield path, root
            yield from self.walk_below(root, f"{path}/")

    def walk_below(self, root: int, prefix: str = "") -> Iterator[tuple[str, int]]:
        """In a crash state a directory may have two names, or be inside itself. It is given under only one of them."""
        waiting = [(prefix, root)]
        entered = {root}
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

    def node_at(self, path: str) -> int:
        """Returns NO_NODE if nothing is there. It follows no symlink."""
        node = ROOT_NODE
        if path.startswith("/"):
            volume = max((each for each in self.volumes if path.startswith(f"{each}/")), key=len, default=None)
            if volume is None:
                return NO_NODE
            node, path = self.volumes[volume], path[len(volume) + 1 :]
        for name in path.split("/"):
            entries = self.bodies.get(node)
            node = entries.get(name, NO_NODE) if isinstance(entries, dict) else NO_NODE
        return node

    def file_at(self, path: str) -> Content:
        """Returns the content of a file that `walk` has given. The caller must not change it."""
        body = self.bodies[self.node_at(path)]
        assert isinstance(body, Content)
        return body

    def without(self, paths: Iterable[str]) -> "Tree":
        """Returns a copy from which these names have been removed."""
        tree = self.copy()
        nodes = dict(self.walk())
        for path in paths:
            directory, _, name = path.rpartition("/")
            tree.entries(nodes.get(directory, NO_NODE) if directory else ROOT_NODE).pop(name, None)
        return tree

    def with_paths_from(self, other: "Tree", paths: Iterable[str]) -> "Tree":
        """Returns a copy in which each path holds what it does in `other`, with all below it, or else nothing."""
        tree, source = self.copy(), other.copy()
        for path in paths:
            while tree._directory_of(path) == NO_NODE and "/" in path:
                path = path.rpartition("/")[0]
            entries, node = tree.entries(tree._directory_of(path)), source.node_at(path)
            if node in source.bodies:
                entries[last_name(path)] = tree._adopt(source, node)
            else:
                entries.pop(last_name(path), None)
        return tree

    def _directory_of(self, path: str) -> int:
        """Gives the directory that holds the path's last name, or NO_NODE if there is none."""
        directory, slash, _ = path.rpartition("/")
        node = (self.volumes.get(directory) or self.node_at(directory)) if slash else ROOT_NODE
        return node if isinstance(self.bodies.get(node), dict) else NO_NODE

    def _adopt(self, source: "Tree", root: int) -> int:
        """Copies a node and all below it under new numbers, since this tree may use the old ones for something else."""
        below = source.walk_below(root) if isinstance(source.bodies[root], dict) else ()
        nodes = dict.fromkeys([root, *(node for _, node in below)])
        numbers = {node: number for number, node in enumerate(nodes, max(self.bodies) + 1)}
        for node, number in numbers.items():
            body = source.bodies[node]
            if isinstance(body, dict):
                body = {name: numbers[entry] for name, entry in body.items() if entry in numbers}
            self.bodies[number] = body
            self.modes[number] = source.modes[node]
            self.attributes[number] = source.attributes.get(node, NO_ATTRIBUTES)
            if node in source.stamps:
                self.stamps[number] = source.stamps[node]
        return numbers[root]

    def digest(self) -> bytes:
        """Returns a hash of the names, contents and modes, and of which names are links to the same file."""
        return _hash(self._listing(list(self.walk())))

    def fingerprint(self) -> bytes:
        """Returns a hash of what `digest` covers, and of the attributes. States that agree in it are judged once."""
        nodes = list(self.walk())
        return _hash((self._listing(nodes), self.attribute_listing(nodes)))

    def _listing(self, nodes: list[tuple[str, int]]) -> list[object]:
        first_paths: dict[int, str] = {}  # Nodes differ from run to run, so a file is identified by its first path.
        return [
            (path, first_paths.setdefault(node, path), self.modes[node], summary(self.bodies[node]))
            for path, node in nodes
        ]

    def attribute_listing(self, nodes: list[tuple[str, int]]) -> tuple[int, list[int]]:
        """Sums up the attributes of the nodes that `walk` has given.

        A time that the kernel has stamped counts only by its order among those of the other files, and not at all for
        a directory. Otherwise each write would make all later states look new.
        """
        stamps, given = self.stamps, self.attributes.get
        # Within one tick of the kernel's clock, the place in the trace file gives the order.
        times = [
            (stamps[node].time_ns, stamps[node].data_start)
            for _, node in nodes
            if node in stamps and not isinstance(self.bodies[node], dict)
        ]
        listing = tuple([given(node, NO_ATTRIBUTES)[1 if node in stamps else 0 :] for _, node in nodes])
        return hash(listing), sorted(range(len(times)), key=times.__getitem__)

    def differences(self, other: "Tree") -> list[str]:
        """Returns the paths whose type, content or permissions differ, or that only one of the trees has."""
        mine, theirs = _summaries(self), _summaries(other)
        return sorted(path for path in mine.keys() | theirs.keys() if mine.get(path) != theirs.get(path))


def _hash(listing: object) -> bytes:
    return hashlib.blake2b(repr(listing).encode(), digest_size=16).digest()


def _summaries(tree: Tree) -> dict[str, object]:
    """The kernel clears the set-user-id bit at a write, which no trace shows. So the special bits are left out."""
    return {path: (summary(tree.bodies[node]), tree.modes[node] & 0o777) for path, node in tree.walk()}


def summary(body: Body | None) -> object:
    """Returns a small value that is equal for equal files, for equal symlinks, and for any two directories."""
    if isinstance(body, Content):
        return body.digest()
    if isinstance(body, dict):
        return ()
    return body

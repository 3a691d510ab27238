"""Keeps the trace of one directory on the fake disk, and fires the rules, as the supervisor does on a real one."""

import errno
import io
import os
import signal
import stat
import traceback
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pyfakefs.fake_filesystem import FakeFilesystem

from chaoskit.core.content import Content
from chaoskit.core.errors import UsageError
from chaoskit.core.fault import Action, Fault
from chaoskit.core.op import CHANGES, NO_NODE, ROOT_NODE, SYNCS, Flag, Kind, Op
from chaoskit.core.rule import Rule
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Attributes, Tree

Result = TypeVar("Result")
# This is pyfakefs's object for a file, a directory or a symlink. Their common class lacks most of what is used here.
Inode = Any


class Killed(BaseException):
    """Unwinds the function. Its `finally` blocks still run, but none of their operations takes effect."""


def modification_time_ns(file: Inode) -> int:
    return int(file.stat_result.st_mtime_ns)


def snapshot(filesystem: FakeFilesystem, directory: str) -> tuple[Tree, dict[int, int]]:
    """Returns what a directory holds now, and the node of each inode number in it."""
    root: Inode = filesystem.resolve(directory)
    tree = Tree()
    nodes = {root.st_ino: ROOT_NODE}
    unread_directories = deque([root])
    while unread_directories:
        parent = unread_directories.popleft()
        for name, file in sorted(parent.entries.items()):
            node = nodes.setdefault(file.st_ino, len(nodes) + 1)
            tree.entries(nodes[parent.st_ino])[name] = node
            tree.modes[node] = stat.S_IMODE(file.st_mode)
            tree.attributes[node] = Attributes(modification_time_ns(file))
            if stat.S_ISDIR(file.st_mode):
                tree.bodies[node] = {}
                unread_directories.append(file)
            elif stat.S_ISLNK(file.st_mode):
                tree.bodies[node] = file.contents
            else:
                content = Content()
                content.write(0, file.byte_contents or b"")
                tree.bodies[node] = content
    return tree, nodes


@dataclass
class NestedRule:
    """The rule of an `inject` block inside another. It counts from the start of its own block."""

    rule: Rule
    directory: str  # This is relative to the recorder's.
    match_count: int = 0
    has_fired: bool = False

    def fires_at(self, op: Op) -> bool:
        path, source = (os.path.relpath(f"/{each}", f"/{self.directory}") for each in (op.path, op.source or op.path))
        is_inside = not path.startswith("../") and path != ".."
        if not is_inside or not self.rule.point.counts(replace(op, path=path, source=op.source and source)):
            return False
        self.match_count += 1
        is_due = self.rule.point.first <= self.match_count <= self.rule.point.last
        self.has_fired |= is_due
        return is_due


def _require_supported(rules: Sequence[Rule]) -> None:
    if any(rule.point.percent < 100 or {Kind.OPEN, Kind.LOCK}.intersection(rule.point.kinds) for rule in rules):
        raise UsageError("the fake disk strikes changes, syncs, reads and closes, by their number.")


class Recorder(io.TextIOBase):
    """Records one run. It also stands in for stdout, so that what is printed has its place among the operations."""

    def __init__(self, filesystem: FakeFilesystem, directory: str, rules: Sequence[Rule], looks: Set[Kind]) -> None:
        _require_supported(rules)
        self._nested: list[NestedRule] = []
        self.looks = {*looks, *(kind for rule in rules for kind in rule.looks)}
        self.directory = directory
        initial, self._nodes = snapshot(filesystem, directory)
        self.trace = Trace(initial, [])
        # Each rule that has fired has the stack of its latest firing here, innermost frame first.
        self.stacks: dict[Rule, list[traceback.FrameSummary]] = {}
        self.opened: set[str] = set()  # These files in the directory were opened for reading.
        self._match_counts = dict.fromkeys(rules, 0)
        self._is_killed = False
        self.is_read_only = False
        self.was_signalled = False
        self._due_signal = 0
        # While closes are followed, each file with unflushed writes has its content from before them here, by node.
        self.flushed_contents: dict[int, bytes] = {}
        self.late_errors: set[int] = set()  # The next sync of each of these nodes fails, since its close has.

    @contextmanager
    def nesting(self, rule: Rule, directory: str) -> Iterator[NestedRule]:
        """Applies a further rule within the block, before those of the blocks around it."""
        _require_supported([rule])
        name = self.name_of(directory)
        if name is None:
            raise UsageError(f"on the fake disk, an inner block must be for {self.directory} or a directory below it.")
        was_read_only, nested = self.is_read_only, NestedRule(rule, name)
        self.looks.update(rule.looks)
        self._nested.insert(0, nested)
        try:
            yield nested
        finally:
            del self._nested[0]
            if rule.fault.action is Action.MAKE_READ_ONLY:
                self.is_read_only = was_read_only

    def name_of(self, path: str) -> str | None:
        """Makes an absolute path relative to the directory. Returns None for one outside it."""
        if path == self.directory:
            return "."
        prefix = f"{self.directory}/"
        return path.removeprefix(prefix) if path.startswith(prefix) else None

    def node_of(self, file: Inode | None) -> int:
        """Returns NO_NODE for no file, and for one outside the directory."""
        return self._nodes.get(file.st_ino, NO_NODE) if file else NO_NODE

    def add_node(self, op: Op, file: Inode) -> None:
        """Gives a node to the file that `op` has just made, and completes `op` with it."""
        op.node = len(self._nodes) + 1
        op.mode = stat.S_IMODE(file.st_mode)
        op.time_ns = modification_time_ns(file)
        self._nodes[file.st_ino] = op.node

    def record(self, op: Op) -> None:
        if not self._is_killed:
            self.trace.ops.append(op)

    def write(self, text: str) -> int:
        data = text.encode(errors="backslashreplace")
        self.record(Op(Kind.PRINT, buffer=data, data_bytes=len(data)))
        return len(text)

    def exit(self, status: int) -> None:
        self.record(Op(Kind.EXIT, length=status))

    def perform(self, op: Op, effect: Callable[[], Result]) -> Result:
        """Records `op` and calls `effect` to carry it out, unless a rule fails it or kills the function first.

        With `kill:after` this call still returns, and the next one raises Killed.
        """
        if self._is_killed:
            raise Killed
        faults = self._fire_rules(op)
        actions = {fault.action for fault in faults}
        error = self._error_for(op, faults)
        if faults or error:
            op.flags |= Flag.FAULTED
        self._due_signal = max((fault.signal for fault in faults), default=0)
        try:
            if Action.KILL in actions:
                op.error = errno.ECANCELED
                raise Killed
            if error:
                raise OSError(error, os.strerror(error))
            if Action.CUT_READ in actions and op.length > 1:
                op.length //= 2
                op.flags |= Flag.CUT
            if Action.FAIL_CLOSE in actions:
                self.late_errors.add(op.node)
            return effect()
        except OSError as error:
            op.error = error.errno or errno.EIO
            raise
        finally:
            self.record(op)
            self._is_killed = any(fault.kills for fault in faults)

    def _error_for(self, op: Op, faults: Sequence[Fault]) -> int:
        self.is_read_only |= any(fault.action is Action.MAKE_READ_ONLY for fault in faults)
        if self.is_read_only and op.kind in CHANGES:
            return errno.EROFS
        if op.kind in SYNCS and op.node in self.late_errors:
            self.late_errors.remove(op.node)
            return errno.EIO
        return next((fault.error for fault in faults if fault.action is Action.FAIL), 0)

    def send_due_signal(self) -> None:
        """Call this once a call is over. A signal that would end the fork ends only the function, as a kill does."""
        number, self._due_signal = self._due_signal, 0
        if number:
            self.was_signalled = True
            if signal.getsignal(number) is signal.SIG_DFL:
                self._is_killed = True
                raise Killed
            signal.raise_signal(number)

    def _fire_rules(self, op: Op) -> list[Fault]:
        """Counts `op` for each rule that matches it, and returns the faults of those whose turn it is."""
        faults = [nested.rule.fault for nested in self._nested if nested.fires_at(op)]
        for rule in self._match_counts:
            if not rule.point.counts(op):
                continue
            self._match_counts[rule] += 1
            if rule.point.first <= self._match_counts[rule] <= rule.point.last:
                self.stacks[rule] = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
                faults.append(rule.fault)
        return faults

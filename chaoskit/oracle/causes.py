"""Says why a state in a window is bad. This belongs to the explain stage, and never decides a verdict.

A cause is named only on evidence. The operations of the window suggest what is wrong with which file, and the oracle
is then shown the state with just that file repaired. Without such evidence the cause is unknown. The causes that an
added sync cures are found in chaoskit/crash/diagnosis.py.
"""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from chaoskit.core.content import Content
from chaoskit.core.kinds import NEXT_RUN
from chaoskit.core.op import CHANGES_CONTENT, NO_NODE, SEEN_BY_CLIENTS, SETS_ATTRIBUTES, SYNCS, TWO_NAMES, Kind, Op
from chaoskit.core.pattern import escape
from chaoskit.core.run import State
from chaoskit.core.timeline import numbered_step, operand_of
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree, summary
from chaoskit.oracle.advice import engine_of, hint_for, hint_for_several, is_used_as_a_log
from chaoskit.oracle.leftovers import blocking_strays
from chaoskit.oracle.windows import Prefixes, Window

_MAX_SINGLE_REPAIRS = 8
_MAX_EARLIER_HISTORIES = 6
_MAX_SEARCHED_BYTES = 1 << 20
_REMOVALS = (Kind.UNLINK, Kind.RMDIR, Kind.RENAME)


@dataclass(frozen=True)
class Cause:
    """Why a state is bad."""

    name: str = ""  # This is a key of `chaoskit.core.kinds.CAUSES`, and empty if the cause is not known.
    paths: tuple[str, ...] = ()  # The mistake is made with these files. The one that is most to blame comes first.
    fix: str = ""  # This change has been replayed, and has cured the state.
    hint: str = ""  # This advice has not been tested.
    notes: dict[int, str] = field(default_factory=dict)  # These go into the timeline, by the index of the operation.


@dataclass(frozen=True)
class _Defect:
    """One path is neither as before the window nor as after it, because of the operation at `index`."""

    cause: str
    path: str
    index: int
    note: str


@dataclass(frozen=True)
class WindowCauses:
    """Explains the states of one window."""

    prefixes: Prefixes
    window: Window
    intended: Trace  # This is the run as it goes without a fault. It stands in for the future of one that was stopped.
    sound_paths: Callable[[Tree], set[str]]  # The oracle finds these files good by themselves.

    @cached_property
    def before(self) -> Tree:
        return self.prefixes.tree_before(self.window.opened_at)

    @cached_property
    def after(self) -> Tree:
        closed_at = self.window.closed_at
        return self.intended.final if closed_at is None else self.prefixes.state_after(closed_at).tree

    @property
    def _ops(self) -> Sequence[Op]:
        return self.prefixes.trace.ops

    @property
    def _opener(self) -> Op:
        return self._ops[self.window.opened_at]

    def of(self, state: State, done: int, kind: str) -> list[Cause]:
        """Gives each cause that the state shows by itself. `kind` is that of its violation."""
        if leftover := self._leftover(state, done, kind):
            return [leftover]
        if kind == "hang":
            return [self._unknown()]  # Each further state that hangs would take a whole timeout.
        if self.window.is_opened_by_ack:
            return self._with_early_ack(state, done, kind)
        if self._wrong_order and self._is_cured(state, self._wrong_order.paths):
            return [self._wrong_order]
        if kind != "recovery-failed" and self.split_commit:
            return [self.split_commit, *self._beside_the_store(state, done)]
        return self._by_files(state, done, kind) or self._beside_leftovers(state, done, kind) or [self._unknown()]

    def _beside_the_store(self, state: State, done: int) -> list[Cause]:
        """Another file may be left half way between two commits."""
        changed = {op.path for op in self._ops[self.window.opened_at : done] if op.changes}
        own = [path for path in changed if path == self._opener.path or engine_of(path, self.intended)]
        if len(own) == len(changed):
            return []
        rest = replace(state, tree=state.tree.with_paths_from(self.before, own))
        return self._proven(rest, list(self._defects(rest.tree, done))) if self.prefixes.rejects(rest) else []

    def _beside_leftovers(self, state: State, done: int, kind: str) -> list[Cause]:
        """A file may be left half way while a lock is held, so that neither repair is enough by itself."""
        tidy = state.tree.without(path for path in state.tree.files() if path not in self._usual_paths)
        is_another_state = tidy.digest() != state.tree.digest() and not engine_of(self._opener.path, self.intended)
        return self._by_files(replace(state, tree=tidy), done, kind) if is_another_state else []

    def _unknown(self) -> Cause:
        return Cause("", (self._opener.path,), notes={self.window.opened_at: "the state is wrong from here on"})

    @cached_property
    def _usual_paths(self) -> set[str]:
        temporary = {op.source for op in self.intended.ops if op.kind is Kind.RENAME}
        lasting = (path for tree in (self.prefixes.trace.initial, self.intended.final) for path, _ in tree.walk())
        return {*lasting, *(path for path, _ in self.after.walk() if path not in temporary)}

    def _leftover(self, state: State, done: int, kind: str) -> Cause | None:
        def is_acceptable(tree: Tree) -> bool:
            return self.prefixes.accepts(replace(state, tree=tree))

        strays = blocking_strays(state.tree, self._usual_paths, is_acceptable, tries_each=kind == NEXT_RUN)
        # Without its journal a database may look right, but to remove that would destroy data.
        if not strays or any("lock" not in path.lower() and engine_of(path, self.intended) for path in strays):
            return None
        made = (at for at, op in enumerate(self._ops[:done]) if op.changes and op.parent and op.path in strays)
        made_at = {self._ops[at].path: at for at in made if self._ops[at].kind not in CHANGES_CONTENT}
        path = max(strays, key=lambda stray: made_at.get(stray, -1))
        hint = f"let recovery remove or ignore {escape(path)}; if it is a lock, use flock, which ends with its holder"
        return Cause(
            "leftover-file", (path,), "", hint, {made_at[path]: "this stays behind"} if path in made_at else {}
        )

    def _with_early_ack(self, state: State, done: int, kind: str) -> list[Cause]:
        """The files may be bad for a further reason, and are then rejected however little has been promised."""
        told = [at for at in self.prefixes.tellings if self.window.opened_at <= at < done]
        if kind == "lost-write" or len(told) > _MAX_EARLIER_HISTORIES:
            return [self._early_ack]
        earlier = [replace(state, history=self.prefixes.history.after(at)) for at in told]
        if not all(map(self.prefixes.rejects, earlier)):
            return [self._early_ack]
        return [self._early_ack, *self._proven(earlier[0], list(self._defects(state.tree, done)))]

    @cached_property
    def _early_ack(self) -> Cause:
        opened_at, closed_at = self.window.opened_at, self.window.closed_at
        paths = () if closed_at is None else (self._ops[closed_at].path,)
        cause = Cause("ack-before-write", paths, notes={opened_at: "acknowledged here, and not written yet"})
        if self.prefixes.is_cured_by_postponing(self.window):
            return replace(cause, fix=self._postponing_in_words())
        return replace(
            cause, hint="acknowledge a change only once it is flushed from the program's buffers, and synced"
        )

    @cached_property
    def _wrong_order(self) -> Cause | None:
        """Recognises an operation that does no harm if it is made a little later."""
        opener, closed_at = self._opener, self.window.closed_at
        if closed_at is None or opener.kind in (Kind.CREATE, Kind.MKDIR):
            return None
        closer = self._ops[closed_at]
        is_same_file = closer.node == opener.node
        old_size = self.before.content(opener.node).size
        if is_same_file and opener.kind in CHANGES_CONTENT and opener.offset >= old_size:
            return None
        if not self.prefixes.is_cured_by_postponing(self.window):
            return None
        if opener.kind in (Kind.UNLINK, Kind.RMDIR) or (opener.kind is Kind.TRUNCATE and opener.length < old_size):
            name = "removed-before-replaced"
        elif is_same_file and opener.kind in TWO_NAMES:
            name = "attributes-set-late" if closer.kind in SETS_ATTRIBUTES else "renamed-before-written"
        elif closer.path.startswith(f"{opener.path}/"):
            name = "renamed-before-written"
        else:
            name = "reference-before-target" if refers_to(self.after, opener.node, closer.path) else "wrong-order"
        return Cause(
            name, (opener.path,), self._postponing_in_words(), "", {self.window.opened_at: "this is too early"}
        )

    @cached_property
    def split_commit(self) -> Cause | None:
        """Recognises a log or a database that is synced and then written again, and is right only after that."""
        if self.window.closed_at is None or self.window.is_opened_by_ack:
            return None
        opener, ops = self._opener, self._ops[self.window.opened_at : self.window.closed_at + 1]
        first_sync = next((at for at, op in enumerate(ops) if op.kind in SYNCS and not op.error), len(ops))
        later_writes = [op for op in ops[first_sync:] if op.kind is Kind.WRITE and not op.error]
        if not later_writes:
            return None
        is_a_log = opener.kind is Kind.WRITE and opener.offset >= self.before.content(opener.node).size
        is_one_log = is_a_log and opener.node == ops[first_sync].node == ops[-1].node
        # An engine may go on in the next segment of its log, or commit by removing a journal.
        is_like_the_first = ops[-1].kind is opener.kind and opener.kind in (Kind.WRITE, Kind.UNLINK, Kind.TRUNCATE)
        if not is_one_log and not (is_like_the_first and engine_of(opener.path, self.intended)):
            return None
        hint = "make all that belongs together one transaction, one batch or one record"
        return Cause("split-commit", (opener.path,), "", hint, {self.window.opened_at: "a part is committed"})

    def _postponing_in_words(self) -> str:
        """The operation goes after the syncs of what it relies on, and before its own, or takes that along."""
        ops, opened_at, last = self._ops, self.window.opened_at, self.window.closed_at
        assert last is not None
        own_directory = NO_NODE if self.window.is_opened_by_ack else self._opener.parent
        for index in self._syncs_after(last):
            if own_directory != NO_NODE and ops[index].node == own_directory:
                break
            last = index
        own_syncs = (at for at in self._syncs_after(opened_at) if ops[at].node in (own_directory, self._opener.node))
        moved = [opened_at, *(() if self.window.is_opened_by_ack else itertools.islice(own_syncs, 1))]
        numbers = " and ".join(str(numbered_step(ops, index)) for index in moved)
        what = operand_of(ops[last]) if ops[last].kind in TWO_NAMES else escape(ops[last].path)
        return f"move {numbers} to after {numbered_step(ops, last)} ({ops[last].kind} {what})"

    def _syncs_after(self, index: int) -> Iterator[int]:
        """Gives the syncs that follow the operation, up to the next change or output."""
        for later in range(self.prefixes.end_of_call(index), len(self._ops)):
            op = self._ops[later]
            if op.changes or op.kind in SEEN_BY_CLIENTS:
                return
            if op.kind in SYNCS and op.is_point:
                yield later

    def _by_files(self, state: State, done: int, kind: str) -> list[Cause]:
        defects = list(self._defects(state.tree, done))
        if proven := self._proven(state, defects):
            return proven
        if kind == NEXT_RUN or not (together := self._out_of_step(state.tree, done)):
            return []
        # Each file may be bad by itself too, which a user who allows the one cause has not allowed.
        return [together, *self._causes_for([each for each in defects if self._fails_alone(state, each)])]

    def _defects(self, tree: Tree, done: int) -> Iterator[_Defect]:
        """A path that is removed or made as a whole stands for all that is below it."""
        end = done if self.window.closed_at is None else min(done, self.prefixes.end_of_call(self.window.closed_at))
        changes = [(at, self._ops[at]) for at in range(self.window.opened_at, end) if self._ops[at].changes]
        names, sound = defaultdict(list), self.sound_paths(tree)
        for path, node in tree.walk():
            names[node].append(path)
        found: dict[str, _Defect] = {}
        for index, op in changes:
            defect = self._defect_from(index, op, op.path if op.path in names[op.node] else "")
            if defect is None:
                continue
            # A write shows under each of the file's names.
            for path in names[op.node] if op.kind in CHANGES_CONTENT else [defect.path]:
                if path not in found and path not in sound and self._is_half_way(tree, path):
                    found[path] = replace(defect, path=path)
        for path, defect in found.items():
            if not any(path.startswith(f"{other}/") for other in found):
                yield defect

    def _defect_from(self, index: int, op: Op, path: str) -> _Defect | None:
        """Says what the operation does to a path that is left half way. `path` is empty if its file has left it."""
        if op.kind in _REMOVALS:
            removed = op.source if op.kind is Kind.RENAME else op.path
            if self.before.node_at(removed) and self.after.node_at(removed):
                return _Defect("removed-before-replaced", removed, index, "the old one is gone from here on")
        if not path or not self.after.node_at(path):
            return None
        if op.kind in (Kind.CREATE, Kind.MKDIR):
            return _Defect("partial-file", path, index, "it has its final name from here on")
        if op.kind in TWO_NAMES:
            return self._published_early(index, op)
        if op.kind not in CHANGES_CONTENT:
            return None
        if op.kind is Kind.TRUNCATE and op.length < self.before.content(op.node).size:
            return _Defect("overwrite-in-place", path, index, "truncated: the old content is gone")
        if op.kind is not Kind.TRUNCATE and op.offset < self.before.content(op.node).size:
            return _Defect("overwrite-in-place", path, index, "the old content is overwritten from here on")
        if self._is_a_log(index, op):
            return _Defect("torn-append", path, index, "this append is not whole")
        return _Defect("partial-file", path, index, "the file is not whole yet")

    def _published_early(self, index: int, op: Op) -> _Defect | None:
        later = self._ops[index + 1 :] or self._intended_after(op)
        kinds = {each.kind for each in later if each.path == op.path and each.kind not in _REMOVALS}
        published, due = self.prefixes.state_after(index).tree, self.after
        if _content_at(published, op.path) == _content_at(due, op.path):
            is_late = not kinds.isdisjoint(SETS_ATTRIBUTES)
            return _Defect("attributes-set-late", op.path, index, "its attributes are not set yet") if is_late else None
        if kinds.isdisjoint(CHANGES_CONTENT):
            return None
        return _Defect("renamed-before-written", op.path, index, "the file is not whole yet")

    def _intended_after(self, op: Op) -> Sequence[Op]:
        ops = self.intended.ops
        return next((ops[at + 1 :] for at, each in enumerate(ops) if (each.kind, each.path) == (op.kind, op.path)), [])

    def _is_a_log(self, index: int, op: Op) -> bool:
        was_synced = any(each.kind in SYNCS and each.node == op.node for each in self._ops[:index])
        return was_synced or op.node in self.prefixes.trace.initial.bodies or is_used_as_a_log(op.path, self.intended)

    def _is_half_way(self, tree: Tree, path: str) -> bool:
        return _version_at(tree, path) not in (_version_at(self.before, path), _version_at(self.after, path))

    def _is_cured(self, state: State, paths: Sequence[str]) -> bool:
        repaired = (state.tree.with_paths_from(version, paths) for version in (self.before, self.after))
        return any(self.prefixes.accepts(replace(state, tree=tree)) for tree in repaired)

    def _proven(self, state: State, defects: list[_Defect]) -> list[Cause]:
        """Keeps the defects that must be repaired to cure the state. So a file that recovery never reads is let off."""
        if not defects or not self._is_cured(state, [each.path for each in defects]):
            return []
        suspects = [[each] for each in reversed(defects)]
        if len(defects) > _MAX_SINGLE_REPAIRS:
            suspects = [[each for each in defects if each.cause == name] for name in _causes_among(defects)]
        for suspect in suspects:
            others = [each for each in defects if each not in suspect]
            if others and self._is_cured(state, [each.path for each in others]):
                defects = others
        return self._causes_for(defects)

    def _fails_alone(self, state: State, defect: _Defect) -> bool:
        alone = (version.with_paths_from(state.tree, [defect.path]) for version in (self.before, self.after))
        return all(self.prefixes.rejects(replace(state, tree=tree)) for tree in alone)

    def _causes_for(self, defects: Sequence[_Defect]) -> list[Cause]:
        causes = []
        for name in _causes_among(defects):
            first, *others = (each for each in defects if each.cause == name)
            paths = (first.path, *(each.path for each in others))
            causes.append(Cause(name, paths, "", hint_for(name, first.path, self.intended), {first.index: first.note}))
        return causes

    def _out_of_step(self, tree: Tree, done: int) -> Cause | None:
        """Describes a state in which some files are wholly new, and others still wholly old."""
        lasting = self.after.files().keys() | self.prefixes.trace.initial.files().keys()
        due = sorted(path for path in lasting if _version_at(self.before, path) != _version_at(self.after, path))
        old = [path for path in due if _version_at(tree, path) == _version_at(self.before, path)]
        sound = self.sound_paths(tree)
        new = [path for path in due if path not in old and (path in sound or not self._is_half_way(tree, path))]
        if not old or not new:
            return None
        changes = (at for at in range(self.window.opened_at, done) if self._ops[at].changes)
        last = max((at for at in changes if self._ops[at].path in new), default=self.window.opened_at)
        hint = hint_for_several(due, self.intended) if any(map(self.after.node_at, due)) else ""
        return Cause("files-change-together", tuple(due), "", hint, {last: f"{escape(old[0])} has not followed yet"})


def refers_to(tree: Tree, node: int, target: str) -> bool:
    """Says whether the node is a symlink or a file that holds one of the names in `target`, or the number in one."""
    body = tree.bodies.get(node)
    if not isinstance(body, Content | str):
        return False
    text = os.fsencode(body) if isinstance(body, str) else body.read(max(0, body.size - _MAX_SEARCHED_BYTES))
    names = [name for name in target.split("/") if name]
    words = map(os.fsencode, [*names, *(number for name in names for number in re.findall("[0-9a-f]{6,}", name))])
    return any(re.search(rb"(?<![0-9A-Za-z])%s(?![0-9A-Za-z])" % re.escape(word), text) for word in words)


def _causes_among(defects: Sequence[_Defect]) -> list[str]:
    return list(dict.fromkeys(defect.cause for defect in defects))


def _content_at(tree: Tree, path: str) -> object:
    return summary(tree.bodies.get(tree.node_at(path)))


def _version_at(tree: Tree, path: str) -> object:
    """Sums up the content, the mode and the owner of what is at the path, and of all below it."""
    root = tree.node_at(path)
    if root not in tree.bodies:
        return None
    below = tree.walk_below(root) if isinstance(tree.bodies[root], dict) else ()
    return [(name, summary(tree.bodies[node]), tree.permissions(node)) for name, node in (("", root), *below)]

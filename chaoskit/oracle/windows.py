"""Finds the stretch of a run in which its files are wrong although nothing is lost. The explain stage starts there.

A prefix of a run is what a kill would leave. A window is a series of prefixes that are all rejected: one operation
opens it, and a later one may close it. All the states in a window come of what its opening operation began, whichever
fault has stopped the program there.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from chaoskit.core.errors import Violation
from chaoskit.core.history import History
from chaoskit.core.op import NO_NODE, SEEN_BY_CLIENTS, Flag
from chaoskit.core.replay import Replay
from chaoskit.core.run import State
from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree, summary
from chaoskit.oracle.protocol import Accepted, Outcome

# Each prefix costs a recovery. So many are tried one by one, and then the steps double.
_SINGLE_STEPS = 8
_MAX_REPLAYED_STEPS = 24


@dataclass(frozen=True)
class Window:
    """Both are indexes of operations. A write that is harmful only if it is torn opens and closes its own window."""

    opened_at: int
    closed_at: int | None  # This is None if the run ends first.
    is_opened_by_ack: bool = False  # The files were right until the program said more about them.


@dataclass(frozen=True)
class Repair:
    """Takes away the harm of a window, by giving the files that it leaves wrong the form that they have in `model`.

    A state that is still rejected then has a fault of its own, which the window has hidden.
    """

    replaced: tuple[str, ...]
    lacking_attributes: tuple[str, ...]  # These keep their content.
    window: Window
    model: Tree = field(compare=False)

    @staticmethod
    def of(blamed: Sequence[str], now: Tree, model: Tree, window: Window) -> "Repair":
        ours, theirs = dict(now.walk()), dict(model.walk())
        replaced, lacking = [], []
        for path in sorted(path for path in ours.keys() | theirs.keys() if is_at_or_below(path, blamed)):
            node, other = ours.get(path, NO_NODE), theirs.get(path, NO_NODE)
            if summary(now.bodies.get(node)) != summary(model.bodies.get(other)):
                replaced.append(path)
            elif now.permissions(node) != model.permissions(other):
                lacking.append(path)
        return Repair(tuple(replaced), tuple(lacking), window, model)

    def __call__(self, state: State) -> State:
        tree = state.tree.with_paths_from(self.model, self.replaced)
        for path in filter(tree.node_at, self.lacking_attributes):
            node, other = tree.node_at(path), self.model.node_at(path)
            tree.modes[node], tree.attributes[node] = self.model.modes[other], self.model.attributes_of(other)
        # A promise that has come too early is taken back too.
        history = state.history.after(self.window.opened_at) if self.window.is_opened_by_ack else state.history
        return replace(state, tree=tree, history=history)


def is_at_or_below(path: str, others: Sequence[str]) -> bool:
    return any(f"{path}/".startswith(f"{other}/") for other in others)


class Prefixes:
    """The prefixes of one run, and what the oracle says of them and of changed copies."""

    def __init__(self, trace: Trace, history: History, judge: Callable[[State], Outcome]) -> None:
        """`judge` should cache its outcomes, since most prefixes are asked for several times."""
        self.trace = trace
        self.history = history
        self._judge = judge
        self._replay = Replay(trace)

    @cached_property
    def tellings(self) -> list[int]:
        """At these operations a client is told something. A case script's promises may stand at any operation."""
        seen = (index for kind in SEEN_BY_CLIENTS for index in self.trace.indexes_of(kind))
        placed = (*self.history.acknowledged_at, *(each.position for each in self.history.placed_calls))
        return sorted({*seen, *(index for index in placed if 0 <= index < len(self.trace.ops))})

    @cached_property
    def turns(self) -> list[int]:
        """Only at these operations can the verdict on a prefix change."""
        return sorted({*self.trace.changing_calls, *self.tellings})

    def tree_before(self, index: int) -> Tree:
        return self._replay.tree_after(index)

    def state_before(self, index: int) -> State:
        return State(self.tree_before(index), self.history.after(index))

    def state_after(self, index: int) -> State:
        return self.state_before(self.end_of_call(index))

    def end_of_call(self, index: int) -> int:
        """Gives the index just past the operation, and past the further operations that the same call implies."""
        ops, end = self.trace.ops, index + 1
        while end < len(ops) and ops[end].flags & Flag.IMPLIED and ops[end].node == ops[index].node:
            end += 1
        return end

    def accepts(self, state: State) -> bool:
        return isinstance(self._judge(state), Accepted)

    def rejects(self, state: State) -> bool:
        """A state on which the oracle can't decide is neither accepted nor rejected."""
        return isinstance(self._judge(state), Violation)

    def fail_alike(self, state: State, other: State) -> bool:
        """Says whether the oracle rejects both in the very same words."""
        one, another = self._judge(state), self._judge(other)
        return isinstance(one, Violation) and isinstance(another, Violation) and one.args == another.args

    def window_around(self, done: int) -> Window | None:
        """Gives the window that is open once so many operations are done, if there is one."""
        turns = self.turns
        last = bisect_left(turns, done) - 1
        if last < 0 or not self._is_wrong_after(last):
            return None
        opener = _last_where(self._is_wrong_after, last, 0)
        if opener == 0 and self.rejects(self.state_before(0)):
            return None
        closer = _last_where(self._is_wrong_after, last, len(turns) - 1) + 1
        is_closed = closer < len(turns) and self.accepts(self.state_after(turns[closer]))
        opened_at = turns[opener]
        untold = State(self.state_after(opened_at).tree, self.history.after(opened_at))
        by_ack = opened_at in self.tellings and not self.rejects(untold)
        return Window(opened_at, turns[closer] if is_closed else None, by_ack)

    def window_of(self, index: int) -> Window:
        """Gives the window that the operation closes, opens or lies in, or else one of its own."""
        return self.window_around(index) or self.window_around(index + 1) or Window(index, index)

    def _is_wrong_after(self, turn: int) -> bool:
        return self.rejects(self.state_after(self.turns[turn]))

    def is_cured_by_postponing(self, window: Window) -> bool:
        """Replays the window with its opening operation moved to its end, and says whether all then goes right."""
        if window.closed_at is None:
            return False
        turns, ops = self.turns, self.trace.ops
        others = turns[bisect_right(turns, window.opened_at) : bisect_right(turns, window.closed_at)]
        if not 0 < len(others) <= _MAX_REPLAYED_STEPS:
            return False
        opener, tree = ops[window.opened_at : self.end_of_call(window.opened_at)], self.tree_before(window.opened_at)
        if window.is_opened_by_ack:
            # The last state is accepted with the promise, and so needs no test without it.
            opener, tree, others = [], tree.after(opener), others[:-1]
        for index in others:
            end = self.end_of_call(index)
            tree = tree.after(ops[index:end])
            # What a program says must keep its order, so all that follows a postponed line waits with it.
            if not self.accepts(State(tree, self.history.after(window.opened_at if window.is_opened_by_ack else end))):
                return False
        return not opener or not tree.after(opener).differences(self.state_after(window.closed_at).tree)


def _last_where(holds: Callable[[int], bool], start: int, limit: int) -> int:
    """Goes from `start`, where it holds, towards `limit`, and gives the last position before it stops holding."""
    last = start
    for position in _further_and_further(start, limit):
        if not holds(position):
            while abs(position - last) > 1:
                middle = (position + last) // 2
                last, position = (middle, position) if holds(middle) else (last, middle)
            break
        last = position
    return last


def _further_and_further(start: int, limit: int) -> Iterator[int]:
    direction, distance = (1 if limit > start else -1), 0
    while distance < abs(limit - start):
        distance = min(distance + 1 if distance < _SINGLE_STEPS else 2 * distance, abs(limit - start))
        yield start + direction * distance

"""Gives the directory as the program saw it after any number of its operations. That is also what a SIGKILL leaves."""

import threading

from chaoskit.core.trace import Trace
from chaoskit.core.tree import Tree

_KEPT_TREES = 6


class Replay:
    """Goes on from the nearest of the trees that it gave last, so a walk through a long trace replays it only once."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._recent: dict[int, Tree] = {}
        self._lock = threading.Lock()

    def tree_after(self, done: int) -> Tree:
        with self._lock:
            start = max((count for count in self._recent if count <= done), default=0)
            tree = self._recent.get(start, self._trace.initial).after(self._trace.ops[start:done])
            # Here the digest is cheap, since it builds on that of the earlier tree. The copies inherit it.
            tree.digest()
            self._recent.pop(done, None)
            self._recent[done] = tree
            if len(self._recent) > _KEPT_TREES:
                del self._recent[next(iter(self._recent))]
            return tree.copy()

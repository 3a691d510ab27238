"""Finds the files that a crash has left behind, and without which the state is acceptable. causes.py blames those."""

import os
from collections.abc import Callable, Set

from chaoskit.core.tree import Tree

_MAX_SINGLE_STRAYS = 8


def blocking_strays(
    tree: Tree, usual: Set[str], is_acceptable: Callable[[Tree], bool], *, tries_each: bool
) -> list[str]:
    """Gives a few of the paths that are not `usual`, without which the state is acceptable.

    Some may be needed, as new data with names that vary is. If `tries_each`, the oldest are then left out one by one.
    """
    nodes = {path: node for path, node in tree.walk() if path not in usual}
    holders = {os.path.dirname(path) for path in nodes}
    strays = sorted(nodes.keys() - holders, key=nodes.__getitem__)

    def is_cured_without(paths: list[str]) -> bool:
        return bool(paths) and is_acceptable(tree.without(paths))

    if not is_cured_without(strays):
        oldest = sorted(nodes, key=nodes.__getitem__)[:_MAX_SINGLE_STRAYS]
        singles = ([path] for path in oldest if tries_each and [path] != strays)
        return next(filter(is_cured_without, singles), [])
    while len(strays) > 1:
        halves = strays[: len(strays) // 2], strays[len(strays) // 2 :]
        if not (half := next(filter(is_cured_without, halves), None)):
            break
        strays = half
    return strays

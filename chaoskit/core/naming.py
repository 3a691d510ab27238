"""Gives each fault point an id that holds from run to run, such as `write:tmp*#2`.

A `Naming` is built from the clean runs of the record stage, and every later stage names points by it. A name here is
one component of a path. It is stable if every clean run uses it, and otherwise temporary. In a temporary name, the
start and the end that the runs agree on are kept, and the rest becomes a wildcard.
"""

import itertools
import os
import re
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

from chaoskit.core.op import FILE_KINDS, TWO_NAMES, Flag, Kind, Op
from chaoskit.core.pattern import escape, has_wildcard, matches
from chaoskit.core.rule import Point

# A temporary name's counterpart in another run is sought this many places before and after its own.
_COUNTERPART_DISTANCE = 3


class Naming:
    """Knows which names are temporary, and the pattern that stands for each."""

    def __init__(self, runs: Sequence[Sequence[Op]], wildcards: Sequence[str] = ()) -> None:
        """`wildcards` are the patterns of temporary names that are known already."""
        names_by_run = [_names_used_by(ops) for ops in runs]
        self._stable = set(names_by_run[0]).intersection(*names_by_run[1:]) if runs else set()
        temporary_by_run = [[name for name in names if name not in self._stable] for names in names_by_run]
        self.found_temporary_names = any(temporary_by_run)
        self._patterns: dict[str, str] = {}
        for names in temporary_by_run:
            for position, name in enumerate(names):
                counterparts = _counterparts(name, position, temporary_by_run)
                if set(counterparts) != {name}:
                    self._patterns[name] = _common_pattern([name, *counterparts], self._stable)
        # The longest pattern is the most specific, so a new name is tried against it first.
        self.wildcards = sorted({*wildcards, *self._patterns.values()}, key=lambda pattern: (-len(pattern), pattern))
        self._cached: tuple[Sequence[Op], Points] | None = None

    def pattern(self, path: str) -> str:
        """Returns the pattern that stands for this path in an id."""
        return "/".join(map(self._pattern_of_name, path.split("/")))

    def _pattern_of_name(self, name: str) -> str:
        if name in self._stable or not name:
            return escape(name)
        if name in self._patterns:
            return self._patterns[name]
        return next((wildcard for wildcard in self.wildcards if matches(wildcard, name)), escape(name))

    def points(self, ops: Sequence[Op]) -> "Points":
        """The points of the longest trace so far are cached. That is the clean one, which is asked for most often."""
        cached = self._cached
        if cached and cached[0] is ops:
            return cached[1]
        points = Points(ops, self.pattern)
        if not self._cached or len(ops) > len(self._cached[0]):
            self._cached = ops, points
        return points


class Points(Mapping[int, Point]):
    """The fault points of a trace, by the index of their operation, each numbered as a rule would count it.

    A trace may have millions, so only the numbers are stored, and a `Point` is made when it is asked for.
    """

    def __init__(self, ops: Sequence[Op], pattern: Callable[[str], str]) -> None:
        self._ops = ops
        self._pattern_of = cache(pattern)
        self._numbers = array("I", [0]) * len(ops)  # An operation that is no point keeps the number 0.
        # A rule counts every operation that its pattern matches, including those whose own id has another pattern.
        matching = self._matching_patterns({_paths_of(op) for op in ops if op.is_point})
        counts: dict[tuple[Kind, str], int] = {}
        for index, op in enumerate(ops):
            if op.is_point:
                for each in matching[_paths_of(op)]:
                    counts[op.kind, each] = counts.get((op.kind, each), 0) + 1
                self._numbers[index] = counts[op.kind, self.pattern_at(index)]

    def _matching_patterns(self, path_groups: set[tuple[str, ...]]) -> dict[tuple[str, ...], set[str]]:
        """Finds, for the one or two paths of each operation, the patterns in use that match either."""
        patterns = {self._pattern_of(path) for paths in path_groups for path in paths}
        wildcards = [pattern for pattern in patterns if has_wildcard(pattern)]
        matching = {}
        for paths in path_groups:
            matching[paths] = {wildcard for wildcard in wildcards for path in paths if matches(wildcard, path)}
            matching[paths].update(map(escape, paths))
        return matching

    def pattern_at(self, index: int) -> str:
        """A rename or link to the outside is named after its source, since that name may be anything."""
        op = self._ops[index]
        return self._pattern_of(op.source if op.leads_outside else op.path)

    def __getitem__(self, index: int) -> Point:
        if not (isinstance(index, int) and 0 <= index < len(self._numbers) and self._numbers[index]):
            raise KeyError(index)
        number = self._numbers[index]
        return Point(self._ops[index].kind, self.pattern_at(index), number, number)

    def __iter__(self) -> Iterator[int]:
        return itertools.compress(itertools.count(), self._numbers)

    def __len__(self) -> int:
        return len(self._numbers) - self._numbers.count(0)


def _paths_of(op: Op) -> tuple[str, ...]:
    return (op.path, op.source) if op.kind in TWO_NAMES else (op.path,)


def _names_used_by(ops: Sequence[Op]) -> list[str]:
    """Returns each name inside the watched directories once, in the order of its first use."""
    distinct_ops = {(op.kind, op.path, op.source): op for op in ops if op.kind in FILE_KINDS}
    paths = dict.fromkeys(path for op in distinct_ops.values() for path in _paths_inside(op))
    return list(dict.fromkeys(name for path in paths for name in path.split("/")))


def _paths_inside(op: Op) -> tuple[str, ...]:
    if op.leads_outside:
        return (op.source,)
    return (op.path,) if op.flags & Flag.FROM_OUTSIDE else _paths_of(op)


def _counterparts(name: str, position: int, temporary_by_run: list[list[str]]) -> list[str]:
    """Finds the name that plays the same role in each run. It appears at about the same time, and looks most alike."""
    counterparts = []
    for names in temporary_by_run:
        same_time_or_later = names[position : position + _COUNTERPART_DISTANCE + 1]
        earlier = names[max(0, position - _COUNTERPART_DISTANCE) : position]
        if nearby := same_time_or_later + earlier:
            counterparts.append(max(nearby, key=lambda other: _likeness(name, other)))
    return counterparts


def _likeness(name: str, other: str) -> int:
    prefix, suffix = _shared_ends([name, other])
    return len(prefix) + len(suffix)


def _shared_ends(names: list[str]) -> tuple[str, str]:
    """Returns the prefix and the suffix that these names share by design, and so will share with the next one.

    Pids, clocks and random words agree in some characters by chance. So the prefix does not end inside a hexadecimal
    word, a number or a time, and the suffix does not start inside a word.
    """
    prefix = os.path.commonprefix(names)
    suffix = os.path.commonprefix([name[len(prefix) :][::-1] for name in names])[::-1]
    hex_word_goes_on = re.match(r"[0-9a-f]+(?![0-9A-Za-z])", names[0][len(prefix) :])
    last_hex_word = re.search(r"(?<![0-9A-Za-z])[0-9a-f]+$", prefix)
    if last_hex_word and hex_word_goes_on:
        prefix = prefix[: last_hex_word.start()]
    prefix = re.sub(r"[0-9][0-9T:._-]*$", "", prefix)
    suffix = re.sub(r"^[0-9A-Za-z]+", "", suffix)
    return prefix, suffix


def _common_pattern(names: list[str], stable: set[str]) -> str:
    """Returns a pattern for these temporary names. If `*` would match a stable name too, it tries `?` for each byte."""
    prefix, suffix = _shared_ends(names)
    pattern = f"{escape(prefix)}*{escape(suffix)}"
    middle_lengths = {len(os.fsencode(name)) - len(os.fsencode(prefix + suffix)) for name in names}
    if len(middle_lengths) == 1 and any(matches(pattern, name) for name in stable):
        return pattern.replace("*", "?" * middle_lengths.pop())
    return pattern

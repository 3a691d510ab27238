"""Where a fault strikes. The plan stage makes rules, and the execute stage hands them to an interposer.

A rule is a fault and a place, written `FAULT@OP:PATH#N` or `FAULT@PHASE`. It prints as the text that parses to it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.fault import Fault
from chaoskit.core.op import FILE_KINDS, LOOKS, TWO_NAMES, Kind, Op
from chaoskit.core.pattern import matches

EVERY = 2**63  # As the `last` of a point, this means that there is no last.
MAX_PATTERN_BYTES = 4000
_KINDS = {str(kind): kind for kind in sorted(FILE_KINDS)}
_POINT = re.compile(
    r"""
    (?P<op> [^:]* ) : (?P<path> [^#\x00-\x1f]+ )
    ( \# (
        0* (?P<first> [1-9][0-9]{0,15} ) ( (?P<onwards> \+ ) | - (?P<last> [0-9]{1,16} ) )?  # This is N, N+ or N-M.
        | (?P<percent> [0-9]{1,3} ( \.[0-9]{1,4} )? ) %
    ) )?
    """,
    re.VERBOSE,
)
_LEADING_DOT_SLASHES = re.compile(r"^(\./)+")
# `kill@save:after` is another way to write `kill:after@save`. It may follow a phase, or a point that has a count.
_TRAILING_AFTER = re.compile(r"(?P<place>[^:]+|.*#[-0-9.+%]+):after")
_FORMS = "Write FAULT@PHASE or FAULT@OP:PATH#N, as in 'enospc@write:app.db#3'."


def _kinds_named(text: str) -> list[Kind]:
    """Takes one operation's name, or several that are joined by `|`."""
    names = text.split("|")
    if unknown := [name for name in names if name not in _KINDS]:
        raise unknown_name("operation", unknown[0], _KINDS)
    return [_KINDS[name] for name in dict.fromkeys(names)]


def _can_end_a_rule(pattern: str) -> bool:
    """Says whether a rule that ends with this path, and has no count, parses back as it was.

    Parsing strips white space from the end of a rule, and reads `write:after` as a phase with a trailing `:after`.
    """
    return pattern == pattern.rstrip() and pattern != "after"


@dataclass(frozen=True)
class Phase:
    """A name for the first `op` on a path that matches `path`, once the phase named `after` is past.

    If any of several operations will do, name them all, as in "fsync|fdatasync" or ("fsync", "fdatasync").
    """

    name: str
    op: str | Sequence[str]
    path: str
    after: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.-]+", self.name):
            raise UsageError(f"a phase's name has letters, digits, '.', '_' and '-' only, unlike {self.name!r}.")
        if not isinstance(self.op, str):
            object.__setattr__(self, "op", "|".join(self.op))
        if _point_of(self).pattern != self.path:
            raise UsageError(f"write the path of the phase {self.name} without './'.")


@dataclass(frozen=True)
class Point:
    """Selects fault points: the `first` to the `last` operation of its kinds on the paths that match `pattern`.

    They are counted from 1. A planned trial selects exactly one, and a rule that a user writes may select many.
    """

    kind: Kind
    pattern: str
    first: int = 1
    last: int = EVERY
    percent: float = 100.0  # This is the chance that each of them is struck.
    other_kinds: tuple[Kind, ...] = ()  # These are counted together with `kind`.

    @staticmethod
    def parse(text: str) -> "Point":
        parts = _POINT.fullmatch(text)
        if not parts or len(parts["path"].encode(errors="replace")) > MAX_PATTERN_BYTES:
            raise UsageError(f"malformed point {text[:200]!r}. {_FORMS} N counts from 1.")
        pattern = _LEADING_DOT_SLASHES.sub("", parts["path"]) or "."
        if pattern.startswith("../"):
            raise UsageError(f"the path in {text!r} must be relative to the data directory, or absolute.")
        first = int(parts["first"] or 1)
        if parts["last"]:
            last = int(parts["last"])
        elif parts["first"] and not parts["onwards"]:
            last = first
        else:
            last = EVERY
        percent = float(parts["percent"] or 100)
        if last < first or not 0 < percent <= 100:
            raise UsageError(f"{text!r} selects no operation. Write #N, #N-M with M at least N, #N+, or up to #100%.")
        kind, *other_kinds = _kinds_named(parts["op"])
        return Point(kind, pattern, first, last, percent, tuple(other_kinds))

    def __str__(self) -> str:
        if not self.prints_count:
            count = ""
        elif self.percent < 100:
            count = f"#{self.percent:.7g}%"
        elif self.last == EVERY:
            count = f"#{self.first}+"
        elif self.last > self.first:
            count = f"#{self.first}-{self.last}"
        else:
            count = f"#{self.first}"
        return f"{self.operations}:{self.pattern}{count}"

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return self.kind, *self.other_kinds

    @property
    def operations(self) -> str:
        return "|".join(map(str, self.kinds))

    @property
    def prints_count(self) -> bool:
        """A point that takes every operation needs no count, unless its path would then be misread."""
        takes_every_one = (self.first, self.last, self.percent) == (1, EVERY, 100)
        return not (takes_every_one and _can_end_a_rule(self.pattern))

    @property
    def only_looks(self) -> bool:
        return LOOKS.issuperset(self.kinds)

    def counts(self, op: Op) -> bool:
        """Says whether this is one of the operations that `first` and `last` count. Either name of a rename will do."""
        if (op.kind is not self.kind and op.kind not in self.other_kinds) or not op.is_point:
            return False
        return matches(self.pattern, op.path) or (op.kind in TWO_NAMES and matches(self.pattern, op.source))


def _point_of(phase: Phase) -> Point:
    return Point.parse(f"{phase.op}:{phase.path}#1")


def phase_steps(name: str, phases: Sequence[Phase]) -> tuple[Point, ...]:
    """Returns the points that a run passes in turn to reach the phase: those that it comes after, and then its own."""
    by_name = {phase.name: phase for phase in phases}
    steps: list[Point] = []
    wanted: str | None = name
    while wanted is not None:
        if wanted not in by_name:
            raise unknown_name("phase", wanted, by_name)
        if len(steps) == len(by_name):
            raise UsageError(f"the phase {wanted!r} comes after itself.")
        phase = by_name[wanted]
        steps.insert(0, _point_of(phase))
        wanted = phase.after
    return tuple(steps)


def locate(steps: Sequence[Point], ops: Sequence[Op], start: int = 0) -> int | None:
    """Returns the index of the first operation that a rule with these steps would strike, if armed at `start`."""
    steps_passed = 0
    counted = 0
    for index, op in enumerate(ops[start:], start):
        step = steps[steps_passed]
        if step.counts(op):
            counted += 1
        if counted == step.first:
            steps_passed += 1
            counted = 0
            if steps_passed == len(steps):
                return index
    return None


@dataclass(frozen=True)
class Rule:
    """The fault strikes at the last step, once the earlier ones have been passed in order."""

    fault: Fault
    steps: tuple[Point, ...]
    phase: str | None = None  # If the steps are those of a phase, the rule prints with this name.

    @staticmethod
    def parse(text: str, phases: Sequence[Phase] = ()) -> "Rule":
        fault_text, _, place = text.strip().partition("@")
        if not (fault_text and place):
            raise UsageError(f"malformed id {text[:200]!r}. {_FORMS}")
        if trailing := _TRAILING_AFTER.fullmatch(place):
            fault_text += ":after"
            place = trailing["place"]
        fault = Fault.parse(fault_text)
        if ":" in place:
            rule = Rule(fault, (Point.parse(place),))
        elif phases:
            rule = Rule(fault, phase_steps(place, phases), phase=place)
        else:
            raise UsageError(f"{text!r} names no operation, and this program has no phases. Write FAULT@OP:PATH#N.")
        if not any(map(fault.can_strike, rule.point.kinds)):
            raise UsageError(
                f"{fault} can't apply to {rule.phase or 'that point'}, which is a {rule.point.operations}."
            )
        return rule

    @property
    def point(self) -> Point:
        """The point at which the fault strikes."""
        return self.steps[-1]

    @property
    def looks(self) -> frozenset[Kind]:
        """The rule needs these kinds of operation, which are not recorded unless they are asked for."""
        counted = LOOKS.intersection(kind for step in self.steps for kind in step.kinds)
        return self.fault.looks | counted | ({Kind.OPEN} if Kind.CLOSE in counted else set())

    def __str__(self) -> str:
        return f"{self.fault}@{self.phase or self.point}"

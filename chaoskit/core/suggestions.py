"""Proposes phases for a store's checkpoint from a recording of it, as the lines that declare them in a `Target`.

This stands beside the pipeline: it needs only the record stage, and its result is printed for a person to edit.
"""

import itertools
import re
from collections.abc import Container, Sequence

from chaoskit.core.naming import Naming
from chaoskit.core.op import LOOKS, Kind, Op, last_name
from chaoskit.core.rule import Phase, locate, phase_steps

_ESCAPE_OR_NUMBER = re.compile(r"%[0-9A-F]{2}|(?P<number>[0-9*]+)")


def suggest_phases(ops: Sequence[Op], naming: Naming) -> list[Phase]:
    """Returns a phase for each stretch of operations that have the same kind and the same pattern."""
    phases: list[Phase] = []
    for index, op in enumerate(ops):
        if not _can_start_a_phase(op):
            continue
        kind = str(op.kind)
        pattern = _without_numbers(naming.pattern(op.path))
        if phases and (phases[-1].op, phases[-1].path) == (kind, pattern):
            continue
        name = _unused_name(kind, pattern, {phase.name for phase in phases})
        # A phase means the first operation that matches. If that is an earlier one, it must come after another phase.
        for after in (None, *(phase.name for phase in reversed(phases))):
            phase = Phase(name, kind, pattern, after)
            if locate(phase_steps(name, [*phases, phase]), ops) == index:
                phases.append(phase)
                break
    return phases


def declaration(phases: Sequence[Phase]) -> str:
    """Returns the Python source that declares these phases."""
    lines = ["phases = ["]
    for phase in phases:
        after = f", after={phase.after!r}" if phase.after else ""
        lines.append(f"    Phase({phase.name!r}, {phase.op!r}, {phase.path!r}{after}),")
    return "\n".join([*lines, "]"])


def _can_start_a_phase(op: Op) -> bool:
    """It must be a successful call that changes or syncs something inside the directory."""
    is_call = op.is_point and op.kind is not Kind.STORE
    return is_call and op.kind not in LOOKS and not op.error and not op.path.startswith("/")


def _without_numbers(pattern: str) -> str:
    """Turns numbers into wildcards, since they tend to count up. The digits of a `%XX` escape are no number."""
    return _ESCAPE_OR_NUMBER.sub(lambda found: "*" if found["number"] else found[0], pattern)


def _unused_name(kind: str, pattern: str, taken: Container[str]) -> str:
    """Returns a name such as `rename-current`, or `rename-current-2` if that is taken."""
    words = re.findall(r"[a-z]+", last_name(pattern).lower())
    if not words:
        words = ["file" if "*" in pattern else "directory"]
    plain = "-".join([kind, *words])
    numbered = (f"{plain}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([plain], numbered) if name not in taken)

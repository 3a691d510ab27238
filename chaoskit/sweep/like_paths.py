"""Spares a search of crash states along an error's path if another error has led to the very same calls.

ENOSPC and EIO at one point usually do. The later trial then judges only the states that have failed in the earlier one.
So each has the same findings, whichever of the two came first. The bytes that are written must agree too, unless
they differ even between clean runs.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from chaoskit.core.errors import Violation
from chaoskit.core.naming import Naming
from chaoskit.core.op import CHANGES_CONTENT, FILE_KINDS, Flag
from chaoskit.core.result import Coverage, Step
from chaoskit.core.rule import Point
from chaoskit.core.schedule import Schedule
from chaoskit.core.timeline import steps_of
from chaoskit.crash import stored
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.search import CrashSearch
from chaoskit.sweep.search_result import SearchResult
from chaoskit.sweep.verify import VerifiedRun

_MAX_COMPARED_BYTES = 64 << 20


class _Searched(NamedTuple):
    result: SearchResult
    faulted_steps: list[Step]  # These name the errors. A like run borrows the timeline, with its own in their place.


class LikePaths:
    """All the trials of a sweep share one of these."""

    def __init__(self, clean_runs: Sequence[VerifiedRun] = ()) -> None:
        is_small = all(sum(op.data_bytes for op in run.trace.ops) <= _MAX_COMPARED_BYTES for run in clean_runs)
        self._compares_data = is_small and len(set(map(_data_of, clean_runs))) == 1
        self._by_shape: dict[bytes, _Searched] = {}

    def result_for(self, run: VerifiedRun, search: CrashSearch, search_it: Callable[[], SearchResult]) -> SearchResult:
        shape = _shape_of(run, search.naming) + (_data_of(run) if self._compares_data else b"")
        if (earlier := self._by_shape.get(shape)) and (repeated := _repeated(earlier, run, search.judge)):
            return repeated
        result = search_it()
        if not result.inconclusive_reason and not result.is_cut_short:
            self._by_shape[shape] = _Searched(result, _faulted_steps(run) if result.findings else [])
        return result


def _shape_of(run: VerifiedRun, naming: Naming) -> bytes:
    """Digests all of a run but the bytes that it writes to files, its temporary names and the numbers of its errors."""
    history = run.history
    digest = hashlib.sha256(repr((history.output, history.exit_status, history.acknowledged_at)).encode())
    for op in run.trace.ops:
        names = (naming.pattern(op.path), naming.pattern(op.source)) if op.kind in FILE_KINDS else ()
        place = (op.offset, op.length, op.data_bytes) if op.kind in CHANGES_CONTENT else ()
        digest.update(repr((op.kind, names, place, op.flags, bool(op.error), len(op.concurrent))).encode())
    return digest.digest()


def _data_of(run: VerifiedRun) -> bytes:
    digest = hashlib.sha256()
    for op in run.trace.ops:
        if op.kind in CHANGES_CONTENT:
            digest.update(op.data)
    return digest.digest()


def _faulted_steps(run: VerifiedRun) -> list[Step]:
    ops = run.trace.ops
    return list(steps_of(ops, {}, {index for index, op in enumerate(ops) if op.flags & Flag.FAULTED}).values())


def _repeated(earlier: _Searched, run: VerifiedRun, judge: Judge) -> SearchResult | None:
    """Gives None if a state that has failed in the earlier run does not in this one, since they differ after all."""
    findings = []
    own_steps = _faulted_steps(run) if earlier.faulted_steps else []
    notes = {old: new.note for old, new in zip(earlier.faulted_steps, own_steps, strict=True)}
    for finding in earlier.result.findings:
        outcome = judge.judge(run.crash_state(stored.rebuild(run.trace, finding.crashes[0])))
        if not isinstance(outcome, Violation) or outcome.kind != finding.kind:
            return None
        steps = [replace(step, note=notes.get(step, step.note)) for step in finding.timeline]
        findings.append(replace(finding, timeline=steps, states=1))
    return SearchResult(findings, coverage=Coverage(len(findings), earlier.result.coverage.complete))


def with_like_trials_apart(schedules: Sequence[Schedule], gap: int) -> list[Schedule]:
    """Moves each further fault at a point back by `gap` places, so that the search of the first is over by then."""
    earlier = Counter[Point | None]()
    places = {}
    for place, schedule in enumerate(schedules):
        point = schedule.rule.point if schedule.rules else None
        places[schedule] = place + gap * earlier[point]
        earlier[point] += 1 if point else 0
    return sorted(schedules, key=places.__getitem__)

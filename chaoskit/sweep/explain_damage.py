"""The explain stage for damage at rest: says what has come of it, and for a violation which write was struck."""

from collections.abc import Callable

from chaoskit.core.errors import Violation
from chaoskit.core.fault import Corruption
from chaoskit.core.naming import Naming
from chaoskit.core.op import CHANGES_CONTENT
from chaoskit.core.result import Damaged, DamageResult, Finding
from chaoskit.core.schedule import Schedule
from chaoskit.core.timeline import timeline
from chaoskit.crash.corruption import DamagedFile
from chaoskit.crash.corruption_aim import family_of
from chaoskit.crash.moments import point_before
from chaoskit.oracle.protocol import Accepted, Outcome
from chaoskit.sweep.verdict import Attempt
from chaoskit.sweep.verify import VerifiedRun

_CRASHES = ("crash", "hang")
_TORN_TAIL = "taken-for-torn-tail"
_REFUSAL_HINT = "if a refusal is right here, have --verify exit 0 for one when $CHAOSKIT_FAULT begins with corrupt"


def attempt_at_damage(
    schedule: Schedule,
    run: VerifiedRun,
    naming: Naming,
    file: DamagedFile,
    outcome: Outcome,
    *,
    is_told_apart: bool = True,
    would_do_after: Callable[[int], bool] = lambda done: True,
) -> Attempt:
    """Unless they are `is_told_apart`, an outcome does not say whether the store has refused, so no cause is named.

    `would_do_after` says whether the damaged state keeps all that was promised once so many operations were done.
    """
    assert schedule.damage
    if not isinstance(outcome, Violation):
        result: DamageResult = "accepted"
        if is_told_apart and isinstance(outcome, Accepted):
            result = "detected" if outcome.is_refusal else "harmless"
        counted = Damaged(file.path, result) if isinstance(outcome, Accepted) else None
        died_of = outcome.death.signal if isinstance(outcome, Accepted) and outcome.death else ""
        return Attempt(schedule=schedule, fired=True, outcome=outcome, damaged=counted, died_of=died_of)
    ops = run.trace.ops
    write = None if file.writer is None else point_before(ops, file.writer)
    point = naming.points(ops).get(write) if write is not None else None
    cause = _cause_of(run, file, outcome, would_do_after) if is_told_apart else ""
    origin = f"{point} has written there" if point else "that is from before the run"
    if file.first_byte is None:
        origin = f"{point} has changed it last" if point else "it is from before the run"
    is_cut = schedule.damage.corruption is Corruption.CUT
    hint = _hint_for(cause, is_cut=is_cut) if is_told_apart else _REFUSAL_HINT
    finding = Finding(
        kind=outcome.kind,
        cause=cause,
        group_key=f"{family_of(naming.pattern(file.path))} {outcome.kind} {'cut' if is_cut else 'changed'}",
        detail=f"{file.description}; {origin}\n{outcome.detail}",
        timeline=timeline(
            ops, {write: "damaged later"} if point and write is not None else {}, [(len(ops), file.description)]
        ),
        hint=hint,
        blamed=str(point or ""),
    )
    result = "crashed" if outcome.kind in _CRASHES else "served" if is_told_apart else "rejected"
    return Attempt(schedule=schedule, fired=True, outcome=finding, damaged=Damaged(file.path, result))


def _cause_of(run: VerifiedRun, file: DamagedFile, violation: Violation, would_do_after: Callable[[int], bool]) -> str:
    if violation.kind in _CRASHES:
        return ""
    start = _start_of_damaged_tail(run, file) if violation.kind == "lost-write" else None
    return _TORN_TAIL if start is not None and would_do_after(start) else "damage-undetected"


def _start_of_damaged_tail(run: VerifiedRun, file: DamagedFile) -> int | None:
    """Gives the first write of the file's last commit, if only that commit is damaged and it follows earlier data."""
    if file.writer is None or file.first_byte is None:
        return None
    ops, node = run.trace.ops, run.trace.ops[file.writer].node
    writes = [index for index, op in enumerate(ops) if op.node == node and op.kind in CHANGES_CONTENT and op.data_bytes]
    previous_ack = max((position for position in run.history.acknowledged_at if position < writes[-1]), default=-1)
    commit = [index for index in writes if index > previous_ack]
    is_in_the_tail = file.writer in commit and 0 < min(ops[index].offset for index in commit) <= file.first_byte
    return commit[0] if is_in_the_tail else None


def _hint_for(cause: str, *, is_cut: bool) -> str:
    if not cause:
        return ""
    if cause == _TORN_TAIL:
        return "record elsewhere how far the file is synced; many logs accept this limit instead"
    if is_cut:
        return "record elsewhere that this file exists and how long it is, and refuse a store that has less"
    return "check these bytes against a checksum, and refuse the whole store if that fails"

"""The explain stage for damage at rest: says what has come of it, and for a violation which write was struck."""

from chaoskit.core.errors import Violation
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
_HINTS = {
    "damage-undetected": "cover these bytes, and the file's length, with a checksum, and refuse the file if that fails",
    "taken-for-torn-tail": "record elsewhere how far the file is synced, or accept this limit with --allow",
}


def attempt_at_damage(
    schedule: Schedule,
    run: VerifiedRun,
    naming: Naming,
    file: DamagedFile,
    outcome: Outcome,
    *,
    is_told_apart: bool = True,
    hint: str = "",
) -> Attempt:
    """Unless they are `is_told_apart`, an outcome does not say whether the store has refused, so no cause is named."""
    if not isinstance(outcome, Violation):
        result: DamageResult = "accepted"
        if is_told_apart and isinstance(outcome, Accepted):
            result = "detected" if outcome.is_refusal else "harmless"
        counted = Damaged(file.path, result) if isinstance(outcome, Accepted) else None
        return Attempt(schedule=schedule, fired=True, outcome=outcome, damaged=counted)
    ops = run.trace.ops
    write = None if file.writer is None else point_before(ops, file.writer)
    point = naming.points(ops).get(write) if write is not None else None
    cause = _cause_of(run, file, outcome) if is_told_apart else ""
    origin = f"{point} has written there" if point else "that is from before the run"
    finding = Finding(
        kind=outcome.kind,
        cause=cause,
        group_key=family_of(naming.pattern(file.path)),
        detail=f"{file.description}; {origin}\n{outcome.detail}",
        timeline=timeline(
            ops, {write: "damaged later"} if point and write is not None else {}, [(len(ops), file.description)]
        ),
        hint=_HINTS.get(cause, hint),
        blamed=str(point or ""),
    )
    result = "crashed" if outcome.kind in _CRASHES else "served" if is_told_apart else "rejected"
    return Attempt(schedule=schedule, fired=True, outcome=finding, damaged=Damaged(file.path, result))


def _cause_of(run: VerifiedRun, file: DamagedFile, violation: Violation) -> str:
    if violation.kind in _CRASHES:
        return ""
    return (
        "taken-for-torn-tail" if violation.kind == "lost-write" and _is_in_the_tail(run, file) else "damage-undetected"
    )


def _is_in_the_tail(run: VerifiedRun, file: DamagedFile) -> bool:
    """Says whether only the file's last commit is damaged, and that began where earlier ones had ended."""
    if file.writer is None or file.first_byte is None:
        return False
    ops, node = run.trace.ops, run.trace.ops[file.writer].node
    writes = [index for index, op in enumerate(ops) if op.node == node and op.kind in CHANGES_CONTENT and op.data_bytes]
    previous_ack = max((position for position in run.history.acknowledged_at if position < writes[-1]), default=-1)
    commit_starts_at = min(ops[index].offset for index in writes if index > previous_ack)
    return file.writer > previous_ack and 0 < commit_starts_at <= file.first_byte

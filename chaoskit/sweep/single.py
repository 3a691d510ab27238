"""`trace` and `inject`: runs that are shown and not judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from chaoskit.core.errors import UsageError
from chaoskit.core.naming import Naming
from chaoskit.core.op import Op
from chaoskit.core.request import CheckRequest, RunRequest
from chaoskit.core.result import Step
from chaoskit.core.rule import Rule
from chaoskit.core.timeline import timeline
from chaoskit.interpose.process_tree import Firing
from chaoskit.sweep.check import record_clean_runs
from chaoskit.sweep.matrix import survey
from chaoskit.sweep.program import Hold, Recording
from chaoskit.sweep.subject import Subject
from chaoskit.sweep.target import with_source
from chaoskit.sweep.trial import ending_of
from chaoskit.system import disk
from chaoskit.system.scratch import Scratch

_FOREVER_S = 365 * 24 * 3600.0


def trace(request: CheckRequest) -> tuple[list[Op], Naming, range]:
    """The operations, their names, and which of them to show."""
    with Scratch() as scratch:
        clean = record_clean_runs(Subject(request, scratch), [])
    return clean[0].ops, Naming([trace.ops for trace in clean]), range(len(clean[0].ops))


def trace_target(name: str, interposer: str) -> tuple[list[Op], Naming, range]:
    found = survey(with_source(RunRequest(target=name, interposer=interposer)))
    return found.runs[0], found.naming, found.phases_span


@dataclass(frozen=True)
class Injection:
    status: int | None
    timed_out: bool
    unfired: list[Rule]
    timeline: list[Step]


def inject(
    request: CheckRequest, rules: Sequence[Rule], wal: str | None, hold: Hold, keep: Path, *, records: bool
) -> Injection:
    if crashing := [rule for rule in rules if rule.fault.on_disk]:
        raise UsageError(f"{crashing[0].fault} leaves many states, not one. Use `check`, and then `repro` on its id.")
    with Scratch() as scratch:
        subject = Subject(request, scratch)
        reads = any(rule.needs_reads for rule in rules)
        with subject.prepare(subject.slots[0], "shared", reads=reads, records=records) as recording:
            firings = [(rule, recording.arm(rule, request.seed)) for rule in rules]
            recording.family.start()
            timed_out = not _attend(recording, firings, wal, hold, request.timeout_s or _FOREVER_S)
            recording.family.kill()
            trace = recording.trace()
        disk.copy(recording.directory, keep)
        subject.refuse_changes_at_home(trace, "Faults were injected in the scratch directory only.")
        unfired = [rule for rule, firing in firings if not firing.count]
        return Injection(
            recording.family.status, timed_out, unfired, timeline(trace.ops, {}, ending_of(trace) * records)
        )


def _attend(
    recording: Recording, firings: list[tuple[Rule, Firing]], wal: str | None, hold: Hold, timeout_s: float
) -> bool:
    """Completes each fault that holds the program, until it ends. False if the time runs out."""
    family, handled = recording.family, dict.fromkeys(range(len(firings)), 0)

    def due() -> list[int]:
        return [at for at, (_, firing) in enumerate(firings) if firing.pauses and firing.count > handled[at]]

    while family.wait(lambda: due() or family.status is not None, timeout_s) and due():
        for at in due():
            rule, firing = firings[at]
            handled[at] = firing.count
            if rule.fault.name != "pause":
                recording.strike_held(
                    rule.fault, "**" if rule.fault.name == "stale-lock" else wal or rule.point.pattern
                )
            if rule.fault.name != "unlink-wal":
                recording.attend(firing, hold)
        family.release()
    return family.ended or family.status is not None

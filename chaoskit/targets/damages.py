"""The trials of `corrupt` in a `run`. Many share one run of the script, and each damages a copy of what that leaves."""

from collections.abc import Callable, Hashable
from pathlib import Path

from chaoskit.core.content import Content
from chaoskit.core.fault import Fault
from chaoskit.core.naming import Naming
from chaoskit.core.schedule import Schedule
from chaoskit.crash.corruption import damaged
from chaoskit.crash.corruption_aim import CorruptionAim
from chaoskit.crash.extents import Extents
from chaoskit.oracle.protocol import ACCEPTED, REFUSED, Outcome
from chaoskit.sweep.explain_damage import attempt_at_damage
from chaoskit.sweep.verdict import Attempt
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.system import disk
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.objections import OBJECTIONS, as_objection


def plan_damages(
    run: VerifiedRun, faults: list[Fault], naming: Naming, block_bytes: int
) -> dict[Schedule, Hashable | None]:
    """Each schedule in the floor has its class. Every file counts, whether or not recovery is known to read it."""
    spans = {path: [(0, file.size)] for path, file in run.trace.final.files().items() if isinstance(file, Content)}
    aimed = CorruptionAim(run.trace, faults, naming.pattern, block_bytes).at(spans)
    return {Schedule(damage=damage): each.floor_class for damage, each in aimed.items()}


def try_damages(case_run: CaseRun, read_back: Callable[[Path], bool]) -> None:
    run, config = case_run.verified_run(), case_run.config
    extents, naming = Extents(run.trace), Naming([], config.temporary_names)
    directory = case_run.new_directory()
    for schedule in case_run.schedules:
        assert schedule.damage
        if config.budget().is_spent:
            case_run.untried.add(schedule)
            continue
        file = damaged(run.trace, extents, schedule.damage, config.request.block_bytes)
        if not file:
            case_run.attempts[schedule] = Attempt(schedule=schedule, fired=False)
            continue
        disk.remove_with_copies(directory)
        disk.build(file.tree, directory)
        case_run.keep(directory)
        case_run.attempts[schedule] = attempt_at_damage(schedule, run, naming, file, _outcome_in(directory, read_back))


def _outcome_in(directory: Path, read_back: Callable[[Path], bool]) -> Outcome:
    try:
        return ACCEPTED if read_back(directory) else REFUSED
    except OBJECTIONS as objection:
        return as_objection(objection)

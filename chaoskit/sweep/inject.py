"""`chaoskit inject`: the execute stage alone. It makes one run with the user's rules, and judges nothing."""

from collections.abc import Sequence
from pathlib import Path

from chaoskit.core import damage
from chaoskit.core.errors import Inconclusive, UsageError
from chaoskit.core.fault import Need
from chaoskit.core.request import CheckRequest
from chaoskit.core.run import Run
from chaoskit.core.schedule import Schedule
from chaoskit.core.trace import Trace
from chaoskit.crash.corruption import damaged
from chaoskit.crash.extents import Extents
from chaoskit.interpose.interposers import refusals_of
from chaoskit.sweep.restarts import Say, on_system
from chaoskit.system.command import CommandSystem
from chaoskit.system.server import scratch_for
from chaoskit.workload.attended import AttendedWorkload

_REFUSALS = {
    Need.CRASH_STATES: "{fault} leaves many states, not one. Use `check`, and then `repro` on its id.",
    Need.FILES_AT_REST: "{fault} strikes no call, but a file before the program starts. " + damage.FORMS,
}


def inject(
    request: CheckRequest, schedules: Sequence[Schedule], workload: AttendedWorkload, keep: Path, say: Say
) -> Run:
    """Does the damage of all the schedules to the initial files, and then arms all their rules at once."""
    if any(each.scenario or each.in_recovery for each in schedules):
        raise UsageError("`inject` makes one run, with no recovery. Use `repro` for the id of such a trial.")
    armed = Schedule.of(*(rule for schedule in schedules for rule in schedule.rules))
    for rule in armed.rules:
        rule.fault.require(_REFUSALS | refusals_of(request.interposer))

    def run_and_keep(system: CommandSystem) -> Run:
        start = system.initial
        for each in (schedule.damage for schedule in schedules if schedule.damage):
            at_rest = Trace(start, [])
            file = damaged(at_rest, Extents(at_rest), each, request.block_bytes)
            if not file:
                raise Inconclusive(
                    f"{each} never fired: --copy and --setup leave no such byte, or it would not change."
                )
            say(f"{file.description}.")
            start = file.tree
        run = system.run(armed, start=start)
        system.keep_files(keep)
        return run

    with scratch_for(request) as scratch:
        return on_system(CommandSystem(request, scratch, workload), run_and_keep, say)

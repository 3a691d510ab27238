"""`chaoskit inject`: the execute stage alone. It makes one run with the user's rules, and judges nothing."""

from pathlib import Path

from chaoskit.core.fault import Need
from chaoskit.core.request import CheckRequest
from chaoskit.core.run import Run
from chaoskit.core.schedule import Schedule
from chaoskit.sweep.restarts import Say, on_system
from chaoskit.system.command import CommandSystem
from chaoskit.system.server import scratch_for
from chaoskit.workload.attended import AttendedWorkload

_REFUSALS = {Need.CRASH_STATES: "{fault} leaves many states, not one. Use `check`, and then `repro` on its id."}


def inject(request: CheckRequest, schedule: Schedule, workload: AttendedWorkload, keep: Path, say: Say) -> Run:
    for rule in schedule.rules:
        rule.fault.require(_REFUSALS)

    def run_and_keep(system: CommandSystem) -> Run:
        run = system.run(schedule)
        system.keep_files(keep)
        return run

    with scratch_for(request) as scratch:
        return on_system(CommandSystem(request, scratch, workload), run_and_keep, say)

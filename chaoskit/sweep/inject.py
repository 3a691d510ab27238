"""`chaoskit inject`: the execute stage alone. It makes one run with the user's rules, and judges nothing."""

from pathlib import Path

from chaoskit.core.fault import Need
from chaoskit.core.request import CheckRequest
from chaoskit.core.run import Run
from chaoskit.core.schedule import Schedule
from chaoskit.system.command import CommandSystem
from chaoskit.system.scratch import Scratch
from chaoskit.workload.attended import AttendedWorkload

_REFUSALS = {Need.CRASH_STATES: "{fault} leaves many states, not one. Use `check`, and then `repro` on its id."}


def inject(request: CheckRequest, schedule: Schedule, workload: AttendedWorkload, keep: Path) -> Run:
    for rule in schedule.rules:
        rule.fault.require(_REFUSALS)
    with Scratch() as scratch:
        system = CommandSystem(request, scratch, workload)
        run = system.run(schedule)
        system.keep_files(keep)
        system.require_user_files_unchanged(run.trace, "Faults were injected in the scratch directory only.")
    return run

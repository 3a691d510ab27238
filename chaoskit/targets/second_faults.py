"""Says which faults --depth 2 brings to a case's recoveries, and hands that to sweep/recovery_faults.py."""

from collections.abc import Callable, Sequence

from chaoskit.core.fault import DEFAULT_RUN_FAULTS
from chaoskit.core.history import History
from chaoskit.core.request import RunRequest
from chaoskit.core.run import State
from chaoskit.interpose.interposers import refusals_of
from chaoskit.oracle.scripted import ScriptedOracle
from chaoskit.sweep.chosen_faults import can_follow_another, choose
from chaoskit.sweep.judge import Judge
from chaoskit.sweep.recovery_faults import RecoveryFaults, replaying_of
from chaoskit.targets.case_run import CaseRun
from chaoskit.targets.loader import load_target
from chaoskit.targets.system import TargetSystem


def models_of(request: RunRequest) -> Sequence[str]:
    return [request.model] if request.model else load_target(request).models


def recovery_faults_of(case_run: CaseRun, system: TargetSystem) -> RecoveryFaults | None:
    """`repro` tries just the faults that its id names, whatever the depth is."""
    config, request = case_run.config, case_run.config.request
    case_run.replaying = replaying_of(
        case_run.schedules[0], config.crashes, lambda tree: case_run.keep(system.build(tree))
    )
    if not case_run.replaying and (request.depth == 1 or config.keep):
        return None
    faults = choose(request.faults or DEFAULT_RUN_FAULTS, refusals_of(request.interposer)).faults
    second_faults = list(filter(can_follow_another, faults))
    return RecoveryFaults(request, second_faults, models_of(request), config.temporary_names, 0, case_run.replaying)


def strike_recovery(case_run: CaseRun, new_system: Callable[[], TargetSystem]) -> None:
    """A fault whose effect is on the disk has its recoveries struck in the search of its crash states instead."""
    schedule = case_run.schedules[0]
    is_wanted = case_run.config.request.depth > 1 or schedule.in_recovery
    if not is_wanted or not schedule.rules or schedule.rule.fault.on_disk:
        return
    system = new_system()
    if faults := recovery_faults_of(case_run, system):
        # No trace shows what was done to the files from outside, so then all of them count as synced.
        past = None if schedule.rule.fault.tampering else case_run.verified_run()
        state = past.final_state() if past else State(case_run.left_by_latest(), History())
        case_run.add_search(schedule, faults.strike(Judge(system, ScriptedOracle()), state, past))

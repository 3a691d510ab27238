"""The plan stage of `run`: each fault at each phase and at the other operations, and then the scenarios."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Mapping, Sequence

from msgspec.structs import replace

from chaoskit.core import damage
from chaoskit.core.errors import UsageError, unknown_name
from chaoskit.core.fault import ALL, DEFAULT_RUN_FAULTS, Action, Fault, Need
from chaoskit.core.history import BEFORE_THE_RUN
from chaoskit.core.naming import Naming
from chaoskit.core.op import LOOKS, Op
from chaoskit.core.request import RunRequest
from chaoskit.core.rule import Rule, locate, phase_steps
from chaoskit.core.schedule import Scenario, ScenarioKind, Schedule, fault_name_in
from chaoskit.crash.aim import Aim
from chaoskit.crash.moments import moments_of
from chaoskit.interpose.interposers import refusals_of
from chaoskit.sweep.chosen_faults import can_follow_another, choose
from chaoskit.sweep.floor import Ranking
from chaoskit.sweep.plan import NO_POINT, Plan, faults_at
from chaoskit.sweep.verify import VerifiedRun
from chaoskit.targets import rounds
from chaoskit.targets.catalogue import catalogue, descriptions
from chaoskit.targets.damages import plan_damages
from chaoskit.targets.loader import load_target
from chaoskit.targets.scripts import list_own_scripts
from chaoskit.targets.survey import Survey
from chaoskit.targets.target import Target

_EVERY_MUTANT = "mutants"
_EVERY_OWN_SCRIPT = "cases"
_AT_NO_PHASE = "it strikes files at rest, and no phase."


def parse_trial_id(request: RunRequest, trial_id: str) -> Schedule:
    """Refuses an id that no `run` of this target could have printed."""
    target = load_target(request)
    if Scenario.kind_of(trial_id):
        schedule = _scenario_named(request, trial_id, list_own_scripts(request))
    else:
        schedule = Schedule.parse(trial_id, target.phases)
        if not schedule.damage:
            _require_one_script(schedule)
    name = schedule.first_fault.name if schedule.first_fault else str(schedule)
    if reason := catalogue().lacks(target, name):
        raise UsageError(f"{name} does not apply: {reason}.")
    return schedule


def _require_one_script(schedule: Schedule) -> None:
    rules, second = schedule.rules, schedule.in_recovery
    is_error_then_power_cut = len(rules) == 2 and schedule.ends_in_a_power_cut and not rules[0].fault.pauses
    if not (len(rules) == 1 or (is_error_then_power_cut and not second)) or (
        second and not can_follow_another(second.fault)
    ):
        raise UsageError(
            "in `run` a fault is followed by a power loss, or by a fault in the recovery. For more, use `inject`."
        )
    _require_script_for(rules[0])


def optional_faults_for(target: type[Target], mutant: str) -> list[str]:
    """Names the fault that catches the mutant, if that is none of the default ones."""
    name = fault_name_in(catalogue().likely_catch(target, mutant))
    return [name] if name and name not in DEFAULT_RUN_FAULTS else []


def _require_script_for(rule: Rule) -> None:
    rule.fault.require({Need.FILES_AT_REST: damage.STRIKES_NO_CALL})
    if rule.fault.action in (Action.PAUSE_PROCESS, Action.DELAY):
        raise UsageError(f"no case uses {rule.fault}. Use it with `inject`.")
    if rule.fault.pauses and not rule.phase:
        raise UsageError(f"{rule.fault} is tried at phases only. `chaoskit list phases` names them.")


def _scenario_named(request: RunRequest, name: str, own_scripts: Sequence[Schedule]) -> Schedule:
    """Takes a scenario's id, or the part of it after the colon."""
    if Scenario.kind_of(name) is ScenarioKind.MUTANT:
        schedule = Schedule.parse(name)
        assert schedule.scenario
        load_target(replace(request, mutant=schedule.scenario.name))
        return schedule
    if Scenario.kind_of(name) is ScenarioKind.ROUND:
        rounds.seed_of(Schedule.parse(name))
        return Schedule.parse(name)
    if name in rounds.NAMES:
        raise UsageError(f"name one round, such as {rounds.needed_rounds(request)[0]}.")
    scenarios = (*map(Schedule.parse, descriptions().SCENARIOS), *own_scripts)
    known = {each.scenario.name: each for each in scenarios if each.scenario}
    for short_name, schedule in known.items():
        if name in (short_name, str(schedule)):
            return schedule
    raise unknown_name("scenario", name, [*known, rounds.NAMES[0], _EVERY_MUTANT])


def _acks_in_the_ledger(
    ops: Sequence[Op], acknowledged_at: Sequence[int], indexes: Mapping[Schedule, int]
) -> dict[Schedule, range]:
    """A script holds the store to every promise so far. One whose store goes on after the fault has them all."""
    checked = {}
    for schedule, index in indexes.items():
        fault = schedule.rule.fault
        end = moments_of(ops, index)[-1].done if fault.cuts_power or fault.action is Action.KILL_AFTER else index
        goes_on = fault.pauses and Need.OWN_PROCESS not in fault.needs
        checked[schedule] = range(len(acknowledged_at) if goes_on else bisect_left(acknowledged_at, end))
    return checked


class Matrix:
    """The faults, phases and scenarios that a request selects. A wrong name raises UsageError before anything runs."""

    def __init__(self, request: RunRequest) -> None:
        self.order: list[Schedule] = []  # `plan` puts its schedules here, in the order in which to try them.
        self._request = request
        self._target = load_target(request)
        phase_names = [phase.name for phase in self._target.phases]
        if unknown := [name for name in request.phases if name not in phase_names]:
            raise unknown_name("phase", unknown[0], phase_names)

        chooses_cells = bool((request.faults and ALL not in request.faults) or request.phases)
        chooses_nothing = not chooses_cells and not request.scenarios
        defaults = [*DEFAULT_RUN_FAULTS, *(optional_faults_for(self._target, request.mutant) if request.mutant else ())]
        fault_names = request.faults or (defaults if chooses_cells or chooses_nothing else ())
        scenario_names = descriptions().SCENARIOS if chooses_nothing else request.scenarios
        self._faults, self._refused = choose(fault_names, refusals_of(request.interposer))
        single_names = [
            name for name in scenario_names if name not in (_EVERY_MUTANT, _EVERY_OWN_SCRIPT, *rounds.NAMES)
        ]
        own_scripts = list_own_scripts(request)
        self._scenarios = [_scenario_named(request, name, own_scripts) for name in single_names]
        if _EVERY_OWN_SCRIPT in request.scenarios and not request.cases:
            raise UsageError("name the files of your case scripts with --cases.")
        if _EVERY_OWN_SCRIPT in request.scenarios or not request.scenarios:
            self._scenarios += own_scripts
        self.explores = chooses_nothing or any(name in request.scenarios for name in rounds.NAMES)
        if self.explores and rounds.faults_in_rounds(request):
            self._scenarios += rounds.needed_rounds(request)
        elif self.explores:
            self._refused[rounds.NAMES[1]] = "none of these faults can be part of a round"
        is_whole_night = chooses_nothing and not request.mutant and request.profile == "nightly"
        if is_whole_night or _EVERY_MUTANT in request.scenarios:
            self._scenarios += [Schedule(scenario=Scenario(ScenarioKind.MUTANT, name)) for name in self._target.mutants]

    def plan(self, survey: Survey, run_to_damage: Callable[[], tuple[VerifiedRun, Naming]]) -> Plan:
        """The floor is every cell at a phase, every scenario, and each class of the other operations."""
        names = [*(fault.name for fault in self._faults), *map(str, self._scenarios)]
        not_applicable = {name: reason for name in names if (reason := catalogue().lacks(self._target, name))}
        faults = [fault for fault in self._faults if fault.name not in not_applicable]
        at_phases, elsewhere = self._cells([fault for fault in faults if not fault.corruptions], survey)
        damages, left_out = self._damages([fault for fault in faults if fault.corruptions], run_to_damage)
        for schedule in (*at_phases, *elsewhere):
            _require_script_for(schedule.rule)
        planned_names = {schedule.fault.name for schedule in (*at_phases, *elsewhere, *damages) if schedule.fault}
        for fault in faults:
            if fault.name not in planned_names:
                not_applicable[fault.name] = _AT_NO_PHASE if fault.corruptions and self._request.phases else NO_POINT
        scenarios = [schedule for schedule in dict.fromkeys(self._scenarios) if str(schedule) not in not_applicable]
        schedules = [*at_phases, *elsewhere, *damages, *scenarios]
        # A store with timers may not repeat every operation of its clean run, so only its phases must be reached.
        is_deterministic = self._request.target in catalogue().DETERMINISTIC_TARGETS
        acknowledged_at = [position for position in survey.run.history.acknowledged_at if position != BEFORE_THE_RUN]
        model = self._request.model or self._target.models[0]
        aim = Aim(survey.run.trace, acknowledged_at, model, survey.naming.pattern)
        reached = {schedule: index for schedule, index in at_phases.items() if index is not None}
        phases_ranking, ranking = Ranking(survey.ops, aim, reached), Ranking(survey.ops, aim, elsewhere)
        # Each of these is a class of its own.
        declared = [*sorted(at_phases, key=phases_ranking.urgency_of), *scenarios]
        damage_floor = {schedule: key for schedule, key in damages.items() if key is not None}
        beyond = (schedule for schedule in damages if schedule not in damage_floor)
        self.order = [*declared, *damage_floor, *sorted(elsewhere, key=ranking.rank_of), *beyond]
        # Each write of a round may fail, or its faults may never fire. It then counts as untried.
        idle_rounds = {schedule for schedule in scenarios if schedule.is_scenario(ScenarioKind.ROUND)}
        return Plan(
            schedules,
            uncertain=idle_rounds if is_deterministic else elsewhere.keys() | damages.keys() | idle_rounds,
            required=schedules,
            floor={schedule: schedule for schedule in declared} | ranking.floor | damage_floor,
            left_out=left_out,
            ack_count=len(acknowledged_at),
            acks=_acks_in_the_ledger(survey.ops, acknowledged_at, reached | elsewhere)
            | dict.fromkeys(damages, range(len(acknowledged_at))),
            workers=len(self._request.tx) or self._request.jobs,
            not_applicable=not_applicable | self._refused | dict(survey.left_out),
            has_every_phase=not self._request.phases,
            why_empty="none of what was asked for can apply to this target at these phases.",
        )

    def _damages(
        self, faults: list[Fault], run_to_damage: Callable[[], tuple[VerifiedRun, Naming]]
    ) -> tuple[dict[Schedule, Hashable | None], dict[str, int]]:
        """Also counts what is left out. In the quick profile, a store that is slow to open gets only the floor."""
        request = self._request
        if not faults or request.phases:
            return {}, {}
        run, naming = run_to_damage()
        every = plan_damages(run, faults, naming, request.block_bytes)
        if request.profile == "nightly" or request.target in catalogue().QUICKLY_RECOVERED_TARGETS:
            return every, {}
        floor: dict[Schedule, Hashable | None] = {schedule: key for schedule, key in every.items() if key is not None}
        return floor, {faults[0].name: len(every) - len(floor)}

    def _cells(self, faults: Sequence[Fault], survey: Survey) -> tuple[dict[Schedule, int | None], dict[Schedule, int]]:
        """Gives the schedules at phases, and those at the other operations, each with the index of its point.

        Choosing phases leaves out the others.
        """
        phases, ops = self._target.phases, survey.ops
        at_phases = {}
        phase_indexes = set()
        for phase in phases:
            steps = phase_steps(phase.name, phases)
            index = locate(steps, ops, survey.phases_span.start)
            phase_indexes.add(index)
            if self._request.phases and phase.name not in self._request.phases:
                continue
            kinds = steps[-1].kinds if index is None else [ops[index].kind]
            for fault in faults:
                # The user has declared this phase, so every errno is tried there, even an unrealistic one. A phase that
                # the clean run never reached is planned too, so that its trials report that the fault never fired.
                is_worth_trying = fault.error or index is None or fault.is_planned_at(ops[index])
                if any(map(fault.can_strike, kinds)) and is_worth_trying:
                    at_phases[Schedule.of(Rule(fault, steps, phase.name))] = index

        anywhere = [] if self._request.phases else [fault for fault in faults if not fault.pauses]
        elsewhere = {
            Schedule.of(Rule(fault, (point,))): index
            for index, point in survey.naming.points(ops).items()
            if index not in phase_indexes
            for fault in faults_at(ops, index, anywhere)
            if point.kind not in LOOKS or fault.own_looks
        }
        return at_phases, elsewhere

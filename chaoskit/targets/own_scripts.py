"""What sets a user's case scripts apart from the bundled ones, under `chaoskit run --cases` and under plain pytest.

Each test that takes the `case` fixture is one trial. With `@pytest.mark.faults(...)` it is one for each of those faults
at each phase. A bundled script sees to it that its faults fire, and for a user's that is checked here.
"""

import inspect
from collections.abc import Sequence
from dataclasses import replace

import pytest

from chaoskit.core.errors import Inconclusive, UsageError
from chaoskit.core.fault import Fault
from chaoskit.core.rule import Phase, Rule, phase_steps
from chaoskit.core.schedule import Scenario, ScenarioKind, Schedule
from chaoskit.oracle.protocol import Accepted, Outcome
from chaoskit.sweep.verdict import Attempt
from chaoskit.targets.attempts import attempts_of
from chaoskit.targets.case_run import CaseRun

FIXTURE = "case"


def is_a_script(item: pytest.Item) -> bool:
    return isinstance(item, pytest.Function) and FIXTURE in item.fixturenames


def schedule_of(item: pytest.Item) -> Schedule:
    """The id is the test's own, without its file."""
    return Schedule(scenario=Scenario(ScenarioKind.OWN, item.nodeid.partition("::")[2]))


def require_plain_function(item: pytest.Item) -> None:
    if isinstance(item, pytest.Function) and inspect.iscoroutinefunction(item.function):
        raise UsageError(f"{item.name} is async, and a case script must be a plain function.")


def parametrize(metafunc: pytest.Metafunc, phases: Sequence[Phase]) -> None:
    marker = metafunc.definition.get_closest_marker("faults")
    if not marker or FIXTURE not in metafunc.fixturenames:
        return
    rules = (
        Rule(Fault.parse(name), phase_steps(phase.name, phases), phase.name) for name in marker.args for phase in phases
    )
    cells = [
        Schedule.of(rule)
        for rule in rules
        if any(map(rule.fault.can_strike, rule.point.kinds)) and not rule.fault.corruptions
    ]
    if not cells:
        raise UsageError(f"the faults of {metafunc.function.__name__} can strike none of the target's phases.")
    metafunc.parametrize(FIXTURE, [[cell] for cell in cells], ids=list(map(str, cells)), indirect=True)


def attempt_of(item: pytest.Item, case_run: CaseRun, outcome: Outcome, *, needs_a_fault: bool) -> Attempt:
    """Kills the script's programs. Without `needs_a_fault`, a script that injects nothing may pass."""
    for recording in case_run.recordings:
        recording.processes.kill()
    if isinstance(outcome, Accepted):
        outcome = _doubt_about(case_run, needs_a_fault=needs_a_fault) or outcome
    (attempt,) = attempts_of(case_run, outcome)
    docstring = inspect.getdoc(item.function) if isinstance(item, pytest.Function) else None
    summary = (docstring or "all that the script asserts is true").splitlines()[0].removesuffix(".")
    return replace(attempt, filed_as=schedule_of(item), invariant=summary[:1].lower() + summary[1:], context=())


def _doubt_about(case_run: CaseRun, *, needs_a_fault: bool) -> Inconclusive | None:
    firings = [each for recording in case_run.recordings for each in recording.firings]
    if idle := [rule for rule, firing in firings if not firing.count and not firing.is_disarmed]:
        return Inconclusive(f"the fault never fired: {idle[0]} was armed, and no operation matched it.")
    has_injected = any(firing.count for _, firing in firings) or case_run.searches or case_run.has_killed
    if needs_a_fault and not has_injected:
        return Inconclusive("nothing was checked: the script arms no rule, kills no program, and cuts no power.")
    return None

"""Says which faults a request asks for, and which of those that `all` stands for can't be tried."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from chaoskit.core.fault import Fault, Need, faults_named, named_singly
from chaoskit.core.request import CheckRequest
from chaoskit.interpose.interposers import refusals_of

_NEEDS_A_CASE = "{fault} needs a case that acts while it lasts. Use it with `run` or `inject`."
_NEEDS_A_CHECKER = (
    "{fault} needs --observe or --verify: only the program's own reader can tell what it makes of damage."
)


class ChosenFaults(NamedTuple):
    faults: list[Fault]
    not_applicable: dict[str, str]  # This gives the reason, by the fault's name.


def choose(names: Sequence[str], refusals: Mapping[Need, str]) -> ChosenFaults:
    """Raises UsageError for a refused fault that is asked for by its name."""
    for fault in named_singly(names):
        fault.require(refusals)
    chosen = ChosenFaults([], {})
    for fault in faults_named(names):
        if refusal := next((text for need, text in refusals.items() if need in fault.needs), ""):
            chosen.not_applicable[fault.name] = refusal.format(fault="it")
        else:
            chosen.faults.append(fault)
    return chosen


def faults_of_check(request: CheckRequest) -> ChosenFaults:
    """A fault that no `check` can try is not worth a mention."""
    refusals = {Need.ATTENDANT: _NEEDS_A_CASE} | refusals_of(request.interposer)
    if request.checker is None:
        refusals[Need.FILES_AT_REST] = _NEEDS_A_CHECKER
    faults, not_applicable = choose(request.faults, refusals)
    return ChosenFaults(faults, {name: why for name, why in not_applicable.items() if not Fault.parse(name).pauses})


def can_follow_another(fault: Fault) -> bool:
    return not (fault.pauses or fault.corruptions or fault.changes_the_machine)

"""The answer to one of a sign-off's questions. It fails closed: what can't be established is NOT RUN, and refuses."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct, field

from chaoskit.core.result import Provenance, Report
from chaoskit.project.baseline import Baseline
from chaoskit.project.config import Project
from chaoskit.project.gate_definitions import Definition
from chaoskit.project.git import Checkout

Status = Literal["PASS", "FAIL", "NOT RUN"]
_MAX_PROBLEMS_SHOWN = 3


class Gate(Struct, frozen=True):
    """A sign-off stores this."""

    name: str
    # This names the check or target. It is empty in a gate of all the reports together.
    label: str = field(name="subject")
    question: str
    threshold: str
    minimum_sample: int
    # The denominator counts what was looked at, and the numerator how much of that was good.
    numerator: int
    denominator: int
    status: Status
    why: str = ""
    remedy: str = ""  # This is shown only if the gate refuses.


@dataclass(frozen=True)
class Circumstances:
    """What the reports are judged against: the project's settings, the code that is here, and the time."""

    project: Project
    baseline: Baseline
    checkout: Checkout
    here: Provenance
    now: datetime.datetime
    recorded: Sequence[Report] = ()  # These recent runs are recorded in this directory.


def answer(
    definition: Definition,
    label: str,
    problems: Sequence[str],
    sample: int,
    *,
    unknowns: Sequence[str] = (),
    minimum: int = 1,
) -> Gate:
    """Makes the gate that has looked at `sample` things. Some have `problems`, and of some nothing can be told."""
    status: Status = "PASS"
    if sample and (problems or sample < minimum):
        status = "FAIL"
    elif unknowns or not sample:
        status = "NOT RUN"
    flaws = [*problems, *unknowns]
    why = "; ".join(flaws[:_MAX_PROBLEMS_SHOWN])
    if len(flaws) > _MAX_PROBLEMS_SHOWN:
        why += f"; and {len(flaws) - _MAX_PROBLEMS_SHOWN} more"
    return Gate(
        name=definition.name,
        label=label,
        question=definition.question,
        threshold=definition.threshold,
        minimum_sample=minimum,
        numerator=max(0, sample - len(flaws)),
        denominator=sample,
        status=status,
        why=why,
        remedy=definition.remedy,
    )

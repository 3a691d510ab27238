"""What one trial does to the program. The plan makes schedules, and each later stage carries one to its verdict.

A schedule prints as the trial's id, and that id parses back to it.
"""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass

from chaoskit.core.fault import Fault
from chaoskit.core.rule import Phase, Rule

# The rules of an id are joined by " then ", which a path may hold too. A path holds no "#", since that is escaped, so
# the id is split only after a count or a phase.
_FIRST_RULE = re.compile(r"([^@]*@(?:[\w.-]+|[^#]*#[-0-9.+%]+)(?::after)?) then (.*)", re.DOTALL)


class ScenarioKind(enum.StrEnum):
    """The value is what the id begins with."""

    RECOVERY = "scenario"
    LOAD = "load"
    MUTANT = "mutant"


@dataclass(frozen=True)
class Scenario:
    """A trial of `run` that has a name instead of rules. Its script injects whatever faults it needs."""

    kind: ScenarioKind
    name: str

    @staticmethod
    def kind_of(trial_id: str) -> ScenarioKind | None:
        return next((kind for kind in ScenarioKind if trial_id.startswith(f"{kind}:")), None)

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}"


@dataclass(frozen=True)
class Schedule:
    """The rules of one trial in order, or its scenario. With neither, it is a clean run."""

    rules: tuple[Rule, ...] = ()
    scenario: Scenario | None = None

    @staticmethod
    def of(*rules: Rule) -> "Schedule":
        return Schedule(rules)

    @staticmethod
    def parse(trial_id: str, phases: Sequence[Phase] = ()) -> "Schedule":
        if kind := Scenario.kind_of(trial_id):
            return Schedule(scenario=Scenario(kind, trial_id.partition(":")[2]))
        rules = []
        rest = trial_id
        while parts := _FIRST_RULE.fullmatch(rest):
            rules.append(Rule.parse(parts[1], phases))
            rest = parts[2]
        return Schedule.of(*rules, Rule.parse(rest, phases))

    def __str__(self) -> str:
        if self.scenario:
            return str(self.scenario)
        return " then ".join([*map(_with_count, self.rules[:-1]), *map(str, self.rules[-1:])])

    @property
    def rule(self) -> Rule:
        """The last rule. A report files the trial under its fault and its phase."""
        return self.rules[-1]

    @property
    def fault(self) -> Fault | None:
        return self.rule.fault if self.rules else None

    @property
    def cuts_power(self) -> bool:
        """Says whether the trial is a power cut in a run without any fault. All such trials share one recording."""
        return len(self.rules) == 1 and self.rule.fault.cuts_power

    @property
    def holds_syncs(self) -> bool:
        return any(rule.fault.holds_syncs for rule in self.rules)

    @property
    def armed_rules(self) -> tuple[Rule, ...]:
        """The rules that an interposer applies while the program runs."""
        return tuple(rule for rule in self.rules if rule.fault.action)

    @property
    def needs_reads(self) -> bool:
        return any(rule.needs_reads for rule in self.rules)

    def is_scenario(self, kind: ScenarioKind) -> bool:
        return self.scenario is not None and self.scenario.kind is kind


CLEAN = Schedule()


def _with_count(rule: Rule) -> str:
    """Prints a rule that another follows. It needs a count, even if that is #1+, to show where its path ends."""
    return str(rule) if rule.phase or rule.point.prints_count else f"{rule}#1+"


def fault_name_in(trial_id: str) -> str | None:
    """Gives the fault's name without its variant, or None for a scenario. This needs no list of phases."""
    fault, at, _ = trial_id.partition("@")
    return fault.partition(":")[0] if at else None


def names_a_phase(trial_id: str) -> bool:
    """Says whether the id has the form FAULT@PHASE, and not FAULT@OP:PATH#N."""
    _, at, where = trial_id.partition("@")
    return bool(at) and ":" not in where.removesuffix(":after")

"""What one trial does to the program. The plan makes schedules, and each later stage carries one to its verdict.

A schedule prints as the trial's id, and that id parses back to it. The faults of a sequence are joined by `then`:

    eio@fsync:wal#2 then power-loss@rename:CURRENT#1       both strike one run, and count from its start
    kill@write:log#3 then enospc@write:db#1                after a kill or a power loss, the next strikes the recovery
    eio@write:log#3 then restart then kill@write:db#1      after any other fault, `restart` says that it does
"""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass

from chaoskit.core.damage import Damage
from chaoskit.core.errors import UsageError
from chaoskit.core.fault import Fault
from chaoskit.core.op import Kind
from chaoskit.core.rule import Phase, Rule

# The rules of an id are joined by " then ", which a path may hold too. A path holds no "#", since that is escaped, so
# the id is split only after a count or a phase.
_FIRST_RULE = re.compile(r"([^@]*@(?:[\w.-]+|[^#]*#[-0-9.+%]+)(?::after)?) then (.*)", re.DOTALL)
_THEN = " then "
_RESTART = "restart then "


class ScenarioKind(enum.StrEnum):
    """The value is what the id begins with."""

    RECOVERY = "scenario"
    LOAD = "load"
    MUTANT = "mutant"
    ROUND = "explore"
    OWN = "case"  # It is one of the user's own case scripts.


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
    """The rules of one trial in order, or its scenario, or its damage. With none of those, it is a clean run."""

    rules: tuple[Rule, ...] = ()
    scenario: Scenario | None = None
    in_recovery: Rule | None = None  # This strikes the recovery of what `rules` have left, and counts from its start.
    damage: Damage | None = None

    @staticmethod
    def of(*rules: Rule) -> "Schedule":
        return Schedule(rules)

    @staticmethod
    def parse(trial_id: str, phases: Sequence[Phase] = ()) -> "Schedule":
        if kind := Scenario.kind_of(trial_id):
            return Schedule(scenario=Scenario(kind, trial_id.partition(":")[2]))
        if Damage.is_meant_by(trial_id):
            return Schedule(damage=Damage.parse(trial_id))
        rules: list[Rule] = []
        rest = trial_id
        while not rest.startswith(_RESTART) and not (rules and rules[-1].fault.ends_the_run):
            parts = _FIRST_RULE.fullmatch(rest)
            if not parts:
                return Schedule.of(*rules, Rule.parse(rest, phases))
            rules.append(Rule.parse(parts[1], phases))
            rest = parts[2]
        if _FIRST_RULE.fullmatch(rest := rest.removeprefix(_RESTART)):
            raise UsageError("a recovery is struck by one fault only.")
        return Schedule(tuple(rules), in_recovery=Rule.parse(rest))

    def __str__(self) -> str:
        if self.scenario or self.damage:
            return str(self.scenario or self.damage)
        if not self.in_recovery:
            return _THEN.join([*map(_with_count, self.rules[:-1]), *map(str, self.rules[-1:])])
        restart = "" if self.rules and self.rule.fault.ends_the_run else _RESTART
        return _THEN.join([*map(_with_count, self.rules), f"{restart}{self.in_recovery}"])

    @property
    def rule(self) -> Rule:
        """The last rule that strikes the program's own run."""
        return self.rules[-1]

    @property
    def first_fault(self) -> Fault | None:
        first = self.rules[0] if self.rules else self.damage
        return first.fault if first else None

    @property
    def fault(self) -> Fault | None:
        """The last fault. A report files the trial under it."""
        last = self.in_recovery or self.damage or (self.rule if self.rules else None)
        return last.fault if last else None

    @property
    def phase(self) -> str | None:
        """The phase of a trial with one fault, if it has one."""
        return self.rule.phase if len(self.rules) == 1 and not self.in_recovery else None

    @property
    def every_rule(self) -> tuple[Rule, ...]:
        return (*self.rules, self.in_recovery) if self.in_recovery else self.rules

    @property
    def lead_up(self) -> "Schedule":
        """The rules before `rule`. The points of that are found in a run with just these."""
        return Schedule(self.rules[:-1])

    def then(self, rule: Rule) -> "Schedule":
        return Schedule((*self.rules, rule))

    @property
    def ends_in_a_power_cut(self) -> bool:
        """Says whether `rule` cuts the power. All such trials with one lead-up share a recording."""
        return bool(self.rules) and self.rule.fault.cuts_power

    @property
    def cuts_power(self) -> bool:
        """Says whether the run has no fault but a power cut."""
        return len(self.rules) == 1 and self.ends_in_a_power_cut

    @property
    def holds_syncs(self) -> bool:
        return any(rule.fault.holds_syncs for rule in self.rules)

    @property
    def armed_rules(self) -> tuple[Rule, ...]:
        """The rules that an interposer applies while the program runs."""
        return tuple(rule for rule in self.rules if rule.fault.action)

    @property
    def looks(self) -> frozenset[Kind]:
        return frozenset(kind for rule in self.rules for kind in rule.looks)

    def is_scenario(self, kind: ScenarioKind) -> bool:
        return self.scenario is not None and self.scenario.kind is kind


CLEAN = Schedule()


def _with_count(rule: Rule) -> str:
    """Prints a rule that another follows. It needs a count, even if that is #1+, to show where its path ends."""
    return str(rule) if rule.phase or rule.point.prints_count else f"{rule}#1+"


def fault_name_in(trial_id: str) -> str | None:
    """Gives the last fault's name without its variant, or None for a scenario. This needs no list of phases."""
    fault, at, _ = last_of(trial_id).partition("@")
    return fault.partition(":")[0] if at and not Scenario.kind_of(trial_id) else None


def last_of(trial_id: str) -> str:
    """Gives the id of a sequence's last fault alone."""
    while parts := _FIRST_RULE.fullmatch(trial_id):
        trial_id = parts[2]
    return trial_id.removeprefix(_RESTART)


def first_of(trial_id: str) -> str:
    """Gives the id of a sequence's first fault alone."""
    parts = _FIRST_RULE.fullmatch(trial_id)
    return parts[1] if parts else trial_id


def is_a_sequence(trial_id: str) -> bool:
    return first_of(trial_id) != trial_id and not Scenario.kind_of(trial_id)


def names_a_phase(trial_id: str) -> bool:
    """Says whether the id begins with the form FAULT@PHASE, and not FAULT@OP:PATH#N."""
    _, at, where = first_of(trial_id).partition("@")
    return bool(at) and ":" not in where.removesuffix(":after") and not Scenario.kind_of(trial_id)


def is_a_round(trial_id: str) -> bool:
    return Scenario.kind_of(trial_id) is ScenarioKind.ROUND

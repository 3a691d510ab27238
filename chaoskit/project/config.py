"""What chaoskit.toml says: a project's checks, targets, profiles, gates, waivers and logs. project_file.py reads it."""

import datetime
import fnmatch
import re
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from chaoskit.core.fault import DEFAULT_GATE_FAULTS
from chaoskit.core.option import MAX_SECONDS
from chaoskit.project.options import Settings
from chaoskit.targets.catalogue import descriptions

Positive = Annotated[float, Meta(gt=0, le=MAX_SECONDS)]
Text = Annotated[str, Meta(pattern=r"\S")]


class Table(Struct, rename="kebab", kw_only=True):
    """A table of chaoskit.toml, with a field for each key. A check, target or profile also takes options as keys."""


class CheckTable(Table):
    command: Annotated[list[str], Meta(min_length=1)]


class TargetTable(Table):
    """The table of a target. `target` is listed although it is an option, because here it is required."""

    target: Text


class ProfileTable(Table):
    # By default a profile has all checks and all targets.
    checks: list[str] | None = None
    targets: list[str] | None = None
    # By default the profile named "nightly" has the nightly size, and every other has the quick one.
    size: Literal["quick", "nightly"] | None = None


@dataclass(frozen=True)
class Check:
    command: list[str]
    settings: Settings


@dataclass(frozen=True)
class Profile:
    table: ProfileTable
    settings: Settings  # These outrank the settings of a check or a target.


class Gates(Table):
    faults: list[str] = field(default_factory=lambda: list(DEFAULT_GATE_FAULTS))
    max_age_days: Positive = 7


class Waiver(Table, kw_only=True):
    """Excuses a known failure until a date. In `id` and `of`, a `*` stands for any text."""

    id: Text
    reason: Text
    expires: datetime.date
    of: str = "*"  # This is the name of a check or target.

    def applies_to(self, label: str) -> bool:
        return _matches(self.of, label)

    def matches(self, label: str, trial_id: str) -> bool:
        return self.applies_to(label) and _matches(self.id, trial_id)


def _matches(pattern: str, text: str) -> bool:
    """Matches with `*` as the only wildcard. An id may hold `?` and `[`, so those are escaped for fnmatch."""
    return fnmatch.fnmatchcase(text, re.sub(r"[\[?]", r"[\g<0>]", pattern))


class Incident(Table):
    """A line of a log that matches the pattern."""

    pattern: Text
    over: float | None = None  # The line counts only if the pattern's first group is a larger number.
    within: Positive | None = None  # The line counts only if another came no more than these seconds before it.


class Logs(Table):
    files: list[str] = []
    time_pattern: Text = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d([.,]\d+)?(Z|[-+]\d\d:?\d\d)?"
    time_format: str | None = None  # This is for strptime. By default times are in ISO 8601.
    own_incidents: dict[str, Incident] | None = field(default=None, name="incidents")

    @property
    def incidents(self) -> dict[str, Incident]:
        """The incidents that the project defines or, without a [logs.incidents] table, those of the bundled cases."""
        if self.own_incidents is not None:
            return self.own_incidents
        return msgspec.convert(descriptions().INCIDENTS, dict[str, Incident])


class Project(Table, kw_only=True):
    version: Literal[1] = 1
    keep_runs: Annotated[int, Meta(ge=1, le=2**31)] = 60
    checks: dict[str, Check] = {}
    targets: dict[str, Settings] = {}
    profiles: dict[str, Profile] = {}
    gates: Gates = field(default_factory=Gates)
    waivers: list[Waiver] = []
    logs: Logs = field(default_factory=Logs)

    def profile(self, name: str) -> Profile:
        return self.profiles.get(name) or Profile(ProfileTable(), {})

    def size_of(self, profile: str) -> str:
        return self.profile(profile).table.size or ("nightly" if profile == "nightly" else "quick")

    def labels(self, profile: str) -> list[str]:
        """Gives the names of the profile's checks and targets."""
        chosen = self.profile(profile).table
        checks = self.checks if chosen.checks is None else chosen.checks
        targets = self.targets if chosen.targets is None else chosen.targets
        return [*checks, *targets]

    def waiver_of(self, label: str, trial_id: str, today: datetime.date) -> Waiver | None:
        return next((each for each in self.waivers if each.expires >= today and each.matches(label, trial_id)), None)

"""chaoskit.toml: a project's checks, targets, profiles, gates, waivers and incidents."""

import datetime
import fnmatch
import re
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

Positive = Annotated[float, Meta(gt=0, le=1e7)]
Count = Annotated[int, Meta(ge=1, le=2**31)]
Text = Annotated[str, Meta(pattern=r"\S")]


class Table(Struct, forbid_unknown_fields=True, rename="kebab", kw_only=True):
    pass


class Tuning(Table, kw_only=True):
    """The options that `check` and `run` share. A profile's outrank those of a check or target."""

    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    states: Count | None = None
    timeout_s: Positive | None = field(default=None, name="timeout")
    budget_s: Positive | None = field(default=None, name="budget")
    model: Literal["linux", "posix"] | None = None
    interposer: Literal["syscall", "preload", "fuse"] | None = None
    block_bytes: Literal[512, 1024, 2048, 4096] | None = field(default=None, name="block")
    depth: Literal[1, 2] | None = None
    faults: list[str] | None = None


class CheckTable(Tuning, kw_only=True):
    command: Annotated[list[str], Meta(min_length=1)]
    copy: list[str] = []
    setup: str | None = None
    verify: str | None = None
    observe: str | None = None
    ack: str | None = None
    ready: str | None = None
    client: str | None = None
    offline: bool = False
    promise: Literal["durable", "atomic"] = "durable"
    per_file: bool = False
    allow: list[str] = []


class TargetTable(Tuning, kw_only=True):
    target: Text


class Profile(Tuning, kw_only=True):
    checks: list[str] | None = None  # by default, all
    targets: list[str] | None = None
    size: Literal["quick", "nightly"] | None = None  # by default nightly only for the profile of that name


class Gates(Table):
    faults: list[str] = field(
        default_factory=lambda: ["kill", "enospc", "pause", "unlink-wal", "stale-lock", "power-loss", "fsync-loss"]
    )
    max_age_days: Positive = 7


class Waiver(Table, kw_only=True):
    id: Text  # `*` stands for any text
    reason: Text
    expires: datetime.date
    of: str = "*"  # the name of a check or target

    def names(self, subject: str, id: str) -> bool:
        patterns = ((self.of, subject), (self.id, id))
        return all(fnmatch.fnmatchcase(text, re.sub(r"[\[?]", r"[\g<0>]", pattern)) for pattern, text in patterns)


class Incident(Table):
    pattern: Text
    over: float | None = None  # it counts only if the pattern's first group is a larger number
    within: Positive | None = None  # it counts only if it came no more than these seconds before


INCIDENTS = {
    "failed-opens": Incident(pattern="cannot open"),
    "stale-locks": Incident(pattern="replaced the stale lock"),
    "foreign-holders": Incident(pattern="held by pid .*, another host"),
    "repeated-starts": Incident(pattern="started on", within=300),
    "long-lock-holds": Incident(pattern=r"lock was held for ([0-9.]+) ms", over=150),
}


class Logs(Table):
    files: list[str] = []
    time_pattern: Text = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d([.,]\d+)?(Z|[-+]\d\d:?\d\d)?"
    time_format: str | None = None  # for strptime; by default ISO 8601
    incidents: dict[str, Incident] = field(default_factory=lambda: dict(INCIDENTS))


class Project(Table, kw_only=True):
    version: Literal[1] = 1
    keep_runs: Count = 60
    checks: dict[str, CheckTable] = {}
    targets: dict[str, TargetTable] = {}
    profiles: dict[str, Profile] = {}
    gates: Gates = field(default_factory=Gates)
    waivers: list[Waiver] = []
    logs: Logs = field(default_factory=Logs)

    def profile(self, name: str) -> Profile:
        return self.profiles.get(name, Profile())

    def labels(self, profile: str) -> list[str]:
        chosen = self.profile(profile)
        checks = self.checks if chosen.checks is None else chosen.checks
        return [*checks, *(self.targets if chosen.targets is None else chosen.targets)]

    def waiver_of(self, subject: str, id: str, today: datetime.date) -> Waiver | None:
        return next((waiver for waiver in self.waivers if waiver.expires >= today and waiver.names(subject, id)), None)

"""What a shell offers when Tab is pressed. click completes commands, options and choices, and this adds the rest."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

from chaoskit.core.errors import UsageError

if TYPE_CHECKING:
    from chaoskit.core.option import Option
    from chaoskit.project.config import Project

Complete = Callable[[click.Context, click.Parameter, str], list[CompletionItem] | list[str]]


def paths(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def suite_names(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from chaoskit.project import suite

    project = _project()
    profiles = [name for name in suite.profiles_of(project) if name.startswith(typed)] if project else []
    return [*profiles, *check_and_target_names(ctx, parameter, typed)]


def check_and_target_names(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    project = _project()
    return [name for name in (*project.checks, *project.targets) if name.startswith(typed)] if project else []


def _project() -> "Project | None":
    from chaoskit.cli.project_top import enter_project
    from chaoskit.project import project_file

    with suppress(UsageError):
        enter_project(says_so=False)
        return project_file.load()
    return None


def failed_trials(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    """The shell inserts a word as it is, so an id that would need quotes is not offered."""
    from chaoskit.project import records, stored

    with suppress(UsageError):
        ids = (trial.id for trial in stored.load(records.last()).trials if trial.verdict == "violation")
        return [each for each in ids if each.startswith(typed) and re.fullmatch(r"[\w@:#%./=-]+", each)]
    return []


def for_option(declared: "Option") -> Complete | None:
    if declared.metavar == "PATH":
        return paths
    names = {"faults": _faults, "allow": _kinds, "target": _targets}.get(declared.name)
    return _last_of_a_list(names) if names else None


def _last_of_a_list(names: Callable[[], Iterable[str]]) -> Complete:
    def complete(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        earlier, comma, last = typed.rpartition(",")
        return [f"{earlier}{comma}{name}" for name in names() if name.startswith(last)]

    return complete


def _faults() -> Iterable[str]:
    from chaoskit.core.fault import ALL, FAULTS

    return [*FAULTS, ALL]


def _kinds() -> Iterable[str]:
    from chaoskit.project.requests import kinds_of_finding

    return kinds_of_finding()


def _targets() -> Iterable[str]:
    from chaoskit.targets.catalogue import catalogue

    return list(catalogue().TARGETS)

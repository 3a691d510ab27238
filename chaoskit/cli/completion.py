"""What a shell offers when Tab is pressed. click completes commands, options and choices, and this adds the rest."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

from chaoskit.core.errors import UsageError

if TYPE_CHECKING:
    from chaoskit.core.option import Option

Complete = Callable[[click.Context, click.Parameter, str], list[CompletionItem] | list[str]]


def paths(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def suite_names(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from chaoskit.cli.project_top import enter_project
    from chaoskit.project import project_file, suite

    with suppress(UsageError):
        enter_project(says_so=False)
        project = project_file.load()
        return [
            name for name in (*suite.profiles_of(project), *project.checks, *project.targets) if name.startswith(typed)
        ]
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

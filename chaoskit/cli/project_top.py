"""Lets the commands of a project be typed anywhere below its chaoskit.toml, as git's can."""

import os
from collections.abc import Callable
from pathlib import Path

import click


def enter_project(*, says_so: bool = True) -> Callable[[Path], Path]:
    """Changes to the nearest directory, from here upwards, that has a chaoskit.toml.

    The function that it gives rewrites a path that the user has typed, so that it still names the same file.
    """
    from chaoskit.project.project_file import PROJECT_FILE

    here = Path.cwd()
    top = next((each for each in (here, *here.parents) if os.path.exists(each / PROJECT_FILE)), here)
    # The file holds commands, and anyone may have put one into a shared directory such as /tmp.
    if top == here or (top / PROJECT_FILE).lstat().st_uid not in (os.getuid(), here.stat().st_uid):
        return lambda path: path
    if says_so:
        click.echo(f"chaoskit: working in {top}, where {PROJECT_FILE} is.", err=True)
    os.chdir(top)
    os.environ["PWD"] = str(top)
    return lambda path: path if path.is_absolute() else Path(os.path.relpath(here / path))


def enter_project_for_its_runs() -> Callable[[Path], Path]:
    """Does the same, unless runs have been recorded right here."""
    from chaoskit.project.records import HOME

    return (lambda path: path) if HOME.exists() else enter_project()

"""The options that write a report to files, and the last step of the commands that end in a report."""

import os
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from chaoskit.cli import exit_status, screen

if TYPE_CHECKING:
    from chaoskit.core.result import Report
    from chaoskit.report.excuses import Excuses

Function = TypeVar("Function", bound=Callable[..., Any])
# Apart from JSON, each format is drawn by the file of its name in chaoskit/report/.
_FORMATS = {"json": "JSON", "html": "one HTML page", "junit": "JUnit XML", "markdown": "Markdown"}
Outputs = Mapping[str, Path | None]


def output_options(function: Function) -> Function:
    path_type = click.Path(dir_okay=False, writable=True, readable=False, path_type=Path)
    for name, description in reversed(_FORMATS.items()):
        add = click.option(f"--{name}", type=path_type, callback=_writable, help=f"Write the report as {description}.")
        function = add(function)
    return function


def _writable(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Refuses a path that can't be written now, so that the user does not learn of it only after the sweep."""
    if path and not path.exists() and not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise click.BadParameter(f"{str(path.parent)!r} is no directory that can be written to.")
    return path


def excuses_in_a_suite(report: "Report") -> "Excuses | None":
    """Waivers and the baseline are for the runs of `suite`, and not for a command that is typed by hand."""
    import datetime

    from chaoskit.project import baseline, known, project_file

    today = datetime.datetime.now(datetime.UTC).date()
    return known.excuses_for(report, project_file.load(), baseline.load(), today) if report.request.suite else None


def write_outputs(report: "Report", outputs: Outputs, excuses: "Excuses | None" = None) -> None:
    from chaoskit.project import stored

    for name, path in outputs.items():
        if path and name == "json":
            path.write_text(stored.encode(report), encoding="utf-8")
        elif path:
            path.write_text(import_module(f"chaoskit.report.{name}").render(report, excuses=excuses), encoding="utf-8")


def deliver(report: "Report", outputs: Outputs, excuses: "Excuses | None" = None) -> int:
    """Writes the files, prints the report even if that fails, and gives the exit status."""
    try:
        write_outputs(report, outputs, excuses)
    finally:
        screen.show_report(report, excuses=excuses)
    return exit_status.OF_VERDICT[excuses.verdict if excuses else report.verdict]

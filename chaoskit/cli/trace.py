"""`chaoskit trace`. It shows what the record stage has found, and stops there."""

from typing import TYPE_CHECKING

import click

from chaoskit.cli.options import TAKES_A_PROGRAM, RequestCommand

if TYPE_CHECKING:
    from chaoskit.project.options import Settings
    from chaoskit.targets.survey import Survey

_MAX_OPERAND_WIDTH = 50


@click.command(
    "trace",
    cls=RequestCommand,
    only=("copy", "setup", "reads", "interposer", "timeout"),
    context_settings=TAKES_A_PROGRAM,
)
@click.option("--target", metavar="T", help="Instead of CMD, record this target's checkpoint, and suggest its phases.")
@click.option("--phases", is_flag=True, help="Suggest phases for CMD.")
@click.argument("program", nargs=-1, metavar="-- CMD...")
def command(program: tuple[str, ...], target: str | None, phases: bool, settings: "Settings") -> None:
    """Show a program's file operations and their fault points.

    Put a fault and @ before a point to get an id: kill@write:app.db#3.
    """
    from chaoskit.core.suggestions import declaration, suggest_phases
    from chaoskit.core.timeline import steps_of

    if bool(target) == bool(program):
        raise click.UsageError("Name a program after --, or a --target.")
    survey = _survey_target(target, settings) if target else _survey_program(program, settings)
    span = survey.phases_span
    all_points = survey.naming.points(survey.ops)
    points = {index: point for index, point in all_points.items() if settings.get("reads") or not point.only_looks}
    steps = {index: step for index, step in steps_of(survey.ops, dict.fromkeys(points, "")).items() if index in span}
    width = min(_MAX_OPERAND_WIDTH, max((len(step.operand) for step in steps.values()), default=0))
    for index, step in steps.items():
        note = f"  ({step.note})" if step.note else ""
        click.echo(f"{step.number:4}  {step.op:10} {step.operand:{width}}  {points.get(index, '')}{note}".rstrip())
    if target or phases:
        click.echo(f"\n{declaration(suggest_phases(survey.ops[span.start : span.stop], survey.naming))}")


def _survey_target(target: str, settings: "Settings") -> "Survey":
    from chaoskit.project.requests import run_request
    from chaoskit.targets.survey import survey

    interposer = {"interposer": settings["interposer"]} if "interposer" in settings else {}
    return survey(run_request({"target": target, **interposer}))


def _survey_program(program: tuple[str, ...], settings: "Settings") -> "Survey":
    """A command has no checkpoint, so phases are suggested for all that it does."""
    from chaoskit.project.requests import check_request
    from chaoskit.sweep.record import naming_of, record_clean_runs
    from chaoskit.system.command import CommandSystem
    from chaoskit.system.scratch import Scratch
    from chaoskit.targets.survey import Survey

    with Scratch() as scratch:
        runs = record_clean_runs(CommandSystem(check_request(program, settings), scratch))
    ops = runs[0].trace.ops
    return Survey(range(len(ops)), naming_of(runs), runs[0])

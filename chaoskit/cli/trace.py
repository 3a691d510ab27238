"""`chaoskit trace`. It shows what the record stage has found, and stops there."""

from contextlib import closing
from typing import TYPE_CHECKING

import click

from chaoskit.cli.options import TAKES_A_PROGRAM, RequestCommand

if TYPE_CHECKING:
    from chaoskit.core.naming import Naming
    from chaoskit.core.op import Op
    from chaoskit.project.options import Settings

_MAX_OPERAND_WIDTH = 50


@click.command(
    "trace",
    cls=RequestCommand,
    only=("copy", "setup", "watch", "home", "ignore", "user", "reads", "interposer", "timeout"),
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
    ops, naming, span = _record_target(target, settings) if target else _record_program(program, settings)
    shows_reads = settings.get("reads")
    points = {index: point for index, point in naming.points(ops).items() if shows_reads or not point.only_looks}
    steps = steps_of(ops, dict.fromkeys(points, ""), span)
    width = min(_MAX_OPERAND_WIDTH, max((len(step.operand) for step in steps.values()), default=0))
    lines = []
    for index, step in steps.items():
        note = f"  ({step.note})" if step.note else ""
        lines.append(f"{step.number:4}  {step.op:10} {step.operand:{width}}  {points.get(index, '')}{note}".rstrip())
    click.echo("\n".join(lines))
    if target or phases:
        click.echo(f"\n{declaration(suggest_phases(ops[span.start : span.stop], naming))}")


def _record_target(target: str, settings: "Settings") -> tuple[list["Op"], "Naming", range]:
    """The range has the indexes of the operations to show."""
    from chaoskit.cli.progress import say
    from chaoskit.project.requests import run_request
    from chaoskit.sweep.restarts import until_unstopped
    from chaoskit.targets.setting_up import Templates
    from chaoskit.targets.survey import Surveyor

    interposer = {"interposer": settings["interposer"]} if "interposer" in settings else {}
    with closing(Templates()) as templates:
        surveyor = Surveyor(run_request({"target": target, **interposer}), templates)
        found = until_unstopped(surveyor, surveyor.survey, say)
    return found.ops, found.naming, found.phases_span


def _record_program(program: tuple[str, ...], settings: "Settings") -> tuple[list["Op"], "Naming", range]:
    """A command has no checkpoint, so phases are suggested for all that it does."""
    from chaoskit.cli.progress import say
    from chaoskit.project.requests import check_request
    from chaoskit.sweep.listing import list_operations
    from chaoskit.sweep.restarts import on_system
    from chaoskit.system.command import CommandSystem
    from chaoskit.system.server import scratch_for

    request = check_request(program, settings)
    with scratch_for(request) as scratch:
        ops, naming = on_system(CommandSystem(request, scratch), list_operations, say)
    return ops, naming, range(len(ops))

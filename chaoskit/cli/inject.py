"""`chaoskit inject`. sweep/inject.py makes the one run, and nothing is judged."""

from typing import TYPE_CHECKING

import click

from chaoskit.cli import exit_status
from chaoskit.cli.attendants import Prompt
from chaoskit.cli.keeping import place_to_keep, say_kept
from chaoskit.cli.options import RequestCommand

if TYPE_CHECKING:
    from chaoskit.core.run import Run
    from chaoskit.project.options import Settings


class _RulesThenProgram(RequestCommand):
    """Splits the arguments at `--` before click drops it, since nothing else separates the rules from the program."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        if not args[end + 1 :]:
            raise click.UsageError("Name the program after --, as in: inject kill@write:f#1 -- ./program", ctx)
        ctx.params["program"] = tuple(args[end + 1 :])
        return rest


@click.command(
    "inject",
    cls=_RulesThenProgram,
    only=("copy", "setup", "watch", "home", "ignore", "user", "interposer", "seed", "timeout"),
)
@click.option("--wal", metavar="PATTERN", help="The open file that unlink-wal unlinks.  [default: the point's]")
@click.option("--soak", is_flag=True, help="Record nothing, so that it can run for long, and fast under preload.")
@click.argument("rules", nargs=-1, required=True, metavar="RULE... -- CMD...")
def command(rules: tuple[str, ...], program: tuple[str, ...], wal: str | None, soak: bool, settings: "Settings") -> int:
    """Run a program once with the given faults, and judge nothing.

    A rule is FAULT@OP:PATH#N. PATH may hold * and **; without #N every such operation is struck, and with
    #N+ the Nth and all later ones. The exit status is 0 if every rule fired, and 3 if not.
    corrupt:flip@byte:PATH#OFFSET and its like damage a file before the program starts.
    """
    from chaoskit.cli.progress import say
    from chaoskit.core.schedule import Schedule
    from chaoskit.project.requests import check_request
    from chaoskit.report.findings import timeline_lines
    from chaoskit.sweep.explain import timeline_of
    from chaoskit.sweep.inject import inject
    from chaoskit.workload.attended import AttendedWorkload

    schedules = [Schedule.parse(rule) for rule in rules]
    request = check_request(program, settings)
    keep = place_to_keep("inject")
    run = inject(request, schedules, AttendedWorkload(Prompt(), wal, request.timeout_s, records=not soak), keep, say)
    for line in [] if soak else timeline_lines(timeline_of(run)):
        click.echo(line, err=True)
    click.echo(f"The program {_ending_of(run)}.", err=True)
    say_kept(keep)
    for rule in run.unfired:
        click.echo(f"INCONCLUSIVE  {rule} never fired. `chaoskit trace` shows the points.", err=True)
    return exit_status.INCONCLUSIVE if run.unfired else exit_status.PASS


def _ending_of(run: "Run") -> str:
    if run.timed_out:
        return "timed out"
    return f"exited {run.history.exit_status}" if run.history.exited else "was killed"

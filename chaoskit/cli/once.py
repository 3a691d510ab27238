"""The commands that make one run: `repro`, `trace` and `inject`."""

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from chaoskit.cli import options
from chaoskit.cli.holds import Gdb, Prompt
from chaoskit.cli.sweeps import EXIT_STATUS
from chaoskit.core.errors import UsageError

if TYPE_CHECKING:
    from chaoskit.core.request import CheckRequest, RunRequest
    from chaoskit.core.result import Report


def _place_to_keep(name: str) -> Path:
    """A new directory each time: the user may still be looking at an earlier one."""
    import re
    import tempfile

    from chaoskit.project import records

    try:
        home: Path | None = records.make_home().resolve()
    except OSError:
        home = None
    return Path(tempfile.mkdtemp(prefix=re.sub(r"[^A-Za-z0-9]+", "-", name)[:40] + "-", dir=home))


def _say_kept(keep: Path) -> None:
    shown = os.path.relpath(keep) if keep.is_relative_to(Path.cwd()) else keep
    click.echo(f"The directory is kept in {shown}")


def _confirm(request: "CheckRequest | RunRequest", yes: bool) -> None:
    """A report is data, so what it would have run is shown first."""
    from chaoskit.core.request import RunRequest
    from chaoskit.core.timeline import printable

    if isinstance(request, RunRequest):
        if request.target_source is None:
            return
        scripts = {"target": request.target if Path(request.target).is_file() else f"\n{request.target_source}"}
    else:
        scripts = {name: getattr(request, name) for name in ("setup", "ready", "client", "verify", "observe")}
        copies = (f"{item.name} (from {'the report' if item.archive else item.source})" for item in request.copies)
        scripts |= {"command": shlex.join(request.command), "copies": ", ".join(copies)}
    click.echo("The report holds these commands:")
    for name, script in scripts.items():
        if script:
            click.echo(printable(f"  {name + ':':9} {script}"))
    if not yes and not sys.stdin.isatty():
        raise UsageError("add --yes to run them.")
    if not yes:
        click.confirm("Run them?", abort=True)


def _earlier_run(source: Path | None, name: str | None, id: str, mutant: str | None) -> "Report | None":
    from chaoskit.core.request import RunRequest
    from chaoskit.project import records, stored

    if name and not source:
        runs = (run for run in map(stored.load, reversed(records.finished())) if run.request.name == name)
        if not (newest := next(runs, None)):
            raise UsageError(f"no run of {name!r} is recorded here. Run `chaoskit suite`.")
        return newest
    if not source and not records.finished():
        return None
    report = stored.load(source or records.last())
    if isinstance(report.request, RunRequest):
        return report if mutant in (None, report.request.mutant) else None
    if source and mutant:
        raise UsageError("--mutant is for the bundled cases, and this report is from `check`.")
    names_a_phase = id.startswith(("scenario:", "load:", "mutant:")) or (
        "@" in id and ":" not in id.partition("@")[2].removesuffix(":after")
    )
    return None if not source and (mutant or names_a_phase) else report


@click.command()
@click.argument("id")
@click.option("--from", "source", type=click.Path(path_type=Path), metavar="REPORT", help="A report from --json.")
@click.option("--of", "name", metavar="NAME", help="The last run of this check or target in chaoskit.toml.")
@click.option("--mutant", metavar="NAME", help="Use the bundled cases, on this mutant.")
@click.option("--finding", type=click.IntRange(1), default=1, metavar="N", help="Which of the point's findings.")
@click.option("--hold", is_flag=True, help="Stop at the point, and print the pid and the directory.")
@click.option("--gdb", is_flag=True, help="Open gdb, stopped at the point.")
@click.option("--yes", is_flag=True, help="Run the report's commands without asking.")
def repro(
    id: str, source: Path | None, name: str | None, mutant: str | None, finding: int, hold: bool, gdb: bool, yes: bool
) -> int:
    """Try one fault point again, and keep the damaged directory.

    The point is from the last run in this directory, or from the bundled cases if there is none.
    """
    from chaoskit.cli.progress import Bar
    from chaoskit.core.request import RunRequest
    from chaoskit.report import terminal
    from chaoskit.sweep import repro as again

    debugger = Gdb() if gdb else None
    earlier = _earlier_run(source, name, id, mutant)
    request = earlier.request if earlier else RunRequest(mutant=mutant)
    if source:
        _confirm(request, yes)
    rule = again.parse_id(request, id)
    recorded = again.recorded_finding(earlier.trials if earlier else [], rule, finding)
    keep = _place_to_keep(id)
    keep.rmdir()
    with Bar() as bar:
        report = again.repro(request, rule, recorded, debugger or (Prompt() if hold else None), keep, bar)
    click.echo(terminal.render(report, table=False))
    if keep.exists():
        _say_kept(keep)
    return EXIT_STATUS[report.verdict]


@click.command(context_settings=options.TAKES_A_PROGRAM)
@options.starting_state
@options.reads
@options.interposer
@options.timeout
@click.option("--target", metavar="T", help="Instead of CMD, record this target's checkpoint, and suggest its phases.")
@click.option("--phases", is_flag=True, help="Suggest phases for CMD.")
@options.program
def trace(target: str | None, phases: bool, **request: Any) -> None:
    """Show a program's file operations and their fault points.

    Put a fault and @ before a point to get an id: kill@write:app.db#3.
    """
    from chaoskit.core.suggestions import declaration, suggest_phases
    from chaoskit.core.timeline import steps_of
    from chaoskit.sweep import single

    if bool(target) == bool(request["command"]):
        raise click.UsageError("Name a program after --, or a --target.")
    if target:
        ops, naming, span = single.trace_target(target, request["interposer"])
    else:
        ops, naming, span = single.trace(options.check_request(**request))
    points = {at: point for at, point in naming.points(ops).items() if request["reads"] or not point.only_looks}
    steps = {at: step for at, step in steps_of(ops, dict.fromkeys(points, "")).items() if at in span}
    width = min(50, max((len(step.operand) for step in steps.values()), default=0))
    for at, step in steps.items():
        note = f"  ({step.note})" if step.note else ""
        click.echo(f"{step.number:4}  {step.op:10} {step.operand:{width}}  {points.get(at, '')}{note}".rstrip())
    if target or phases:
        click.echo(f"\n{declaration(suggest_phases(ops[span.start : span.stop], naming))}")


class _RulesThenProgram(click.Command):
    """Click drops the `--`, which is all that tells the rules from the program."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        if not args[end + 1 :]:
            raise click.UsageError("Name the program after --, as in: inject kill@write:f#1 -- ./program", ctx)
        ctx.params["command"] = tuple(args[end + 1 :])
        return rest


@click.command(cls=_RulesThenProgram)
@options.starting_state
@click.option("--wal", metavar="PATTERN", help="The open file that unlink-wal unlinks.  [default: the point's]")
@options.interposer
@click.option("--soak", is_flag=True, help="Record nothing, so that it can run for long, and fast under preload.")
@options.seed
@options.timeout
@click.argument("rules", nargs=-1, required=True, metavar="RULE... -- CMD...")
def inject(rules: tuple[str, ...], wal: str | None, soak: bool, **request: Any) -> int:
    """Run a program once with the given faults, and judge nothing.

    A rule is FAULT@OP:PATH#N. PATH may hold * and **; without #N every such operation is struck, and with
    #N+ the Nth and all later ones. The exit status is 0 if every rule fired, and 3 if not.
    """
    from chaoskit.core.rule import Rule
    from chaoskit.report.findings import timeline_lines
    from chaoskit.sweep import single

    parsed, asked = [Rule.parse(rule) for rule in rules], options.check_request(**request)
    keep = _place_to_keep("inject")
    keep.rmdir()
    done = single.inject(asked, parsed, wal, Prompt(), keep, records=not soak)
    for line in timeline_lines(done.timeline):
        click.echo(line, err=True)
    ending = "timed out" if done.timed_out else "was killed" if done.status is None else f"exited {done.status}"
    click.echo(f"The program {ending}.", err=True)
    _say_kept(keep)
    for rule in done.unfired:
        click.echo(f"INCONCLUSIVE  {rule} never fired. `chaoskit trace` shows the points.", err=True)
    return EXIT_STATUS["inconclusive" if done.unfired else "pass"]

"""`chaoskit repro`. project/repro.py takes the one trial through the pipeline."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from chaoskit.cli import completion, exit_status, screen
from chaoskit.cli.attendants import Gdb, Prompt
from chaoskit.cli.keeping import place_to_keep, say_kept
from chaoskit.cli.options import RequestCommand
from chaoskit.cli.project_top import enter_project
from chaoskit.core.errors import UsageError

if TYPE_CHECKING:
    from chaoskit.core.request import Request
    from chaoskit.project.options import Settings


@click.command("repro", cls=RequestCommand, only=("budget",))
@click.argument("trial_id", metavar="ID", shell_complete=completion.failed_trials)
@click.option("--from", "source", type=click.Path(path_type=Path), metavar="REPORT", help="A report from --json.")
@click.option(
    "--of",
    "name",
    metavar="NAME",
    shell_complete=completion.check_and_target_names,
    help="The last run of this check or target in chaoskit.toml.",
)
@click.option("--mutant", metavar="NAME", help="Use the bundled cases, on this mutant.")
@click.option("--finding", type=click.IntRange(1), default=1, metavar="N", help="Which of the point's findings.")
@click.option("--hold", is_flag=True, help="Stop at the point, and print the pid and the directory.")
@click.option("--gdb", is_flag=True, help="Open gdb, stopped at the point.")
@click.option("--yes", is_flag=True, help="Run the report's commands without asking.")
def command(
    trial_id: str,
    source: Path | None,
    name: str | None,
    mutant: str | None,
    finding: int,
    hold: bool,
    gdb: bool,
    yes: bool,
    settings: "Settings",
) -> int:
    """Try one fault point again, and keep the damaged directory.

    The point is from the last run in this directory, or from the bundled cases if there is none.
    """
    from chaoskit.cli.progress import progress_bar
    from chaoskit.project.repro import Repro, earlier_run, request_of

    attendant: Gdb | Prompt | None = None
    if gdb or hold:
        if settings:
            raise click.UsageError("--budget can't wait for a person. Leave it out with --hold or --gdb.")
        attendant = Gdb() if gdb else Prompt()
    if name and not source:
        enter_project()
    earlier = earlier_run(trial_id, source, name, mutant)
    request, relocation = request_of(earlier, mutant)
    if source:
        _confirm(request, yes)
    repro = Repro.of(request, relocation, earlier, trial_id, finding)
    keep = place_to_keep(trial_id)
    with progress_bar(announces=False) as bar:
        report = repro.run(keep, attendant, bar, settings.get("budget_s"))
    # A finding has its number in the earlier report, and not in this one.
    numbered = ["--finding", str(finding)] if finding > 1 else []
    chosen = ["--from", str(source), *(["--yes"] if yes else [])] if source else ["--of", name] if name else []
    as_typed = shlex.join(["chaoskit", "repro", *chosen, *numbered, trial_id])
    is_renumbered = finding > 1 or sum(len(trial.findings) for trial in report.trials) > 1
    again = (lambda *_: as_typed) if source or (earlier and is_renumbered) else None
    screen.show_report(report, table=False, again=again)
    if keep.exists():
        say_kept(keep)
    return exit_status.OF_VERDICT[report.verdict]


def _confirm(request: "Request", yes: bool) -> None:
    """Shows the commands in a report and asks before they run, since anyone may have written that report."""
    from chaoskit.core.timeline import printable

    code = _code_in(request)
    if not code:
        return
    click.echo("The report holds these commands:")
    for name, text in code.items():
        click.echo(printable(f"  {name + ':':9} {text}"))
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError("add --yes to run them.")
    click.confirm("Run them?", abort=True)


def _code_in(request: "Request") -> dict[str, str]:
    from chaoskit.core.request import RunRequest

    if isinstance(request, RunRequest):
        files = dict(zip(request.cases, request.case_sources, strict=False))
        shown = {f"case {number}": _file_or_text(*each) for number, each in enumerate(files.items(), 1)}
        if request.target_source is None:
            return shown
        return {"target": _file_or_text(request.target, request.target_source), **shown}
    copies = (f"{item.name} (from {'the report' if item.archive else item.source})" for item in request.copies)
    code = {
        "setup": request.setup,
        "ready": request.ready,
        "client": request.client,
        "verify": request.verify,
        "observe": request.observe,
        "command": shlex.join(request.command),
        "copies": ", ".join(copies),
        "user": request.user,
        "ignore": shlex.join(request.ignore),  # What this names outside is changed for real.
    }
    return {name: text for name, text in code.items() if text}


def _file_or_text(path: str, source: str) -> str:
    """A file that is here is run in place of the report's copy."""
    return path if Path(path).is_file() else f"\n{source}"

"""`chaoskit check`. It makes a request, and project/recorded_sweep.py takes that through the pipeline."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from chaoskit.cli import completion
from chaoskit.cli.options import TAKES_A_PROGRAM, RequestCommand
from chaoskit.cli.outputs import deliver, output_options
from chaoskit.cli.sweeping import names_no_run, resume_option, run_with_progress

if TYPE_CHECKING:
    from chaoskit.project.options import Settings


@click.command("check", cls=RequestCommand, context_settings=TAKES_A_PROGRAM)
@output_options
@resume_option
@click.argument("program", nargs=-1, metavar="-- CMD...", shell_complete=completion.paths)
def command(program: tuple[str, ...], settings: "Settings", resume: bool, **outputs: Path | None) -> int:
    """Try every fault point of your own program.

    CMD runs in a scratch directory, which {dir} and $CHAOSKIT_DIR name. With no checker, the files that it
    changes must be all as before or all as after.

    \b
    Example:
      chaoskit check --copy config.json -- python save.py
    """
    from chaoskit.core.request import CheckRequest
    from chaoskit.project import project_file
    from chaoskit.project.recorded_sweep import RecordedSweep
    from chaoskit.project.requests import check_request

    project = project_file.load()
    if resume and not program and names_no_run(settings):
        sweep = RecordedSweep.resumed(CheckRequest, None, project)
    elif resume and not program:
        raise click.UsageError("--resume keeps the options of the interrupted run. Give it alone, or with --jobs.")
    elif not program:
        raise click.UsageError("Missing argument '-- CMD...'.")
    elif resume:
        sweep = RecordedSweep.resumed(CheckRequest, check_request(program, settings), project)
    else:
        sweep = RecordedSweep.new(check_request(program, settings))
    return deliver(run_with_progress(sweep, project), outputs)

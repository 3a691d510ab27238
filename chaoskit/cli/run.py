"""`chaoskit run`. It makes a request, and project/recorded_sweep.py takes that through the pipeline."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from chaoskit.cli.options import RequestCommand
from chaoskit.cli.outputs import deliver, output_options
from chaoskit.cli.sweeping import names_no_run, resume_option, run_with_progress

if TYPE_CHECKING:
    from chaoskit.project.options import Settings


@click.command("run", cls=RequestCommand, options_of="run")
@output_options
@resume_option
def command(settings: "Settings", resume: bool, **outputs: Path | None) -> int:
    """Run the bundled cases: each fault at each phase, the recovery scenarios and the load gates."""
    from chaoskit.core.request import RunRequest
    from chaoskit.project import project_file
    from chaoskit.project.recorded_sweep import RecordedSweep
    from chaoskit.project.requests import run_request

    project = project_file.load()
    if resume:
        sweep = RecordedSweep.resumed(RunRequest, None if names_no_run(settings) else run_request(settings), project)
    else:
        sweep = RecordedSweep.new(run_request(settings))
    return deliver(run_with_progress(sweep, project), outputs)

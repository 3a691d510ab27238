"""What `check`, `run` and `suite` share: they start or resume a recorded sweep, and show its progress."""

from typing import TYPE_CHECKING

import click

from chaoskit.cli import screen

if TYPE_CHECKING:
    from chaoskit.core.result import Report
    from chaoskit.project.config import Project
    from chaoskit.project.options import Settings
    from chaoskit.project.recorded_sweep import RecordedSweep

resume_option = click.option("--resume", is_flag=True, help="Complete the run that was last interrupted here.")


def names_no_run(settings: "Settings") -> bool:
    """Says whether no option but --jobs was typed. --resume then takes the options of the interrupted run."""
    return settings.keys() <= {"jobs"}


def run_with_progress(sweep: "RecordedSweep", project: "Project") -> "Report":
    from chaoskit.cli.progress import progress_bar
    from chaoskit.report.findings import plural
    from chaoskit.sweep.pipeline import Interrupted

    try:
        with progress_bar() as bar:
            return sweep.run(bar, project.keep_runs)
    except KeyboardInterrupt as interruption:
        if isinstance(interruption, Interrupted):
            click.echo()
            screen.show_report(interruption.report)
        if sweep.kept_trials is not None:
            click.echo(f"\nchaoskit: kept {plural(sweep.kept_trials, 'trial')}. --resume completes the run.", err=True)
        raise

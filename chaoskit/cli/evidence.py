"""`chaoskit evidence`. It reads a finished report."""

from pathlib import Path

import click

from chaoskit.cli.project_top import enter_project_for_its_runs
from chaoskit.core.errors import UsageError, unknown_name

_MAX_SUGGESTED_IDS = 200


@click.command("evidence")
@click.argument("trial_id", metavar="ID")
@click.option("--from", "source", type=click.Path(path_type=Path), metavar="REPORT", help="A report from --json.")
def command(trial_id: str, source: Path | None) -> None:
    """Print the trace and the logs that a failing trial has kept."""
    from chaoskit.core.evidence import unpack
    from chaoskit.core.timeline import printable
    from chaoskit.project import records, stored

    if not source:
        enter_project_for_its_runs()
    failed = {trial.id: trial for trial in stored.load(source or records.last()).trials if trial.verdict != "pass"}
    if not failed:
        raise UsageError(f"no trial has failed in {source or 'the last run'}. Name another report with --from.")
    if trial_id not in failed:
        raise unknown_name("failing trial", trial_id, list(failed)[:_MAX_SUGGESTED_IDS])
    files = failed[trial_id].evidence
    if not files and failed[trial_id].is_power_cut:
        # The power cuts share one recording, which only one of them keeps.
        files = next((trial.evidence for trial in failed.values() if trial.is_power_cut and trial.evidence), {})
    for name, kept in files.items():
        click.echo(f"== {name} (cut: this is its end)" if kept.cut else f"== {name}")
        click.echo(printable(unpack(kept).decode(errors="backslashreplace").expandtabs(12).rstrip("\n")))

"""`chaoskit suite`. It takes each request of a profile in chaoskit.toml through the pipeline."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from chaoskit.cli import exit_status
from chaoskit.cli.options import RequestCommand
from chaoskit.cli.outputs import Outputs, write_outputs
from chaoskit.cli.sweeping import run_with_progress

if TYPE_CHECKING:
    from chaoskit.core.request import Request
    from chaoskit.project.options import Settings

_SUFFIXES = {"json": "json", "html": "html", "junit": "xml", "markdown": "md"}


@click.command("suite", cls=RequestCommand, only=("jobs", "shard"))
@click.argument("profile", default="quick")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Write every report here.")
def command(profile: str, out: Path | None, settings: "Settings") -> int:
    """Run the checks and targets of a profile in chaoskit.toml. A waived failure is shown, and does not fail it."""
    import datetime

    from chaoskit.core.timeline import printable
    from chaoskit.project import project_file, suite
    from chaoskit.project.recorded_sweep import RecordedSweep
    from chaoskit.project.waivers import waiver_note
    from chaoskit.report import terminal

    project = project_file.load()
    requests = suite.requests_of(project, profile, settings)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    verdicts = {}
    for request in requests:
        report = run_with_progress(RecordedSweep.new(request), project)
        today = datetime.datetime.now(datetime.UTC).date()
        click.echo(f"== {printable(request.label)}\n{terminal.render(report)}")
        for trial in report.trials:
            note = waiver_note(project, request.label, trial.id, today) if trial.verdict == "violation" else ""
            if note:
                click.echo(printable(f"{trial.id}: {note}"))
        verdicts[request.label] = suite.verdict_with_waivers(report, project, today)
        if out:
            write_outputs(report, _files_for(request, out))
    click.echo(printable("\n" + "\n".join(f"{verdict.upper():14}{label}" for label, verdict in verdicts.items())))
    worst = next(verdict for verdict in ("violation", "inconclusive", "pass") if verdict in verdicts.values())
    return exit_status.OF_VERDICT[worst]


def _files_for(request: "Request", directory: Path) -> Outputs:
    """Names the report files after the request. A character that is unsafe in a file name is written as %XX."""
    stem = re.sub(r"[^\w-]", lambda found: f"%{ord(found[0]):02x}", request.label)
    shard, shard_count = request.shard
    if shard_count > 1:
        stem += f"-{shard}"
    return {name: directory / f"{stem}.{suffix}" for name, suffix in _SUFFIXES.items()}

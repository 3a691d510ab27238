"""`chaoskit suite`. It takes each request of a profile in chaoskit.toml through the pipeline."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from chaoskit.cli import completion, exit_status, screen
from chaoskit.cli.options import RequestCommand
from chaoskit.cli.outputs import Outputs, deliver
from chaoskit.cli.project_top import enter_project
from chaoskit.cli.sweeping import run_with_progress

if TYPE_CHECKING:
    from chaoskit.core.request import Request
    from chaoskit.project.options import Settings

_SUFFIXES = {"json": "json", "html": "html", "junit": "xml", "markdown": "md"}


@click.command("suite", cls=RequestCommand, only=("jobs", "shard"))
@click.argument("profile", default="quick", shell_complete=completion.suite_names)
@click.argument("names", metavar="[NAME]...", nargs=-1, shell_complete=completion.suite_names)
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Write every report here.")
@click.option("--accept", "reason", metavar="REASON", help="Record the present findings as known, for this reason.")
def command(profile: str, names: tuple[str, ...], out: Path | None, reason: str | None, settings: "Settings") -> int:
    """Run the checks and targets of a profile in chaoskit.toml.

    The profile is `quick` unless you name another, such as `nightly`. With a NAME, only that check or target runs. A
    known failure is shown, and does not fail the suite.
    """
    import datetime

    from chaoskit.core.timeline import printable
    from chaoskit.project import baseline, known, project_file, suite
    from chaoskit.project.recorded_sweep import RecordedSweep

    if reason is not None and not reason.strip():
        raise click.UsageError("--accept needs a reason, which whoever signs off a release will read.")
    as_typed = enter_project()
    out = out and as_typed(out)
    project, accepted = project_file.load(), baseline.load()
    if profile not in suite.profiles_of(project) and profile in (*project.checks, *project.targets):
        profile, names = "quick", (profile, *names)
    requests = suite.requests_of(project, profile, settings, names)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    reports, verdicts, at_first = [], {}, accepted
    for request in requests:
        report = run_with_progress(RecordedSweep.new(request), project)
        today = datetime.datetime.now(datetime.UTC).date()
        if reason:
            accepted = known.with_findings_of(report, accepted, reason, today)
        excuses = known.excuses_for(report, project, accepted, today)
        screen.show(f"== {printable(request.label)}")
        deliver(report, _files_for(request, out) if out else {}, excuses)
        reports.append(report)
        verdicts[request.label] = excuses.verdict
    remarks = [*known.on_idle_waivers(reports, project), *known.on_idle_entries(accepted, project)]
    if reason:
        remarks.append(baseline.replace_file(at_first, accepted))
    lines = [f"{verdict.upper():14}{label}" for label, verdict in verdicts.items()]
    screen.show(printable("".join(f"\n{line}\n" for line in remarks) + "\n" + "\n".join(lines)))
    worst = next(verdict for verdict in ("violation", "inconclusive", "pass") if verdict in verdicts.values())
    return exit_status.OF_VERDICT[worst]


def _files_for(request: "Request", directory: Path) -> Outputs:
    """Names the report files after the request. A character that is unsafe in a file name is written as %XX."""
    stem = re.sub(r"[^\w-]", lambda found: f"%{ord(found[0]):02x}", request.label)
    shard, shard_count = request.shard
    if shard_count > 1:
        stem += f"-{shard}"
    return {name: directory / f"{stem}.{suffix}" for name, suffix in _SUFFIXES.items()}

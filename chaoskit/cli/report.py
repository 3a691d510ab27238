"""`chaoskit report`. It reads finished reports, and project/nights.py compares them."""

from pathlib import Path

import click

from chaoskit.cli import exit_status, screen
from chaoskit.cli.outputs import excuses_in_a_suite, output_options, write_outputs
from chaoskit.cli.project_top import enter_project_for_its_runs


@click.command("report")
@click.argument("sources", metavar="[REPORT]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--days", type=click.IntRange(1, 3660), default=14, metavar="N", help="The window.  [default: 14]")
@click.option("--log", "logs", multiple=True, metavar="FILE", help="Count incidents in this log too.")
@click.option("--strict", is_flag=True, help="Exit 1 unless every night is clean.")
@output_options
def command(sources: tuple[Path, ...], days: int, logs: tuple[str, ...], strict: bool, **outputs: Path | None) -> int:
    """Compare the recorded runs, or these reports, night after night. The FILE options draw the newest."""
    import datetime

    from chaoskit.project import baseline, incidents, merging, nights, project_file, records, stored

    if not sources:
        as_typed = enter_project_for_its_runs()
        logs = tuple(str(as_typed(Path(log))) for log in logs)
        outputs = {name: path and as_typed(path) for name, path in outputs.items()}
    project = project_file.load()
    today = datetime.datetime.now(datetime.UTC).date()
    first_day = today - datetime.timedelta(days - 1)
    recorded = (
        () if sources else records.finished_since(first_day, lambda text: click.echo(f"warning: {text}", err=True))
    )
    runs = merging.merge([*map(stored.load, sources), *recorded])
    if any(outputs.values()):
        newest = runs[-1] if runs else stored.load(records.last())
        stored.require_intact(newest)
        write_outputs(newest, outputs, excuses_in_a_suite(newest))
    if not sources:
        runs += [run for run, _ in records.interrupted() if run.started.date() >= first_day]
    runs.sort(key=lambda run: run.started)
    tally = incidents.count(project.logs, [*project.logs.files, *logs])
    text, is_clean = nights.Window(runs, tally, project, baseline.load(), today, days).render()
    screen.show(text)
    return exit_status.VIOLATION if strict and not is_clean else exit_status.PASS

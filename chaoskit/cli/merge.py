"""`chaoskit merge`. It reads finished reports, and project/merging.py joins them."""

from pathlib import Path

import click

from chaoskit.cli.outputs import deliver, excuses_in_a_suite, output_options
from chaoskit.core.errors import UsageError


@click.command("merge")
@click.argument("sources", metavar="REPORT...", nargs=-1, required=True, type=click.Path(path_type=Path))
@output_options
def command(sources: tuple[Path, ...], **outputs: Path | None) -> int:
    """Make one report of a run's shards, and record it here. A missing shard makes it inconclusive."""
    from chaoskit.project import merging, project_file, records, stored

    run, *others = merging.merge(map(stored.load, sources))
    if others:
        raise UsageError(
            "these are not the shards of one run: their options, commits or builds differ, or one repeats."
        )
    stored.require_intact(run)
    records.save(run, project_file.load().keep_runs)
    return deliver(run, outputs, excuses_in_a_suite(run))

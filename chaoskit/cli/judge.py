"""`chaoskit judge`. It compares the writes that a stress trial has saved with what the recovered store held."""

from pathlib import Path

import click

from chaoskit.cli import exit_status
from chaoskit.core.errors import Inconclusive


@click.command("judge")
@click.argument("source", metavar="[REPORT]", required=False, type=click.Path(path_type=Path))
def command(source: Path | None) -> int:
    """Judge again the history that a stress has saved in a report, or in the last run."""
    from chaoskit.core.evidence import unpack
    from chaoskit.oracle import ledger_file
    from chaoskit.project import records, stored

    trials = stored.load(source or records.last()).trials
    kept = next((trial.evidence["history"] for trial in trials if "history" in trial.evidence), None)
    if not kept or kept.cut:
        raise Inconclusive("the report holds no whole history. `chaoskit run --scenarios stress` makes one.")
    ledger, found = ledger_file.decode(unpack(kept))
    groups = ledger.compare(found)
    verdict = "violation" if groups["lost"] or groups["unexpected"] or groups["duplicated"] else "pass"
    counts = ", ".join(f"{name} {len(keys)}" for name, keys in groups.items())
    click.echo(f"{verdict.upper()}: {len(ledger.acknowledged)} acknowledged, {counts}")
    return exit_status.OF_VERDICT[verdict]

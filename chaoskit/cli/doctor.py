"""`chaoskit doctor`. project/doctor.py makes the examinations."""

import click

from chaoskit.cli import exit_status


@click.command("doctor")
def command() -> int:
    """Check that this machine can run chaoskit, and clear what killed runs have left."""
    from chaoskit.project.doctor import examine

    results = list(examine())
    for result in results:
        click.echo(f"{result.health:6}{result.name:20}{result.detail}")
    return exit_status.OWN_ERROR if any(result.health == "FAIL" for result in results) else exit_status.PASS

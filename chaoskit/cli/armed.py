"""`chaoskit armed`. It talks to the process of a `chaoskit mount`."""

from pathlib import Path

import click

from chaoskit.cli.mounted import mountpoint_argument, show_reply


@click.command("armed")
@mountpoint_argument
def command(mountpoint: Path) -> None:
    """List a mount's rules, and how often each has fired."""
    from chaoskit.system import mounting

    show_reply(mounting.tell(mountpoint, "list"))

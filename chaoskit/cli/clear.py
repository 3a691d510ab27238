"""`chaoskit clear`. It talks to the process of a `chaoskit mount`."""

from pathlib import Path

import click

from chaoskit.cli.mounted import mountpoint_argument, show_reply


@click.command("clear")
@mountpoint_argument
@click.argument("rules", nargs=-1, metavar="[RULE]...")
def command(mountpoint: Path, rules: tuple[str, ...]) -> None:
    """Clear these rules of a mount, or all. Clearing a pause lets the held calls go on."""
    from chaoskit.system import mounting

    show_reply(mounting.tell(mountpoint, "clear", rules))

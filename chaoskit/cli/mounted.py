"""What `mount` and the commands that drive a mount from another shell have in common."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from chaoskit.system.mounting import Reply

mountpoint_argument = click.argument("mountpoint", type=click.Path(readable=False, path_type=Path))


def show_reply(reply: "Reply") -> None:
    for event in reply.events:
        click.echo(f"done: {event}")
    for rule, count in reply.firings.items():
        click.echo(f"{rule}  fired {count}")
    if not reply.firings:
        click.echo("No rule is armed.")

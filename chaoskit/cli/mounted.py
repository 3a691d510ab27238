"""What `mount` and the commands that drive a mount from another shell have in common."""

from collections.abc import Mapping
from pathlib import Path

import click

mountpoint_argument = click.argument("mountpoint", type=click.Path(readable=False, path_type=Path))


def show_rules(firings: Mapping[str, int]) -> None:
    for rule, count in firings.items():
        click.echo(f"{rule}  fired {count}")
    if not firings:
        click.echo("No rule is armed.")

"""`chaoskit arm`. It talks to the process of a `chaoskit mount`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from chaoskit.cli.mounted import mountpoint_argument, show_rules
from chaoskit.cli.options import RequestCommand

if TYPE_CHECKING:
    from chaoskit.project.options import Settings


@click.command("arm", cls=RequestCommand, only=("seed",))
@mountpoint_argument
@click.argument("rules", nargs=-1, required=True, metavar="RULE...")
def command(mountpoint: Path, rules: tuple[str, ...], settings: "Settings") -> None:
    """Arm faults on a mount. They are in force when this returns.

    \b
    Examples:
      'enospc@write:**'          every write
      'eio@fsync:*.log#3'        the third from now; #3-5 and #3+ for more
      'eio@write:**#10%'         one in ten, by --seed
      'delay=200ms@fsync:**'     a slow disk
    """
    from chaoskit.system import mounting

    show_rules(mounting.tell(mountpoint, "arm", rules, **settings))

"""`chaoskit arm`. It talks to the process of a `chaoskit mount`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from chaoskit.cli.mounted import mountpoint_argument, show_reply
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
      power-loss                 now: all that is unsynced is lost; with --seed, some
      'power-loss@rename:**#1'   the same, at a point
      'corrupt:flip@byte:db#99'  now: a bit of that byte; or at a point, as above
    """
    from chaoskit.system import mounting

    show_reply(mounting.tell(mountpoint, "arm", rules, **settings))

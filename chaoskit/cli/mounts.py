"""`mount`, and the commands that drive a mount from another shell."""

from contextlib import suppress
from pathlib import Path

import click

from chaoskit.cli import options

_mountpoint = click.argument("mountpoint", type=click.Path(readable=False, path_type=Path))


def _show(firings: dict[str, int]) -> None:
    for rule, count in firings.items():
        click.echo(f"{rule}  fired {count}")
    if not firings:
        click.echo("No rule is armed.")


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@_mountpoint
@click.option("--nfs", is_flag=True, help="Behave as NFS: .nfsXXXX files, leased locks, ESTALE and late errors.")
@click.option(
    "--lease",
    "lease_s",
    type=float,
    callback=options.seconds,
    default=90.0,
    metavar="S",
    help="How long --nfs keeps a killed holder's locks.  [default: 90]",
)
@click.option("--allow-other", is_flag=True, help="Let other users' programs use the mount.")
def mount(directory: Path, mountpoint: Path, nfs: bool, lease_s: float, allow_other: bool) -> None:
    """Show DIR at MOUNTPOINT, with faults that are armed while it runs.

    It stays in the foreground, and unmounts when it ends. Use `arm`, `armed` and `clear` from another shell.
    """
    from chaoskit.interpose.fuse.mounts import MountOptions
    from chaoskit.system import mounting

    def announce(point: Path) -> None:
        click.echo(f"mounted on {point}. Ctrl-C unmounts. Try: chaoskit arm MOUNTPOINT 'enospc@write:**'")

    mounting.serve(directory, mountpoint, MountOptions(nfs, lease_s, allow_other), announce)
    with suppress(BrokenPipeError):
        click.echo("unmounted")


@click.command()
@_mountpoint
@click.argument("rules", nargs=-1, required=True, metavar="RULE...")
@options.seed
def arm(mountpoint: Path, rules: tuple[str, ...], seed: int) -> None:
    """Arm faults on a mount. They are in force when this returns.

    \b
    Examples:
      'enospc@write:**'          every write
      'eio@fsync:*.log#3'        the third from now; #3-5 and #3+ for more
      'eio@write:**#10%'         one in ten, by --seed
      'delay=200ms@fsync:**'     a slow disk
    """
    from chaoskit.system import mounting

    _show(mounting.tell(mountpoint, "arm", rules, seed))


@click.command()
@_mountpoint
def armed(mountpoint: Path) -> None:
    """List a mount's rules, and how often each has fired."""
    from chaoskit.system import mounting

    _show(mounting.tell(mountpoint, "list"))


@click.command()
@_mountpoint
@click.argument("rules", nargs=-1, metavar="[RULE]...")
def clear(mountpoint: Path, rules: tuple[str, ...]) -> None:
    """Clear these rules of a mount, or all. Clearing a pause lets the held calls go on."""
    from chaoskit.system import mounting

    _show(mounting.tell(mountpoint, "clear", rules))

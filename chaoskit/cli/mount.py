"""`chaoskit mount`. It injects faults into a program that is not chaoskit's, and so is outside the pipeline."""

from contextlib import suppress
from pathlib import Path

import click

from chaoskit.cli.mounted import mountpoint_argument
from chaoskit.core.errors import UsageError


def _seconds(context: click.Context, option: click.Parameter, value: str) -> float:
    from chaoskit.core.option import SECONDS

    try:
        SECONDS.require_in_range(value)
    except UsageError as error:
        raise click.BadParameter(str(error)) from None
    return float(SECONDS.convert(value))


@click.command("mount")
@click.argument("directory", metavar="DIR", type=click.Path(path_type=Path))
@mountpoint_argument
@click.option("--nfs", is_flag=True, help="Behave as NFS: .nfsXXXX files, leased locks, ESTALE and late errors.")
@click.option(
    "--lease",
    "lease_s",
    callback=_seconds,
    default="90",
    metavar="S",
    help="How long --nfs keeps a killed holder's locks: seconds, or 2m.  [default: 90]",
)
@click.option("--allow-other", is_flag=True, help="Let other users' programs use the mount.")
def command(directory: Path, mountpoint: Path, nfs: bool, lease_s: float, allow_other: bool) -> None:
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

"""Where `repro` and `inject` keep the directory that their run has left."""

import os
import re
from pathlib import Path

import click

_MAX_NAME_LENGTH = 36  # The line that names the directory then fits 80 columns.


def place_to_keep(name: str) -> Path:
    """Gives a path that does not exist yet. It is a new one each time, since the user may be looking at the last."""
    import tempfile

    from chaoskit.project import records

    try:
        home: Path | None = records.make_home().resolve()
    except OSError:
        # Where .chaoskit/ can't be made, the temporary directory will do.
        home = None
    prefix = re.sub(r"[^A-Za-z0-9]+", "-", name)[:_MAX_NAME_LENGTH]
    place = Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=home))
    place.rmdir()
    return place


def say_kept(place: Path) -> None:
    from chaoskit.system.disk import home_of_copies

    shown = Path(os.path.relpath(place)) if place.is_relative_to(Path.cwd()) else place
    click.echo(f"The directory is kept in {shown}")
    if home_of_copies(place).exists():
        click.echo(f"The further watched directories are kept in {home_of_copies(shown)}")

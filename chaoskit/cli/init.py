"""`chaoskit init`. It copies starter.toml, which lies beside this file."""

import click

from chaoskit.core.errors import UsageError


@click.command("init")
def command() -> None:
    """Write a starter chaoskit.toml."""
    from importlib import resources

    from chaoskit.project.project_file import PROJECT_FILE

    try:
        with PROJECT_FILE.open("x") as file:
            file.write(resources.files(__package__).joinpath("starter.toml").read_text())
    except FileExistsError:
        raise UsageError(f"{PROJECT_FILE} is there already, and is left as it is.") from None
    click.echo(f"Wrote {PROJECT_FILE}. Try it with `chaoskit suite`.")

"""The commands that tell what there is: `list` and `doctor`."""

from collections.abc import Mapping

import click

_TOPICS = ("faults", "phases", "scenarios", "mutants", "targets", "kinds")


def _described(topic: str, target_name: str) -> Mapping[str, str]:
    from chaoskit.core import fault, result
    from chaoskit.core.request import RunRequest
    from chaoskit.sweep.target import catalogue, load_target, with_source

    target = load_target(with_source(RunRequest(target=target_name)))
    return {
        "faults": {name: row.summary for name, row in fault.FAULTS.items()},
        "phases": {p.name: f"{p.op} {p.path}" + f", after {p.after}" * bool(p.after) for p in target.phases},
        "scenarios": catalogue().SCENARIOS,
        "mutants": target.mutants,
        "targets": {name: found.__doc__ or "" for name, found in catalogue().TARGETS.items()},
        "kinds": result.CAUSES | result.TITLES,
    }[topic]


@click.command("list")
@click.argument("topic", type=click.Choice(_TOPICS), required=False)
@click.option("--target", default="refstore", metavar="T", help="Whose phases and mutants.")
def list_(topic: str | None, target: str) -> None:
    """Print the names of one topic, one a line; or describe them all."""
    if topic:
        click.echo("".join(f"{name}\n" for name in _described(topic, target)), nl=False)
        return
    for each in _TOPICS:
        click.echo(f"{each}:")
        for name, description in _described(each, target).items():
            click.echo(f"  {name:30}{description}")


@click.command()
def doctor() -> int:
    """Check that this machine can run chaoskit, and clear what killed runs have left."""
    from chaoskit.sweep.doctor import examine

    results = list(examine())
    for result in results:
        click.echo(f"{result.health:6}{result.name:20}{result.detail}")
    return 4 if any(result.health == "FAIL" for result in results) else 0

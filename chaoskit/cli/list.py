"""`chaoskit list`. It names what the fault table and the bundled cases offer."""

from collections.abc import Iterable, Mapping

import click

from chaoskit.cli import screen

_TOPICS = ("faults", "phases", "scenarios", "mutants", "targets", "kinds")


@click.command("list")
@click.argument("topic", type=click.Choice(_TOPICS), required=False)
@click.option("--target", metavar="T", help="Whose phases and mutants.")
def command(topic: str | None, target: str | None) -> None:
    """Print the names of one topic, one a line; or describe them all.

    `list kinds` also explains each kind of finding. That goes to stderr, so a script still reads only the names.
    """
    topics = _topics(target)
    if topic == "kinds":
        _explain(topics[topic])
        return
    if topic:
        for name in topics[topic]:
            click.echo(name)
        return
    for title, entries in topics.items():
        click.echo(f"{title}:")
        for name, description in entries.items():
            click.echo(f"  {name:30}{description}")


def _explain(kinds: Iterable[str]) -> None:
    from chaoskit.report import guide

    entries = guide.entries()
    for name in kinds:
        click.echo(name)
        click.echo(screen.fitted("\n".join(guide.lines_for(entries[name]))), err=True)


def _topics(target_name: str | None) -> dict[str, Mapping[str, str]]:
    from chaoskit.core.fault import FAULTS
    from chaoskit.project.requests import kinds_of_finding, run_request
    from chaoskit.targets import rounds
    from chaoskit.targets.catalogue import catalogue, descriptions
    from chaoskit.targets.loader import load_target

    target = load_target(run_request({} if target_name is None else {"target": target_name}))
    phases = {}
    for phase in target.phases:
        phases[phase.name] = (
            f"{phase.op} {phase.path}, after {phase.after}" if phase.after else f"{phase.op} {phase.path}"
        )
    return {
        "faults": {name: fault.summary for name, fault in FAULTS.items()},
        "phases": phases,
        "scenarios": {**descriptions().SCENARIOS, rounds.NAMES[1]: rounds.INVARIANT},
        "mutants": target.mutants,
        "targets": {name: bundled.__doc__ or "" for name, bundled in catalogue().TARGETS.items()},
        "kinds": kinds_of_finding(),
    }
